// What operations on rows share. A team of threads takes a row, holds it in registers so that it is
// read just once, agrees on a summary of it, and writes it back.
#pragma once
#include <lugra/packed.cuh>
#include <lugra/team.cuh>

namespace rows {

// How rows lie against 16-byte boundaries.
enum Fit {
  Aligned,  // every row starts and ends on one
  Ragged,   // rows start anywhere, but alike in every operand
  Skewed    // other operands' rows may start elsewhere than the output's
};

// What becomes of a row that is longer than its team's registers. It is then taken in rounds.
enum Excess {
  None,
  Stashed,  // in dynamic shared memory
  Reread
};

// Each thread holds K packs of 16 bytes, and may use this many registers. Rows are `even` if one
// stride leads from each to the next.
template <class T_, Team team_, int K_, Fit fit_, Excess excess_, bool even_, int registers_>
struct Plan {
  using T = T_;
  static constexpr Team team = team_;
  static constexpr int N = 16 / sizeof(T), K = K_, registers = registers_;
  static constexpr Fit fit = fit_;
  static constexpr Excess excess = excess_;
  static constexpr bool even = even_;
};

extern __shared__ lugra::pack<unsigned, 4> scratch[];

// One thread's part in one row. Packs are placed so that the output's are aligned, so the first and
// the last may stick out of the row.
template <class P>
struct Row {
  static constexpr int N = P::N, K = P::K;

  long long index;
  int width, first, step;

  __device__ Row(int width, int first, int step) : index(0), width(width), first(first), step(step) {}

  // A team past the last row gets an empty one, so that it still takes part in shuffles.
  template <class T, int Rank>
  __device__ Row(const lugra::view<T, Rank> &out, long long index, long long count)
      : index(index < count ? index : 0), width(index < count ? out.shape[Rank - 1] : 0) {
    int shift = P::fit == Aligned || !width ? 0 : (size_t)in(out) / sizeof(T) % N;
    first = Crew<P::team>::member() * N - shift;
    step = Crew<P::team>::size() * N;
  }

  template <class T, int Rank>
  __device__ T *in(const lugra::view<T, Rank> &view) const {
    long long offset = 0, rest = index;
#pragma unroll
    for (int axis = Rank - 2; axis >= 0; axis--) {
      long long outer = axis && !P::even ? rest / view.shape[axis] : 0;
      offset += (rest - outer * view.shape[axis]) * view.strides[axis];
      rest = outer;
    }
    return view.data + offset;
  }

  __device__ int rounds() const { return P::excess ? (width + (P::fit == Aligned ? -1 : N - 2)) / (K * step) + 1 : 1; }
  __device__ int column(int round, int k) const { return first + (round * K + k) * step; }
  __device__ bool holds(int column) const { return (unsigned)column < (unsigned)width; }
  __device__ bool whole(int column) const {
    return P::fit == Aligned ? column < width : column >= 0 && column + N <= width;
  }

  // A pack that is wholly outside the row is zeros. One that sticks out has other elements in it.
  template <bool aligned, class T>
  __device__ Packed<T, N> load(const T *row, int round, int k) const {
    int at = column(round, k);
    if (!aligned) return Packed<T, N>::load_across(row, at, width);
    return at < width ? Packed<T, N>::load(row + at) : Packed<T, N>();
  }

  // All loads are issued before any is used.
  template <bool aligned, class T>
  __device__ void load(Packed<T, N> (&packs)[K], const T *row, int round) const {
#pragma unroll
    for (int k = 0; k < K; k++) packs[k] = load<aligned>(row, round, k);
  }

  // Sets what lies outside the row to `value`.
  template <class T>
  __device__ void pad(Packed<T, N> (&packs)[K], int round, float value = 0) const {
#pragma unroll
    for (int k = 0; k < K; k++) {
      int at = column(round, k);
      if (at >= width && value != 0) packs[k] = packs[k].only(0, 0, value);
      if (at < width && !whole(at)) packs[k] = packs[k].only(-at, width - at, value);
    }
  }

  // Round 0 stays in registers. These put another aside, and get it back.
  template <class T>
  __device__ void stash(const Packed<T, N> (&packs)[K], int round) const {
#pragma unroll
    for (int k = 0; P::excess == Stashed && round && k < K; k++) slot(round, k) = packs[k].words;
  }

  template <class T>
  __device__ void recall(Packed<T, N> (&packs)[K], const T *row, int round) const {
    if (P::excess == Reread && round) load<P::fit != Skewed>(packs, row, round);
#pragma unroll
    for (int k = 0; P::excess == Stashed && round && k < K; k++) packs[k].words = slot(round, k);
  }

  __device__ static auto &slot(int round, int k) {
    return scratch[((round - 1) * K + k) * blockDim.x + threadIdx.x];
  }

  template <bool aligned = true, class T>
  __device__ void store(T *row, int round, int k, const Packed<T, N> &values) const {
    int at = column(round, k);
    if (aligned && whole(at)) {
      values.store(row + at);
    } else if (P::fit != Aligned && at < width) {
#pragma unroll
      for (int i = 0; i < N; i++)
        if (holds(at + i)) row[at + i] = values.element(i);
    }
  }
};

}  // namespace rows
