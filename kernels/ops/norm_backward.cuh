// The backward pass of RMSNorm and of layer norm. With g = dy * gain, for each row:
// 1. Measure x and g over the group, in one reduction.
// 2. Normalise x to n again, and store dx.
// 3. Add dy * n to the group's partial sum of the weight's gradient, and dy to that of the bias's.
//
// A `Gradient` is a struct with these members:
// - measure(xs, g, row, round, done) reduces a thread's elements, where g(i) is element i of g. It
//   calls done() when it has read g, which frees the registers of g's factors.
// - finisher(sum) returns a struct with the functions normalised(x) and dx(g, n).
#pragma once
#include <lugra/ops/norm.cuh>

namespace rows {

// There are Work::row_step groups. Each writes its partial sums to `Sums` rows of its own in
// `partial`, so no atomics are needed, and every run gives the same bits. The first of those rows
// is for the weight, and the second is for the bias.
template <class P, Gain gain, int Sums, class T, int Rank, class W, class Gradient>
__device__ void differentiate_rows(const Work &work, const lugra::view<const T, Rank> &dy,
                                   const lugra::view<const T, Rank> &x, lugra::early<W> weight,
                                   const lugra::view<T, Rank> &out, compute<T> *partial,
                                   compute<T> offset, Gradient gradient) {
  using C = compute<T>;
  constexpr int N = P::N, packs = P::packs;
  Schedule<P, Rank> schedule(work, out);
  const Row<P> &first_row = schedule.start;
  Fragment<W, N, P::elements> w;
  C sums[Sums][packs][N] = {};

  auto load_weights = [&](int round) {
#pragma unroll
    for (int k = 0; k < packs; k++) w.packs[k] = weights<gain>(first_row, weight, round, k);
  };
  auto store_sums = [&](int round, bool accumulate) {
#pragma unroll
    for (int each = 0; gain != Ones && each < Sums * packs; each++) {
      int s = each / packs, k = each % packs;
      C *to = partial + (first_row.index * Sums + s) * x.shape[Rank - 1];
      constexpr int load_bytes = P::alignment == Aligned ? 0 : 4;
      Packed<C, N> before;
      if (accumulate) before = first_row.template load<load_bytes>((const C *)to, round, k);
      first_row.template store<P::alignment == Aligned>(
          to, round, k, before.of([&](int i) { return before[i] + sums[s][k][i]; }));
    }
  };

  for_each_row<P, 2, 2>(
      schedule, x, dy, 0,
      [&] {
        if (!P::multi_round) load_weights(0);
      },
      [&](const Row<P> &row, auto &inputs) {
        auto &xs = inputs.fragments[0], &dys = inputs.fragments[1];
        auto result = gradient.finisher(inputs.sum(schedule.group, row, [&](int round) {
          if (P::multi_round) load_weights(round);
          w.keep_packed();
          auto g = [&](int i) { return dys[i] * gain_of<gain, C>(w[i], offset); };
          return gradient.measure(xs, g, row, round, [&] { w.keep_packed(), dys.keep_packed(); });
        }));

        inputs.finish(schedule.group, row, [&](int round) {
          if (round) load_weights(round);
#pragma unroll
          for (int k = 0; k < packs; k++)
            row.store(row.in(out), round, k, xs.packs[k].of([&](int i) {
              C n = result.normalised(xs.packs[k][i]), given = dys.packs[k][i];
              sums[0][k][i] = given * n + (P::multi_round ? 0 : sums[0][k][i]);
              if constexpr (Sums > 1)
                sums[1][k][i] = P::multi_round ? given : given + sums[1][k][i];
              return result.dx(given * gain_of<gain, C>(w.packs[k][i], offset), n);
            }));
          if (P::multi_round && row.index < work.row_count)
            store_sums(round, row.index != first_row.index);
        });
      });
  if (!P::multi_round && first_row.index < work.row_count) store_sums(0, false);
}

}  // namespace rows
