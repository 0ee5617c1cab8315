// gpu.softmax along an axis that is not contiguous, such as the channels of NCHW. Here the elements
// that sum to 1 are a column, and neighbouring columns lie side by side in memory.
//
// A thread holds `Rows` packs of `Width` columns in registers. A block has `Lanes` threads across
// the columns and `Groups` of those down them. A longer column takes several rounds, and all but
// one of those are read twice. With `Log`, the results are logarithms.
#pragma once
#include <lugra/common/formula.cuh>
#include <lugra/ops/exponential.cuh>

namespace lugra {

template <int Lanes, int Groups, int Rows, int Width, bool Rounds, bool Log, class Index,
          class Walk>
struct column_softmax {
  enum { Columns = Lanes * Width, Block = Lanes * Groups, RoundRows = Groups * Rows };

  Index packs, length;      // the packs of columns, and the rows of each
  Index out_step, in_step;  // from one row to the next
  Walk walk;                // over the columns

  // Combines each column's values from all groups, and gives every thread the results.
  template <class C, class Combine>
  static __device__ void combine_groups(pack<C, Width> &values, Combine combine) {
    if constexpr (Groups > 1) {
      constexpr int Span = 32 % Lanes || Block % 32 ? Lanes : 32, Parts = Block / Span;
#pragma unroll
      for (int step = Lanes; step < Span; step *= 2)
#pragma unroll
        for (C &value : values.at) value = combine(value, __shfl_xor_sync(~0u, value, step));
      __shared__ pack<C, Width> parts[Parts][Lanes];
      if (threadIdx.x % Span < Lanes) parts[threadIdx.x / Span][threadIdx.x % Span] = values;
      __syncthreads();
      for (unsigned column = threadIdx.x; column < Columns; column += Block) {
        C *first = (C *)parts + column, total = *first;
#pragma unroll
        for (int part = 1; part < Parts; part++) total = combine(total, first[part * Columns]);
        *first = total;
      }
      __syncthreads();
      values = parts[0][threadIdx.x % Lanes];
    }
  }

  template <class T>
  __device__ void run(T *out, const T *x) const {
    using C = compute<T>;
    using words = typename words_of<T, Width>::type;
    unsigned lane = threadIdx.x % Lanes, group = threadIdx.x % Block / Lanes;
    Index own = (Index)blockIdx.x * Lanes + lane, column = min(own, packs - 1) * Width;
    x += walk.offset(1, column), out += walk.offset(0, column);

    C values[Rows][Width];
    auto load = [&](Index first) {
      words loaded[Rows];
#pragma unroll
      for (int r = 0; r < Rows; r++)
        loaded[r] = *(const words *)(x + min(first + r * Groups, length - 1) * in_step);
#pragma unroll
      for (int r = 0; r < Rows; r++) {
        pack<T, Width> row;
        memcpy(&row, &loaded[r], sizeof row);
        // Without rounds, only a thread's last row can be past the end.
        bool inside = (!Rounds && r + 1 < Rows) || first + r * Groups < length;
#pragma unroll
        for (int w = 0; w < Width; w++) values[r][w] = inside ? (C)row.at[w] : lowest<C>();
      }
    };
    // Where a thread has only minus infinity, its exponentials must be 0 and not NaN.
    auto base_of = [](C largest) { return largest == lowest<C>() ? 0 : largest; };

    // The rounds go backwards, so that round 0 is still in registers afterwards.
    pack<C, Width> largest, sum = {};
#pragma unroll
    for (C &each : largest.at) each = lowest<C>();
    Index rounds = Rounds ? (length + RoundRows - 1) / RoundRows : 1;
    wait(SMALL_GRID);
#pragma unroll 1
    for (Index round = rounds; round--;) {
      load(round * RoundRows + group);
#pragma unroll
      for (int w = 0; w < Width; w++) {
        C earlier = largest.at[w], part = 0;
#pragma unroll
        for (int r = 0; r < Rows; r++) largest.at[w] = fmax(largest.at[w], values[r][w]);
        C base = base_of(largest.at[w]);
#pragma unroll
        for (int r = 0; r < Rows; r++) {
          C power = exponential<T>(values[r][w] - base);
          part += power;
          if (!Log) values[r][w] = power;
        }
        sum.at[w] = Rounds ? sum.at[w] * exponential<T>(earlier - base) + part : part;
      }
    }

    pack<C, Width> overall = largest, scale;
    combine_groups(overall, [](C a, C b) { return fmax(a, b); });
#pragma unroll
    for (int w = 0; w < Width; w++) {
      scale.at[w] = Groups > 1 ? exponential<T>(largest.at[w] - overall.at[w]) : 1;
      sum.at[w] *= scale.at[w];
    }
    combine_groups(sum, [](C a, C b) { return a + b; });
#pragma unroll
    for (int w = 0; w < Width; w++) scale.at[w] *= sum.at[w] = Log ? log(sum.at[w]) : 1 / sum.at[w];

#pragma unroll 1
    for (Index round = 0; round < rounds && own < packs; round++) {
      Index first = round * RoundRows + group;
      if (round) load(first);
#pragma unroll
      for (int r = 0; r < Rows; r++) {
        pack<T, Width> row;
#pragma unroll
        for (int w = 0; w < Width; w++)
          row.at[w] = T(Log     ? values[r][w] - overall.at[w] - sum.at[w]
                        : round ? exponential<T>(values[r][w] - overall.at[w]) * sum.at[w]
                                : values[r][w] * scale.at[w]);
        if ((!Rounds && r + 1 < Rows) || first + r * Groups < length)
          store<packed>(
              out, [&](int, int) { return (first + r * Groups) * out_step; }, row);
      }
    }
  }
};

}  // namespace lugra
