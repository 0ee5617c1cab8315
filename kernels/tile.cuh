// For short rows that are not whole packs, whose ends would cost a team more than their middles.
//
// A block takes a run of dense rows as one long aligned row. It steps through that a whole number of
// rows at a time, so a thread meets the same columns in each of its packs. A pack has a head, in the
// row where it starts, and may have a tail, in the next.
#pragma once
#include <lugra/rows.cuh>

namespace rows {

// Sum is what a row's parts add up to, and Result what its elements then need of that.
template <class P, class Sum, class Result>
struct Tile {
  using T = typename P::T;
  static constexpr int N = P::N, K = P::K;

  int width, rows;  // rows in one step
  int row, start;   // where this thread's packs start: in which row of a step, at which column
  Row<P> span;
  Sum *heads, *tails;
  Result *results;

  __device__ Tile(int width, long long count, int rows)
      : width(width),
        rows(rows),
        row(threadIdx.x * N / width),
        start(threadIdx.x * N - row * width),
        span(row < rows ? min(count - (long long)blockIdx.x * K * rows, (long long)K * rows) * width : 0,
             threadIdx.x * N, rows * width),
        heads((Sum *)scratch),
        tails(heads + K * blockDim.x),
        results((Result *)(tails + K * rows + 1)) {}

  template <class U, int Rank>
  __device__ U *in(const lugra::view<U, Rank> &view) const {
    return view.data + (long long)blockIdx.x * K * span.step;
  }

  __device__ int split() const { return width - start; }
  __device__ int column(int i) const { return i < split() ? start + i : i - split(); }

  // Gives every row its finish(sum of measure(part)). A part is a pack with `blank` outside the row.
  template <class Measure, class Finish>
  __device__ void summarise(Packed<T, N> (&held)[K], float blank, Measure measure, Finish finish) {
#pragma unroll
    for (int k = 0; row < rows && k < K; k++) {
      Packed<T, N> head[] = {held[k].only(0, split(), blank)};
      Packed<T, N> tail[] = {held[k].only(split(), N, blank)};
      heads[k * (span.step / N) + threadIdx.x] = measure(head);
      if (split() < N) tails[k * rows + row + 1] = measure(tail);
    }
    __syncthreads();

    // As many lanes for each row as leaves enough for all rows.
    int shift = min(31 - __clz(blockDim.x / (K * rows) | 1), 5), lanes = 1 << shift;
    for (int first = 0; first < K * rows; first += blockDim.x >> shift) {
      int r = first + (threadIdx.x >> shift), lane = threadIdx.x & (lanes - 1);
      if (r - (threadIdx.x % 32 >> shift) >= K * rows) break;
      unsigned begin = r * width, end = r < K * rows ? begin + width : 0;
      Sum sum = end && !lane && begin % N ? tails[r] : Sum();
      for (unsigned p = (begin + N - 1) / N + lane; p * N < end; p += lanes) sum = sum + heads[p];
      Result result = finish(across_lanes(sum, lanes));
      if (end && !lane) results[r] = result;
    }
    __syncthreads();
  }

  // Stores value(k, i, its row's result) as element i of pack k.
  template <class Function>
  __device__ void store(T *out, Function value) const {
#pragma unroll
    for (int k = 0; row < rows && k < K; k++) {
      Result head = results[k * rows + row], tail = results[k * rows + row + (split() < N)];
      span.store(out, 0, k,
                 Packed<T, N>::of([&](int i) { return value(k, i, i < split() ? head : tail); }));
    }
  }
};

}  // namespace rows
