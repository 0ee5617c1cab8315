// gpu.topk for a large k, where many blocks share a row. lua/lugra/indexing/radix.lua plans its
// launches.
//
// 1. Each launch of `refine` finds the next digit of a threshold, from a histogram. The digits are
//    those of the key, and then those of the position, which break ties. Once few enough elements
//    reach the threshold, the remaining launches do nothing.
// 2. `collect` gathers those elements, in any order.
// 3. `sort_runs` and launches of `merge` sort them, and the last of those stores the first k.
#include <lugra/ops/topk.cuh>

namespace topk {

enum { BLOCK = 256, DEPTH = 16, TILE = BLOCK * DEPTH, DIGITS = 2048, RUN = 1024, WAYS = 4 };

// What is known of one row. It starts as zeros.
struct progress {
  unsigned long long key;  // of the threshold. The digits that are not yet known are 0
  unsigned earliness;      // the same for its position, which counts back from work::last
  unsigned better;         // elements whose known digits are above the threshold's
  unsigned settled, finished_blocks, collected, padding;
  unsigned histogram[DIGITS];
};

struct work {
  unsigned length, last;  // of a row; and the least 2^n - 1 that no position exceeds
  unsigned k, capacity;   // the fewest and the most elements that may reach the threshold
  unsigned blocks;        // for each row, in this launch
};

// Calls visit(d, key, position) for a thread's elements of the tile that starts at `first`.
template <class Order, class Visit>
__device__ void each_in_tile(const void *x, const work &w, unsigned first, Visit visit) {
  auto *row = (const typename Order::bits *)x + (long long)(blockIdx.x / w.blocks) * w.length;
  typename Order::bits loaded[DEPTH];
  first += threadIdx.x;
#pragma unroll
  for (int d = 0; d < DEPTH; d++) loaded[d] = row[min(first + d * BLOCK, w.length - 1)];
#pragma unroll
  for (int d = 0; d < DEPTH; d++)
    if (first + d * BLOCK < w.length) visit(d, Order::key_of(loaded[d]), first + d * BLOCK);
}

// The digit is the `bits` bits from `shift` up, of the key or else of the earliness.
template <class Order>
__global__ void __launch_bounds__(BLOCK)
    refine(const void *x, void *rows, work w, bool of_key, int shift, int bits) {
  using Key = typename Order::key;
  __shared__ unsigned histogram[DIGITS], sums[BLOCK], ticket;
  for (int i = threadIdx.x; i < DIGITS; i += BLOCK) histogram[i] = 0;
  wait(SMALL_GRID);
  progress &row = ((progress *)rows)[blockIdx.x / w.blocks];
  if (row.settled) return;
  Key known_key = row.key, known = (of_key ? known_key : row.earliness) >> shift;
  unsigned better = row.better;
  __syncthreads();
  for (unsigned first = blockIdx.x % w.blocks * TILE; first < w.length; first += w.blocks * TILE)
    each_in_tile<Order>(x, w, first, [&](int, Key key, unsigned at) {
      Key digit = (of_key ? key : w.last - at) >> shift ^ known;
      if (digit < 1u << bits && (of_key || key == known_key)) atomicAdd(&histogram[digit], 1);
    });
  __syncthreads();
  for (int i = threadIdx.x; i < DIGITS; i += BLOCK)
    if (histogram[i]) atomicAdd(&row.histogram[i], histogram[i]);

  // The last block to finish chooses the digit, and clears the row's histogram.
  __threadfence();
  __syncthreads();
  if (!threadIdx.x) ticket = atomicInc(&row.finished_blocks, w.blocks - 1);
  __syncthreads();
  if (ticket != w.blocks - 1) return;
  __threadfence();
  unsigned counts[DIGITS / BLOCK], highest = DIGITS - 1 - threadIdx.x * (DIGITS / BLOCK), sum = 0;
#pragma unroll
  for (int i = 0; i < DIGITS / BLOCK; i++)
    sum += counts[i] = atomicExch(&row.histogram[highest - i], 0);
  sums[threadIdx.x] = sum;
  __syncthreads();
#pragma unroll 8
  for (int i = 0; i < threadIdx.x; i++) better += sums[i];
#pragma unroll
  for (int i = 0; i < DIGITS / BLOCK; better += counts[i++]) {
    if (better >= w.k || better + counts[i] < w.k) continue;
    if (of_key)
      row.key |= Key(highest - i) << shift;
    else
      row.earliness |= (highest - i) << shift;
    row.better = better;
    row.settled = better + counts[i] <= w.capacity;
  }
}

template <class Order>
__global__ void __launch_bounds__(BLOCK) collect(const void *x, void *rows, void *items, work w) {
  using Item = item<typename Order::key>;
  __shared__ unsigned found, first_slot;
  if (!threadIdx.x) found = 0;
  __syncthreads();
  wait(SMALL_GRID);
  progress &row = ((progress *)rows)[blockIdx.x / w.blocks];
  Item threshold = {typename Order::key(row.key), w.last - row.earliness}, own[DEPTH];
  unsigned passed = 0;
  each_in_tile<Order>(x, w, blockIdx.x % w.blocks * TILE, [&](int d, auto key, unsigned at) {
    own[d] = {key, at};
    passed |= unsigned(!threshold.beats(own[d])) << d;
  });
  unsigned slot = passed ? atomicAdd(&found, __popc(passed)) : 0;
  __syncthreads();
  if (!threadIdx.x && found) first_slot = atomicAdd(&row.collected, found);
  __syncthreads();
  Item *to = (Item *)items + (long long)(blockIdx.x / w.blocks) * w.capacity;
#pragma unroll
  for (int d = 0; d < DEPTH; d++)
    if (passed >> d & 1) to[first_slot + slot++] = own[d];
}

template <class Key>
__global__ void sort_runs(const void *rows, void *items, work w) {
  __shared__ item<Key> run[RUN];
  wait(SMALL_GRID);
  long long row = blockIdx.x / w.blocks, first = blockIdx.x % w.blocks * RUN;
  int count = min(((const progress *)rows)[row].collected - first, (long long)RUN);
  if (count <= 0) return;
  item<Key> *own = (item<Key> *)items + row * w.capacity + first;
  for (int i = threadIdx.x; i < count; i += blockDim.x) run[i] = own[i];
  __syncthreads();
  sort(run, count);
  for (int i = threadIdx.x; i < count; i += blockDim.x) own[i] = run[i];
}

// Merges WAYS sorted runs of `run` items at a time, which is a power of two. A thread counts the
// items that beat its own, with a binary search of each run. Without `merged`, there is then only
// one run, and its first k elements go to `values` and `indices`.
template <class Key, class Bits, class Index>
__global__ void merge(const void *x, const void *rows, const void *items, void *merged,
                      void *values, Index *indices, work w, unsigned run, int base) {
  wait(SMALL_GRID);
  long long row = blockIdx.x / w.blocks;
  unsigned count = ((const progress *)rows)[row].collected,
           i = blockIdx.x % w.blocks * BLOCK + threadIdx.x;
  if (i >= count) return;
  const item<Key> *all = (const item<Key> *)items + row * w.capacity, own = all[i];
  unsigned first = i / run / WAYS * WAYS * run, ahead[WAYS] = {}, place = first;
  for (unsigned step = run; step; step /= 2)
#pragma unroll
    for (int way = 0; way < WAYS; way++) {
      unsigned long long at = first + 1ull * way * run + ahead[way] + step - 1;
      bool exists = ahead[way] < run && at < count;
      if (all[exists ? at : i].beats(own)) ahead[way] += step;
    }
#pragma unroll
  for (unsigned each : ahead) place += each;
  if (merged) {
    ((item<Key> *)merged)[row * w.capacity + place] = own;
  } else if (place < w.k) {
    ((Bits *)values)[row * w.k + place] = ((const Bits *)x)[row * w.length + own.at];
    indices[row * w.k + place] = (Index)own.at + base;
  }
}

}  // namespace topk
