// gpu.rmsnorm. For each row:
// 1. With `has_residual`, add x to the residual in place, and use that sum as the row.
// 2. Sum the squares, first in each thread and then over the group.
// 3. Multiply each element by 1 / sqrt(mean square + eps) and by its gain (norm.cuh).
// P is a Plan (rows.cuh), and W is the weight's type.
#include <lugra/common/tile.cuh>
#include <lugra/ops/norm.cuh>

using namespace rows;

// Without a residual, its parameter is x again, which is only read.
template <class T, int Rank, bool written>
struct ResidualOf {
  using type = lugra::view<T, Rank>;
};
template <class T, int Rank>
struct ResidualOf<T, Rank, false> : ResidualOf<const T, Rank, true> {};
template <class T, int Rank, bool written>
using Residual = typename ResidualOf<T, Rank, written>::type;

// Adds x to the residual, both in the residual's registers and in memory.
template <class P, class Row, class Inputs, class T>
__device__ void add_residual(const Row &row, Inputs &inputs, T *residual, int round) {
  auto &x = inputs.fragments[0].packs, &sum = inputs.fragments[1].packs;
#pragma unroll
  for (int k = 0; k < P::packs; k++) {
    sum[k] = sum[k].of([&](int i) { return x[k][i] + sum[k][i]; });
    row.template store<P::alignment != Unaligned>(residual, round, k, sum[k]);
  }
}

template <class P, int Rank, class W, Gain gain, bool has_residual, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm(ROWS_WORK, lugra::view<const T, Rank> x,
                                                  lugra::early<W> weight, lugra::view<T, Rank> out,
                                                  Residual<T, Rank, has_residual> residual,
                                                  Real<T> inverse_width, double eps,
                                                  compute<T> offset) {
  // Weights are loaded two packs ahead of their use, which hides the cache's latency. With
  // registers to spare, all are loaded at once.
  constexpr int K = P::K, ahead = K < 2 || P::registers >= 128 ? K : 2;
  Work work = {partial_sums, row_count, iterations, row_step, rounds, prefetch_distance};
  Schedule<P, Rank> schedule(work, out);
  auto &group = schedule.group;
  decltype(weights<gain>(schedule.start, weight, 0, 0)) w[P::packs] = {};
  auto load_first_weights = [&] {
#pragma unroll
    for (int k = 0; k < P::packs; k++)
      if (group.finishing && (k < ahead || k >= K))
        w[k] = weights<gain>(schedule.at(0), weight, 0, k);
  };

  // The first weights are loaded as soon as there are registers for them: at the start, or once the
  // residual has been added, or, if `late`, after the group's sum.
  constexpr bool late = P::multi_round || (has_residual && P::kind == MultiBlock),
                 at_start = !has_residual && !late;
  for_each_row<P, 1 + has_residual, 1>(
      schedule, x, residual, 0,
      [&] {
        if (at_start) load_first_weights();
      },
      [&](const Row<P> &row, auto &inputs) {
        auto &fragment = inputs.fragments[has_residual];
        Squares<T> sum = inputs.sum(group, row, [&](int round) {
          if constexpr (has_residual) add_residual<P>(row, inputs, row.in(residual), round);
          Squares<T> own = squares(fragment, eps);
          if (!at_start && !late) load_first_weights();
          return own;
        });
        if (late) load_first_weights();
        compute<T> scale = scale_of<T>(sum, inverse_width, eps);

        inputs.finish(group, row, [&](int round) {
#pragma unroll
          for (int k = 0; k < P::packs; k++) {
            Packed<W, P::N> factors = w[k];
            auto &x = fragment.packs[k];
            auto y = x.of([&](int i) {
              return x[i] * scale * gain_of<gain, compute<T>>(factors[i], offset);
            });
            if (int next = k + ahead; next < K || (P::multi_round && k < K))
              w[next % K] = weights<gain>(row, weight, round + next / K, next % K);
            row.store(row.in(out), round, k, y);
          }
        });
      });
}

// One pass sums both the head and the tail of a pack, unless a sum does not fit a float.
template <class T, int N>
__device__ HeadAndTail<Squares<T>> head_and_tail_squares(const Packed<T, N> &x, int split,
                                                         double eps) {
  compute<T> head = 0, tail = 0;
#pragma unroll
  for (int i = 0; i < N; i++) {
    compute<T> square = x[i] * x[i];
    if (!i || i < split)
      head += square;
    else
      tail += square;
  }
  if (fits_float(head, eps) && fits_float(tail, eps)) return {{head}, {tail}};
  return measure_head_and_tail(x, split, 0, [](auto &part) { return wide_squares(part); });
}

// The same for short rows; see tile.cuh.
template <class P, int Rank, class W, Gain gain, bool has_residual, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm_tiled(ROWS_WORK, lugra::view<const T, Rank> x,
                                                        lugra::early<W> weight,
                                                        lugra::view<T, Rank> out,
                                                        Residual<T, Rank, has_residual> residual,
                                                        Real<T> inverse_width, double eps,
                                                        compute<T> offset) {
  Work work = {partial_sums, row_count, iterations, row_step, rounds, prefetch_distance};
  Tiles<P, Squares<T>, compute<T>> tiles(work, out.shape[Rank - 1]);
  for_each_row<P, 1 + has_residual, 1>(
      tiles, x, residual, 0, [] {},
      [&](const Tile<P> &tile, auto &inputs) {
        auto &fragment = inputs.fragments[has_residual];
        inputs.load(tile, 0);
        compute<T> w[P::N];
#pragma unroll
        for (int i = 0; i < P::N; i++)
          w[i] = gain_of<gain, compute<T>>(gain == Ones ? 1 : compute<W>(weight[tiles.column(i)]),
                                           offset);
        if constexpr (has_residual) add_residual<P>(tile, inputs, tile.in(residual), 0);
        tiles.reduce_rows(
            fragment,
            [=](auto &pack, int split) { return head_and_tail_squares(pack, split, eps); },
            [=](Squares<T> sum) { return scale_of<T>(sum, inverse_width, eps); });
        tiles.store(tile, tile.in(out), [&](int k, int i, compute<T> scale) {
          return fragment.packs[k][i] * scale * w[i];
        });
      });
}

// The same between maps; see fused_rows.cuh. The residual and the gain are among those maps.
template <class T>
struct RmsNorm {
  double inverse_width, eps;

  static __device__ float padding() { return 0; }

  template <class Fragment>
  __device__ Squares<T> measure(Fragment &x) const {
    return squares(x, eps);
  }

  __device__ auto finisher(Squares<T> sum) const {
    compute<T> scale = scale_of<T>(sum, Real<T>(inverse_width), eps);
    return [=](compute<T> x) { return x * scale; };
  }
};
