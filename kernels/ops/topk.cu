// gpu.topk for a k that fits in shared memory. lua/lugra/indexing/select.lua plans its launches.
//
// A block finds the best k elements of a segment of a row, and reads most of them only once:
// 1. It deals the elements out to several times k groups, and finds the best of each group.
// 2. Only the k groups with the best of those can hold a result, and every result is at least as
//    good as the k-th of them. It keeps what passes that threshold. For most groups that means
//    reading one pack again, since their second-best pack does not pass.
// 3. It sorts what it has kept, which is seldom much more than k elements.
#include <lugra/ops/topk.cuh>

namespace topk {

// Returns a threshold that from k to k + k / 8 items reach, of the k or more that there are. It
// tries each bit of the key, and then of the position. count(test) counts the items that pass.
template <int KeyBits, class Key, class Count>
__device__ item<Key> find_threshold(int k, unsigned length, Count count) {
  Key key = 0;
  unsigned last = ~0u >> __clz(length);
  for (Key bit = Key(1) << (KeyBits - 1); bit; bit /= 2) {
    int reached = count([=](item<Key> each) { return each.key >= (key | bit); });
    if (reached >= k) key |= bit;
    if (reached >= k && reached <= k + k / 8) return {key, last};
  }
  for (unsigned bit = last / 2 + 1; bit; bit /= 2) {
    int reached = count([=](item<Key> each) { return !item<Key>{key, last ^ bit}.beats(each); });
    if (reached >= k) last ^= bit;
    if (reached >= k && reached <= k + k / 8) break;
  }
  return {key, last};
}

// The same for the items in shared memory. A thread reads only those that it has written.
template <int KeyBits, class Key>
__device__ item<Key> find_threshold(int k, unsigned length, const item<Key> *items, int slots) {
  item<Key> first = items[threadIdx.x];
  if (slots == blockDim.x)
    return find_threshold<KeyBits, Key>(
        k, length, [=](auto test) { return __syncthreads_count(test(first)); });
  return find_threshold<KeyBits, Key>(k, length, [=](auto test) {
    int own = 0, count = 0;
    for (int i = threadIdx.x; i < slots; i += blockDim.x) own += test(items[i]);
    for (int bit = 1; bit * blockDim.x <= slots; bit *= 2)
      count += bit * __syncthreads_count(own & bit);
    return count;
  });
}

// Each row of `length` elements is cut into segments, whose results lie side by side in a row of
// `results` elements. A segment that is shorter than k gives all its elements.
struct work {
  long long rows, length, results;
  int segment_length;
  int k, base;
  int slots;  // groups, and items in shared memory: a power of two, and a multiple of the threads
};

// The indices of the elements of `x` are in `from`, or are their positions if that is null.
template <class Order, class Index, int Width>
__global__ void __launch_bounds__(1024)
    select(const typename Order::element *x, const Index *from, typename Order::element *values,
           Index *indices, work w) {
  using Bits = typename Order::bits;
  using Key = typename Order::key;
  using Item = item<Key>;
  using Pack = pack<Bits, Width>;
  constexpr int DEPTH = sizeof(Pack) < 16 ? 8 : 4;
  extern __shared__ pack<unsigned, 4> memory[];
  __shared__ int group_count, pack_count, kept;
  Item *items = (Item *)memory;
  Key *seconds = (Key *)(items + w.slots);
  int *groups_to_read = (int *)(seconds + w.slots), *packs_to_read = groups_to_read + w.slots - 1;

  // The pack that a group gets in a round. Each round is rotated further, or periodic data would
  // put all its best elements in a few groups. An earlier pass's results are such data.
  int rotation = w.slots * 3 / 8 | 2;
  auto dealt = [&](int group, int round) {
    return round * w.slots + ((group + round * rotation) & (w.slots - 1));
  };

  wait(SMALL_GRID);
  for (long long row = blockIdx.y; row < w.rows; row += gridDim.y) {
    long long start = (long long)blockIdx.x * w.segment_length, first = row * w.length + start;
    int length = min(w.length - start, (long long)w.segment_length), packs = length / Width;
    const Pack *segment = (const Pack *)(x + first);
    int k = min(w.k, length);

    // A group's item has the last position of the pack that holds its best element.
    if (!threadIdx.x) group_count = pack_count = kept = 0;
    for (int group = threadIdx.x; group < w.slots; group += blockDim.x) {
      Item best = {0, group < packs ? (group + 1) * Width - 1 : ~0u};
      Key second = 0;
      for (int round = 0; round * w.slots < packs; round += DEPTH) {
        Pack loaded[DEPTH];
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          loaded[d] = segment[min(dealt(group, round + d), packs - 1)];
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
          int p = dealt(group, round + d);
          Key key = p < packs ? Order::best_key(loaded[d]) : 0;
          second = max(second, min(key, best.key));
          if (key > best.key) best = {key, unsigned(p + 1) * Width - 1};
        }
      }
      items[group] = best, seconds[group] = second;
    }

    Item threshold = {0, unsigned(length)};
    if (packs > 2 * k) threshold = find_threshold<8 * sizeof(Bits)>(k, length, items, w.slots);
    __syncthreads();
    for (int group = threadIdx.x; group < w.slots; group += blockDim.x) {
      if (threshold.beats(items[group])) continue;
      if (seconds[group] >= threshold.key)
        groups_to_read[atomicAdd(&group_count, 1)] = group;
      else  // this list grows down from the end of the other
        packs_to_read[-atomicAdd(&pack_count, 1)] = items[group].at / Width;
    }
    __syncthreads();

    // If too many elements pass, the k-th of those that were kept is a higher threshold.
    int depth = (packs + w.slots - 1) / w.slots, groups = group_count, singles = pack_count;
    for (int count;;) {
      for (int i = threadIdx.x; i < singles + groups * depth; i += blockDim.x) {
        int j = i - singles,
            p = j < 0 ? packs_to_read[-i] : dealt(groups_to_read[j % groups], j / groups);
        if (p >= packs) continue;
        Pack loaded = segment[p];
        if (Width > 1 && Order::best_key(loaded) < threshold.key) continue;
#pragma unroll
        for (int e = 0; e < Width; e++) {
          Item found = {Order::key_of(loaded.at[e]), unsigned(p * Width + e)};
          int slot = threshold.beats(found) ? w.slots : atomicAdd(&kept, 1);
          if (slot < w.slots) items[slot] = found;
        }
      }
      __syncthreads();
      count = kept;
      sort(items, min(count, w.slots));
      if (count <= w.slots) break;
      threshold = items[k - 1];
      if (!threadIdx.x) kept = 0;
      __syncthreads();
    }

    long long to = row * w.results + (long long)blockIdx.x * w.k;
    for (int i = threadIdx.x; i < k; i += blockDim.x) {
      ((Bits *)values)[to + i] = ((const Bits *)x)[first + items[i].at];
      indices[to + i] = from ? from[first + items[i].at] : start + items[i].at + w.base;
    }
    __syncthreads();
  }
}

// For rows that are too short to keep a warp busy. A block is as wide as a row, and takes several
// rows. Each thread counts the elements that beat its own.
template <class Order, class Index>
__global__ void rank(const typename Order::element *x, typename Order::element *values,
                     Index *indices, long long rows, int k, int base) {
  using Bits = typename Order::bits;
  using Item = item<typename Order::key>;
  extern __shared__ pack<unsigned, 4> memory[];
  Item *items = (Item *)memory + threadIdx.y * blockDim.x;
  long long row = (long long)blockIdx.x * blockDim.y + threadIdx.y;
  wait(SMALL_GRID);
  Bits value = row < rows ? ((const Bits *)x)[row * blockDim.x + threadIdx.x] : 0;
  Item own = items[threadIdx.x] = {Order::key_of(value), threadIdx.x};
  __syncthreads();
  int place = count_better(items, blockDim.x, own);
  if (row >= rows || place >= k) return;
  ((Bits *)values)[row * k + place] = value;
  indices[row * k + place] = threadIdx.x + base;
}

}  // namespace topk
