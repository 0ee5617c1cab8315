// gpu.put and gpu.bincount. lua/lugra/indexing/scatter.lua plans their launches.
//
// `x` is seen as a table. Its *bins* are the positions along the indexed axis, and its *columns*
// are all the other axes together. A thread keeps to one pack of columns, and goes through some of
// the indices. While an index repeats, the thread combines the values in its registers. So sorted
// indices take few atomic operations.
#include <lugra/common/atomics.cuh>
#include <lugra/common/bounds.cuh>

namespace scatter {

using namespace lugra;

// How a thread's values reach `x`.
enum route {
  owner,         // no other thread has its columns, so it needs no atomics
  atomic,        // with an atomic operation on global memory
  shared_table,  // through a table in shared memory, which the block then combines with `x`
  private_table  // the same, but each thread has its own copy of the table, and needs no atomics
};

// Where the values of an index that repeats are combined before they take their route.
enum merging {
  never,
  in_threads,
  in_warps  // too. The block must be 1 wide, and a whole number of warps high
};

// One axis of the columns, counted in packs, with its strides in elements.
struct axis {
  long long extent, x_stride, values_stride;
};

template <int Rank>
struct work {
  axis columns[Rank];  // the fastest first
  long long bins, x_stride;
  long long count, values_stride;  // of the indices
  int base;
  bool whole_vectors;  // every aligned vector of 16 bytes that holds an element of `x` is inside it
  int copies;  // of a table in shared memory, so that fewer threads meet in one; a power of two
};

// A bool is handled as its byte, which may be any number but 0 for true.
template <class T>
struct stored_type {
  using type = T;
};
template <>
struct stored_type<bool> {
  using type = unsigned char;
};
template <class T>
using stored = typename stored_type<T>::type;

// Loads `N` neighbouring values as a vector. The values may also be one number.
template <int N, class S, int Rank>
__device__ pack<stored<S>, N> load(const view<const S, Rank> &values, long long offset) {
  return *(const pack<stored<S>, N> *)(values.data + offset);
}

template <int N, class S>
__device__ pack<S, N> load(S number, long long) {
  pack<S, N> repeated;
#pragma unroll
  for (S &value : repeated.at) value = number;
  return repeated;
}

template <operation Name, class T, class Sum, class S, int Rank>
__device__ Sum term(const view<const S, Rank> &, stored<S> value) {
  return Sum(convert<T>(S(value)));
}

// bincount's number is 1. When an atomic adds that constant, the hardware merges a warp's lanes.
template <operation Name, class T, class Sum, class S>
__device__ Sum term(S, S number) {
  return Sum(convert<T>(Name == BINCOUNT ? S(1) : number));
}

// Adds a few 16-bit floats with one atomic operation, which adds -0 to the rest of their vector.
template <class T, int N>
__device__ void add_in_vector(T *to, const pack<float, N> &sums) {
  unsigned first = (size_t)to % 16 / sizeof(T);
  pack<T, 8> vector;
#pragma unroll
  for (int k = 0; k < 8; k++) vector.at[k] = T(k / N * N == first ? sums.at[k % N] : -0.0f);
  platform::add_vector(to - first, &vector);
}

template <update Op, bool Atomic, class T, class Sum, int N>
__device__ void store(T *to, const pack<Sum, N> &sums, bool whole_vectors) {
  constexpr bool adds_vector = Atomic && Op == update::add && sizeof(T) * N == 16 &&
                               platform::HAS_VECTOR_ATOMICS && is<T, float, f16, bf16>();
  if constexpr (Atomic && Op != update::set && !adds_vector) {
    if constexpr (Op == update::add && platform::HAS_VECTOR_ATOMICS && is<T, f16, bf16>() &&
                  is<Sum, float>())
      if (whole_vectors) return add_in_vector(to, sums);
#pragma unroll
    for (int k = 0; k < N; k++) combine_atomically<Op>(to + k, sums.at[k]);
  } else {
    pack<T, N> result = Atomic || Op == update::set ? pack<T, N>() : *(pack<T, N> *)to;
#pragma unroll
    for (int k = 0; k < N; k++)
      result.at[k] = T(Atomic ? sums.at[k] : combine<Op>(Sum(result.at[k]), sums.at[k]));
    if constexpr (adds_vector)
      platform::add_vector(to, &result);
    else
      *(pack<T, N> *)to = result;
  }
}

// Combines the sums of neighbouring lanes that have the same index in the first of those lanes.
// Returns whether this lane is left with a sum to store. The whole warp must call it.
template <update Op, class Index, class Sums>
__device__ bool merge_lanes(bool storing, Index index, Sums &sums) {
  unsigned lane = threadIdx.y % 32, active = __ballot_sync(~0u, storing);
  if (!active) return false;
  bool repeats = __shfl_up_sync(~0u, index, 1) == index;
  unsigned follows = __ballot_sync(~0u, repeats) & active & active << 1;
  if (!follows) return storing;
  int followers = __ffs(~(follows >> lane >> 1)) - 1;
#pragma unroll 1
  for (int by = 1; by < 32; by *= 2) {
    Sums other = map_words(sums, [=](unsigned word) { return __shfl_down_sync(~0u, word, by); });
#pragma unroll
    for (int k = 0; k < sizeof sums / sizeof *sums.at; k++)
      if (by <= followers) sums.at[k] = combine<Op>(sums.at[k], other.at[k]);
  }
  return storing && !(follows >> lane & 1);
}

// The settings of one kernel.
// - Sum is the type in which values are combined, and Word an unsigned type that holds an index
//   and twice the number of bins. So a negative index cannot wrap around into a bin.
// - A thread loads Width columns for each of Depth indices at once. Those indices are Step apart,
//   which is 1 or the block's height.
template <operation Name, update Op, route Route, class Sum, class Word, int Width, int Depth,
          int Step, merging Merging>
struct plan {
  using Sums = pack<Sum, Width>;
  static constexpr bool HAS_TABLE = Route >= shared_table;

  template <class T, class Index, class Values, int Rank>
  __device__ static void run(stored<T> *x, const Index *indices, const Values &values,
                             const work<Rank> &w) {
    long long rest = (long long)blockIdx.x * blockDim.x + threadIdx.x, first_value = 0;
#pragma unroll
    for (int a = 0; a < Rank; a++) {
      long long at = a < Rank - 1 ? rest % w.columns[a].extent : rest;
      x += at * w.columns[a].x_stride;
      first_value += at * w.columns[a].values_stride;
      if (a < Rank - 1) rest /= w.columns[a].extent;
    }
    bool has_columns = Merging == in_warps || rest < w.columns[Rank - 1].extent;

    // The copies of a cell are neighbours, so that a warp's threads use different banks.
    extern __shared__ pack<unsigned, 4> memory[];
    int pitch = w.copies * blockDim.x;
    auto cell = [&](int bin, int k, int copy) {
      return (Sum *)memory + (bin * Width + k) * pitch + (copy & w.copies - 1) * blockDim.x +
             threadIdx.x;
    };
    if constexpr (HAS_TABLE) {
      for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < (int)(w.bins + 1) * Width * pitch;
           i += blockDim.x * blockDim.y)
        ((Sum *)memory)[i] = neutral<Op, Sum>();
      __syncthreads();
    }
    wait(SMALL_GRID);

    // An index that is out of range goes to a spare row of the table, or nowhere.
    Word bins = w.bins, highest_bin = 0;
    auto deliver = [&](Word bin, const Sums &sums) {
      highest_bin = max(highest_bin, bin);
      if (!HAS_TABLE && bin < bins)
        store<Op, Route == atomic>(x + bin * w.x_stride, sums, w.whole_vectors);
#pragma unroll
      for (int k = 0; HAS_TABLE && k < Width; k++) {
        Sum *to = cell(min(bin, bins), k, threadIdx.y);
        if constexpr (Route == private_table) *to = combine<Op>(*to, sums.at[k]);
        if constexpr (Route == shared_table) combine_atomically<Op>(to, sums.at[k]);
      }
    };

    Word held = 0;
    Sums sums = {};
    bool holding = false;
    auto release = [&](bool storing) {
      if constexpr (Merging == in_warps) storing = merge_lanes<Op>(storing, held, sums);
      if (storing) deliver(held, sums);
    };
    auto accept = [&](bool present, Word index, const auto &loaded) {
      Word bin = index - w.base;
      bool repeats = holding && bin == held;
      release(present && holding && !repeats);
      if (!present) return;
#pragma unroll
      for (int k = 0; k < Width; k++) {
        Sum value = term<Name, T, Sum>(values, loaded.at[k]);
        sums.at[k] = repeats ? combine<Op>(sums.at[k], value) : value;
      }
      if constexpr (Merging == never)
        deliver(bin, sums);
      else
        held = bin, holding = true;
    };

    // The block takes whole tiles of indices, and the rest of the indices one at a time.
    long long tile = blockDim.y * Depth, whole = w.count / tile * tile;
    int own = threadIdx.y * (Step == 1 ? Depth : 1);
    for (long long j = blockIdx.y * tile + own; has_columns && j < whole; j += gridDim.y * tile) {
      Index index[Depth];
      decltype(load<Width>(values, 0)) loaded[Depth];
#pragma unroll
      for (int d = 0; d < Depth; d++) {
        index[d] = (indices + j)[d * Step];
        loaded[d] = load<Width>(values, first_value + (j + d * Step) * w.values_stride);
      }
#pragma unroll
      for (int d = 0; d < Depth; d++) accept(true, index[d], loaded[d]);
    }
#pragma unroll 1
    for (long long first = whole + blockIdx.y * blockDim.y; has_columns && first < w.count;
         first += gridDim.y * blockDim.y) {
      long long j = min(first + threadIdx.y, w.count - 1);
      accept(first + threadIdx.y == j, indices[j],
             load<Width>(values, first_value + j * w.values_stride));
    }
    release(holding);
    in_range(Name, Index(highest_bin + w.base), w.bins, w.base);

    if constexpr (HAS_TABLE) {
      __syncthreads();
      for (int bin = threadIdx.y; has_columns && bin < w.bins; bin += blockDim.y) {
        bool changes = false;
#pragma unroll
        for (int k = 0; k < Width; k++) {
          Sum total = neutral<Op, Sum>();
#pragma unroll 8
          for (int copy = 0; copy < w.copies; copy++)
            total = combine<Op>(total, *cell(bin, k, copy + bin));
          sums.at[k] = total;
          changes |= total != neutral<Op, Sum>();
        }
        if (changes) store<Op, true>(x + bin * w.x_stride, sums, w.whole_vectors);
      }
    }
  }
};

}  // namespace scatter

template <class Plan, class T, int Axes, class Index, class Values, int Rank>
__global__ void __launch_bounds__(1024)
    put(lugra::view<T, Axes> x, const Index *indices, Values values, scatter::work<Rank> w) {
  Plan::template run<T>((scatter::stored<T> *)x.data, indices, values, w);
}
