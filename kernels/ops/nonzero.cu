// gpu.nonzero. `mark` packs the mask into bits and counts them, and `list` writes their positions.
// In both, each warp takes the same run of words of 32 bits. Where threads run one after another,
// a "warp" is a block of one thread, and `Lanes` is 1.
#include <lugra/common/numbers.cuh>

using lugra::pack;

template <int Lanes>
__device__ long long warp_sum(long long value) {
  if constexpr (Lanes > 1)
    for (int by = 1; by < Lanes; by *= 2) value += __shfl_xor_sync(~0u, value, by);
  return value;
}

// Returns a bit for each of 16 elements. `significant` leaves out the signs of floating types.
template <class Bits>
__device__ unsigned bits_of(const pack<Bits, 16> &elements, Bits significant) {
  unsigned bits = 0;
  if constexpr (sizeof(Bits) == 1) {
    // The sum sets a byte's top bit if any lower one is set, and the product gathers the top bits.
    unsigned words[4];
    memcpy(words, &elements, sizeof words);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      unsigned word = words[i] & significant * 0x01010101u;
      unsigned tops = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
      bits |= tops * 0x00204081 >> 28 << 4 * i;
    }
  } else {
#pragma unroll
    for (int i = 0; i < 16; i++) bits |= unsigned((elements.at[i] & significant) != 0) << i;
  }
  return bits;
}

// `Bits` is the unsigned type of an element's size. `counts` has an element for each warp.
template <class Bits, int Lanes>
__global__ void __launch_bounds__(1024)
    mark(const void *mask, unsigned *words, long long *counts, long long count,
         long long significant, long long words_per_warp) {
  constexpr int DEPTH = sizeof(Bits) == 1 ? 4 : sizeof(Bits) == 2 ? 2 : 1;
  lugra::wait();
  long long warp = (blockIdx.x * blockDim.x + threadIdx.x) / Lanes, found = 0;
  long long end = 2 * min((warp + 1) * words_per_warp, (count + 31) / 32),
            whole = min(end, count / 16);
  long long half = 2 * warp * words_per_warp + threadIdx.x % Lanes;
  auto note = [&](unsigned bits) {
    ((unsigned short *)words)[half] = bits;
    found += __popc(bits);
    half += Lanes;
  };
  while (half + (DEPTH - 1) * Lanes < whole) {
    pack<unsigned, 4 * sizeof(Bits)> loaded[DEPTH];
#pragma unroll
    for (int d = 0; d < DEPTH; d++) loaded[d] = ((decltype(+loaded))mask)[half + d * Lanes];
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      pack<Bits, 16> elements;
      memcpy(&elements, &loaded[d], sizeof elements);
      note(bits_of<Bits>(elements, significant));
    }
  }
  while (half < end) {
    pack<Bits, 16> elements = {};
    if (half < whole) {
      elements = ((const pack<Bits, 16> *)mask)[half];
    } else {
#pragma unroll
      for (int i = 0; i < 16; i++)
        if (16 * half + i < count) elements.at[i] = ((const Bits *)mask)[16 * half + i];
    }
    note(bits_of<Bits>(elements, significant));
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
__global__ void __launch_bounds__(1024)
    list(const unsigned *words, const long long *counts, lugra::view<Index, 1> out, Total *total,
         long long word_count, long long words_per_warp, int base) {
  lugra::wait();
  long long warp = (blockIdx.x * blockDim.x + threadIdx.x) / Lanes;
  long long first = warp * words_per_warp, end = min(first + words_per_warp, word_count);
  unsigned lane = threadIdx.x % Lanes, next = first + lane < end ? words[first + lane] : 0;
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
    unsigned at = through - __popc(word), room = min(out.shape[0] - done, (long long)found);
    Index *to = &out(done), position = 32 * first + base;
    // With few bits set, each lane lists its own word. Otherwise the warp lists the words one by
    // one, so that its stores are coalesced.
    if (Lanes == 1 || found <= 4 * Lanes) {
      for (; word && at < room; word &= word - 1)
        to[at++ * out.strides[0]] = position + 32 * lane + __ffs(word) - 1;
    } else if constexpr (Lanes > 1) {
#pragma unroll 8
      for (int from = 0; from < Lanes; from++) {
        unsigned bits = __shfl_sync(~0u, word, from);
        unsigned own = __shfl_sync(~0u, at, from) + __popc(bits & (1u << lane) - 1);
        if (bits >> lane & 1 && own < room) to[own * out.strides[0]] = position + 32 * from + lane;
      }
    }
    done += found;
  }
}
