// gpu.topk. lua/lugra/ops/topk.lua plans its launches.
//
// `select` finds the best k elements of a segment of a row, and reads most of them only once:
// 1. It deals the elements out to several times k groups, and finds the best of each group.
// 2. Only the k groups with the best of those can hold a result, and every result is at least as
//    good as the k-th of them. It reads those groups again, and keeps what passes that threshold.
// 3. It sorts what it has kept, which is seldom much more than k elements.
// For a k that is too large for shared memory, `select` sorts short runs, and `merge` merges them.
#include <lugra/common/convert.cuh>

namespace topk {

using namespace lugra;

// An element's key and its position. A greater key is better, and so is an earlier position.
template <class Key>
struct alignas(2 * sizeof(Key)) item {
  Key key;
  unsigned at;

  __device__ bool beats(item other) const {
    return (key > other.key) | (key == other.key) & (at < other.at);
  }
  __device__ static item worst() { return {0, ~0u}; }
};

// The order of the elements of type T, in which NaN is the greatest, and -0 equals 0. `Bits` is the
// unsigned type of an element's size.
template <class T, class Bits, class Key, bool Smallest>
struct order {
  using element = T;
  using bits = Bits;
  using key = Key;
  static constexpr bool FLOATING = is<T, f16, bf16, float, double>();

  __device__ static Key key_of(Bits value) {
    constexpr Key SIGN = Key(1) << (8 * sizeof(T) - 1), ALL = SIGN | (SIGN - 1);
    Key key = value;
    if constexpr (FLOATING) {
      constexpr int FRACTION = is<T, f16>() ? 10 : is<T, bf16>() ? 7 : is<T, float>() ? 23 : 52;
      Key size = key & (SIGN - 1);
      key = size > (SIGN - 1) >> FRACTION << FRACTION ? ALL
            : key & SIGN                              ? SIGN - size
                                                      : SIGN + size;
    } else if constexpr (is<T, bool>()) {
      key = value != 0;
    } else if constexpr (T(-1) < 0) {
      key ^= SIGN;
    }
    return Smallest ? ALL - key : key;
  }

  // Comparing floats takes fewer instructions than making their keys.
  template <int N>
  __device__ static Key best_key(const pack<Bits, N> &values) {
    if constexpr (FLOATING && N > 1) {
      pack<T, N> floats;
      memcpy(&floats, &values, sizeof floats);
      compute<T> best = floats.at[0];
#pragma unroll
      for (int k = 1; k < N; k++) {
        compute<T> value = floats.at[k];
        best = Smallest ? fmin(best, value) : value > best || value != value ? value : best;
      }
      floats.at[0] = T(best);
      Bits result;
      memcpy(&result, &floats, sizeof result);
      return key_of(result);
    } else {
      Key best = 0;
#pragma unroll
      for (Bits value : values.at) best = max(best, key_of(value));
      return best;
    }
  }
};

// Returns a threshold that from k to k + k / 8 items reach, or that all reach if there are no more.
// It tries each bit of the key, and then of the position. A thread reads only its own items.
template <int KeyBits, class Key>
__device__ item<Key> find_threshold(const item<Key> *items, int slots, int k, unsigned length) {
  item<Key> threshold = {0, ~0u >> __clz(length)};
  int reached = slots + k;
  auto raise = [&](item<Key> trial) {
    int own = 0, count = 0;
    for (int i = threadIdx.x; i < slots; i += blockDim.x) own += !trial.beats(items[i]);
    for (int bit = 1; bit * blockDim.x <= slots; bit *= 2)
      count += bit * __syncthreads_count(own & bit);
    if (count >= k) threshold = trial, reached = count;
  };
  for (Key bit = Key(1) << (KeyBits - 1); bit && reached > k + k / 8; bit /= 2)
    raise({threshold.key | bit, threshold.at});
  for (unsigned bit = threshold.at / 2 + 1; bit && reached > k + k / 8; bit /= 2)
    raise({threshold.key, threshold.at ^ bit});
  return threshold;
}

// A bitonic sort, the best first. In this form every exchange moves the better item down, so the
// items need no padding to a power of two.
template <class Item>
__device__ void sort(Item *items, int count) {
  for (int run = 1; run < count; run *= 2)
    for (int by = run; by; by /= 2) {
      for (int pair = threadIdx.x, low; (low = pair + (pair & -by)) < count; pair += blockDim.x) {
        int high = low ^ (by == run ? 2 * by - 1 : by);
        if (high >= count) continue;
        Item a = items[low], b = items[high];
        if (b.beats(a)) items[low] = b, items[high] = a;
      }
      __syncthreads();
    }
}

// Each row of `length` elements is cut into segments, whose results lie side by side in a row of
// `results` elements. A segment that is shorter than k gives all its elements.
struct work {
  long long rows, length, results;
  int segments, segment_length;
  int k, base;
  int slots;  // groups, and items in shared memory: a power of two, and a multiple of the threads
};

// The indices of the elements of `x` are in `from`, or are their positions if that is null.
template <class Order, class Index, int Width>
__global__ void __launch_bounds__(1024)
    select(const typename Order::element *x, const Index *from, typename Order::element *values,
           Index *indices, work w) {
  using Bits = typename Order::bits;
  using Item = item<typename Order::key>;
  using Pack = pack<Bits, Width>;
  constexpr int DEPTH = sizeof(Pack) < 16 ? 8 : 4;
  extern __shared__ pack<unsigned, 4> memory[];
  __shared__ int winner_count, kept;
  Item *items = (Item *)memory;
  unsigned short *winners = (unsigned short *)(items + w.slots);

  wait();
  for (long long row = blockIdx.y; row < w.rows; row += gridDim.y) {
    long long start = (long long)blockIdx.x * w.segment_length, first = row * w.length + start;
    int length = min(w.length - start, (long long)w.segment_length), packs = length / Width;
    const Pack *segment = (const Pack *)(x + first);
    int k = min(w.k, length);

    // A group's item has the last position of the pack that holds its best element.
    if (!threadIdx.x) winner_count = kept = 0;
    for (int group = threadIdx.x; group < w.slots; group += blockDim.x) {
      Item best = {0, group < packs ? (group + 1) * Width - 1 : ~0u};
      for (int p = group; p < packs; p += DEPTH * w.slots) {
        Pack loaded[DEPTH];
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          loaded[d] = segment[p + d * w.slots < packs ? p + d * w.slots : p];
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
          auto key = Order::best_key(loaded[d]);
          if (key > best.key) best = {key, unsigned(p + d * w.slots + 1) * Width - 1};
        }
      }
      items[group] = best;
    }

    Item threshold = {0, unsigned(length)};
    if (packs > 2 * k) threshold = find_threshold<8 * sizeof(Bits)>(items, w.slots, k, length);
    __syncthreads();
    for (int group = threadIdx.x; group < w.slots; group += blockDim.x)
      if (!threshold.beats(items[group])) winners[atomicAdd(&winner_count, 1)] = group;
    __syncthreads();

    // If too many elements pass, the k-th of those that were kept is a higher threshold.
    int depth = (packs + w.slots - 1) / w.slots, groups = winner_count;
    for (int count;;) {
      for (int i = threadIdx.x; i < groups * depth; i += blockDim.x) {
        int p = winners[i % groups] + i / groups * w.slots;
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

// Merges pairs of sorted runs. The runs start `run` elements apart in rows of `length`, and only
// the first k elements of each count. A thread finds its element's place in the other run.
template <class Order, class Index>
__global__ void merge(const typename Order::element *x, const Index *from,
                      typename Order::element *values, Index *indices, long long rows,
                      long long length, long long results, long long run, long long k) {
  using Bits = typename Order::bits;
  wait();
  long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x, kept = min(run, k);
  long long runs = (length + run - 1) / run, row = thread / kept / runs;
  long long own = thread / kept - row * runs, i = thread % kept, other = (own ^ 1) * run;
  if (row >= rows || own * run + i >= length) return;
  const Bits *elements = (const Bits *)x + row * length;
  Bits value = elements[own * run + i];
  auto key = Order::key_of(value);
  long long low = 0, high = min(min(kept, length - other), k - i);
  while (low < high) {
    long long middle = (low + high) / 2;
    auto rival = Order::key_of(elements[other + middle]);
    if (rival > key || (rival == key && own % 2))
      low = middle + 1;
    else
      high = middle;
  }
  if (i + low >= k) return;
  long long to = row * results + (own & ~1ll) * run + i + low;
  ((Bits *)values)[to] = value;
  indices[to] = from[row * length + own * run + i];
}

}  // namespace topk
