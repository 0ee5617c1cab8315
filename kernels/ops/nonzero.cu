// gpu.nonzero. `mark` packs the mask into bits and counts them, and `list` writes their positions.
// In both, each warp takes the same run of words of 32 bits. Where threads run one after another,
// a "warp" is a block of one thread, and `Lanes` is 1.
#include <lugra/common/numbers.cuh>

using lugra::pack;

enum { BLOCK = 512 };  // the most threads

template <int Lanes>
__device__ long long warp_sum(long long value) {
  if constexpr (Lanes > 1)
    for (int by = 1; by < Lanes; by *= 2) value += __shfl_xor_sync(~0u, value, by);
  return value;
}

// Returns a bit for each of 16 elements. `significant` leaves out the signs of floating types.
template <class Bits>
__device__ unsigned bits_of(const pack<unsigned, 4 * sizeof(Bits)> &words, Bits significant) {
  unsigned bits = 0;
  if constexpr (sizeof(Bits) == 1) {
    // The sum sets a byte's top bit if any lower one is set, and the product gathers the top bits.
#pragma unroll
    for (int i = 0; i < 4; i++) {
      unsigned word = words.at[i] & significant * 0x01010101u;
      unsigned tops = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
      bits |= tops * 0x00204081 >> 28 << 4 * i;
    }
  } else {
    pack<Bits, 16> elements;
    memcpy(&elements, &words, sizeof elements);
#pragma unroll
    for (int i = 0; i < 16; i++) bits |= unsigned((elements.at[i] & significant) != 0) << i;
  }
  return bits;
}

// `Bits` is the unsigned type of an element's size. `counts` has an element for each warp.
template <class Bits, int Lanes>
__global__ void __launch_bounds__(BLOCK)
    mark(const void *mask, unsigned *words, long long *counts, long long count,
         long long significant, long long words_per_warp) {
  constexpr int DEPTH = sizeof(Bits) == 1 ? 4 : sizeof(Bits) == 2 ? 2 : 1;
  lugra::wait(lugra::SMALL_GRID);
  long long warp = (blockIdx.x * blockDim.x + threadIdx.x) / Lanes, found = 0;
  long long end = 2 * min((warp + 1) * words_per_warp, (count + 31) / 32),
            whole = min(end, count / 16);
  long long half = 2 * warp * words_per_warp + threadIdx.x % Lanes;
  for (; half < end; half += DEPTH * Lanes) {
    pack<unsigned, 4 * sizeof(Bits)> loaded[DEPTH] = {};
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (half + d * Lanes < whole) loaded[d] = ((decltype(+loaded))mask)[half + d * Lanes];
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      long long own = half + d * Lanes;
      unsigned bits = bits_of<Bits>(loaded[d], significant);
#pragma unroll 1
      for (int i = 0; own == count / 16 && i < count % 16; i++)
        bits |= unsigned((((const Bits *)mask)[16 * own + i] & significant) != 0) << i;
      if (own < end) ((unsigned short *)words)[own] = bits, found += __popc(bits);
    }
  }
  found = warp_sum<Lanes>(found);
  if (threadIdx.x % Lanes == 0) counts[warp] = found;
}

// Returns the sum of the counts of all earlier warps.
template <int Lanes>
__device__ long long count_before(const long long *counts) {
  __shared__ long long parts[32];
  int warps = blockDim.x / Lanes, first = blockIdx.x * warps;
  int lane = threadIdx.x % Lanes, warp = threadIdx.x / Lanes;
  long long sum = 0, neighbour = lane < warp ? counts[first + lane] : 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < first; i += blockDim.x) sum += counts[i];
  if constexpr (Lanes == 1) return sum;
  parts[warp] = warp_sum<Lanes>(sum);
  __syncthreads();
  return warp_sum<Lanes>(neighbour + (lane < warps ? parts[lane] : 0));
}

// Writes as many positions as `out` holds, and the number of all of them to `total`, if given.
template <class Index, class Total, int Lanes>
__global__ void __launch_bounds__(BLOCK)
    list(const unsigned *words, const long long *counts, lugra::view<Index, 1> out, Total *total,
         long long word_count, long long words_per_warp, int base) {
  lugra::wait(lugra::SMALL_GRID);
  long long warp = (blockIdx.x * blockDim.x + threadIdx.x) / Lanes;
  long long first = warp * words_per_warp, end = min(first + words_per_warp, word_count);
  unsigned lane = threadIdx.x % Lanes, next = first + lane < end ? words[first + lane] : 0;
  __shared__ unsigned short lists[Lanes > 1 ? BLOCK * 32 : 32];
  unsigned short *listed = lists + (threadIdx.x - lane) * 32;
  long long done = count_before<Lanes>(counts);
  if (total && blockIdx.x == gridDim.x - 1 && threadIdx.x == blockDim.x - 1)
    *total = done + counts[warp];

  for (; first < end && done < out.shape[0]; first += Lanes) {
    unsigned word = next, through = __popc(word), found = through;
    next = first + Lanes + lane < end ? words[first + Lanes + lane] : 0;
    if constexpr (Lanes > 1) {
#pragma unroll
      for (int by = 1; by < Lanes; by *= 2) {
        unsigned before = __shfl_up_sync(~0u, through, by);
        if (lane >= by) through += before;
      }
      found = __shfl_sync(~0u, through, Lanes - 1);
    }
    // Each lane lists its own word in shared memory, so that the warp's stores are coalesced.
    for (unsigned at = through; word; word ^= 1u << (31 - __clz(word)))
      listed[--at] = 32 * lane + 31 - __clz(word);
    if constexpr (Lanes > 1) __syncwarp();
    Index *to = &out(done), position = 32 * first + base;
    unsigned room = min(out.shape[0] - done, (long long)found);
#pragma unroll 4
    for (unsigned i = lane; i < room; i += Lanes) to[i * out.strides[0]] = position + listed[i];
    if constexpr (Lanes > 1) __syncwarp();
    done += found;
  }
}
