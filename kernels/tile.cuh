// For short rows that are not whole packs, whose ends would cost a team more than their middles.
//
// A block takes a run of dense rows as one long aligned row. It steps through that a whole number
// of rows at a time, so a thread meets the same columns in each of its packs. A pack has a head, in
// the row where it starts, and may have a tail, in the next.
#pragma once
#include <lugra/rows.cuh>

namespace rows {

// Sum is what a row's parts add up to, and Result what its elements then need of that. M counts the
// inputs, whose stages come first in shared memory.
template <class P, int M, class Sum, class Result>
struct Tiles {
  using T = typename P::T;
  static constexpr int N = P::N, K = P::K;

  long long total;
  int count;        // of tiles, for this block
  int width, rows;  // rows in one step
  int row, split;   // in which row of a step this thread's packs start, and where their heads end
  int step;         // in packs
  Sum *heads, *tails;
  Result *results;

  __device__ Tiles(int width, long long total, int count, int rows)
      : total(total),
        count(P::loops ? count : 1),
        width(width),
        rows(rows),
        row(threadIdx.x * N / width),
        split((row + 1) * width - threadIdx.x * N),
        step((unsigned)(rows * width) / N),
        heads((Sum *)(scratch + (P::hold == Ahead) * M * K * blockDim.x)),
        tails(heads + K * step),
        results((Result *)(tails + K * rows + 1)) {}

  __device__ Row<P> operator[](int turn) const {
    long long first = ((long long)blockIdx.x * count + turn) * (K * rows);
    int length = row < rows ? max(min(total - first, (long long)K * rows), 0ll) * width : 0;
    Row<P> tile = {first, length, (int)threadIdx.x * N, step * N, 1};
    forget(tile.first);
    return tile;
  }

  __device__ int column(int i) const { return i - split + (i < split ? width : 0); }

  // Gives every row its finish(sum of measure(part)). A part is a pack with `blank` outside the
  // row.
  template <class Measure, class Finish>
  __device__ void summarise(Packed<T, N> (&held)[K], float blank, Measure measure, Finish finish) {
#pragma unroll
    for (int k = 0; row < rows && k < K; k++) {
      Packed<T, N> head[] = {held[k].only(0, split, blank)};
      Packed<T, N> tail[] = {held[k].but(0, split, blank)};
      heads[k * step + threadIdx.x] = measure(head);
      if (split < N) tails[k * rows + row + 1] = measure(tail);
    }
    __syncthreads();

    // A lane for every 16 packs of a row, or so. That leaves most warps with nothing to do.
    int shift = 32 - __clz(width / (16 * N)), lanes = 1 << shift;
#pragma unroll 1
    for (int t = threadIdx.x; (t & -32) >> shift < K * rows; t += blockDim.x) {
      int r = t >> shift, lane = t & (lanes - 1);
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
  __device__ void store(const Row<P> &tile, T *out, Function value) const {
#pragma unroll
    for (int k = 0; row < rows && k < K; k++) {
      Result head = results[k * rows + row], tail = results[k * rows + row + (split < N)];
      tile.store(out, 0, k,
                 Packed<T, N>::of([&](int i) { return value(k, i, i < split ? head : tail); }));
    }
  }
};

}  // namespace rows
