// The gradients of RMSNorm. W is the weight's type, and `share` is 1 / width.
#include <lugra/norm.cuh>

using namespace rows;

struct Sums {
  double squares, products;
  __device__ Sums operator+(Sums other) const {
    return {squares + other.squares, products + other.products};
  }
};

// There are `jump` teams. Each sums its share of the weight's gradient into its own row of
// `partial`, so no atomics are needed, and every run gives the same bits.
template <class P, int Rank, class W, bool weighted, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm_backward(
    lugra::view<const T, Rank> dy, lugra::view<const T, Rank> x, const W *weight,
    lugra::view<T, Rank> out, compute<T> *partial, long long total, int count, int jump, int rounds,
    double share, double eps, compute<T> offset) {
  using C = compute<T>;
  constexpr int N = P::N, K = P::K;
  Crew<P::team> crew;
  Turns<P> turns(out, total, count, jump, rounds);
  const Row<P> &own = turns.start;
  Packed<W, N> w[K];
  C dweight[K][N] = {};

  auto load_weights = [&](int round) {
#pragma unroll
    for (int k = 0; k < K; k++) w[k] = weights<weighted>(own, weight, round, k);
    own.pad(w, round);
  };
  auto flush = [&](int round, bool adds) {
    C *to = partial + own.index * own.width;
#pragma unroll
    for (int k = 0; weighted && k < K; k++) {
      Packed<C, N> before;
      if (adds) before = own.template load<P::fit == Aligned>((const C *)to, round, k);
      own.template store<P::fit == Aligned>(
          to, round, k, before.of([&](int i) { return before[i] + dweight[k][i]; }));
    }
  };

  take_turns<P, 2>(
      turns, x, dy,
      [&] {
        if (!P::rounds) load_weights(0);
      },
      [&](const Row<P> &row, auto &inputs) {
        auto &xs = inputs.packs[0], &dys = inputs.packs[1];
        auto load_round = [&](int round) {
          inputs.load(row, round);
          if (P::rounds) load_weights(round);
          row.pad(xs, round);
          row.pad(dys, round);
        };
        Sums sums = {};
        for (int round = row.rounds(); round--;) {
          load_round(round);
          C products = 0;
#pragma unroll
          for (int k = 0; k < K; k++) {
            w[k].forget();
#pragma unroll
            for (int i = 0; i < N; i++) products += dys[k][i] * (offset + w[k][i]) * xs[k][i];
            w[k].forget();
            dys[k].forget();
          }
          sums = sums + Sums{squares(xs, eps), products};
        }
        sums = crew.sum(sums);
        double exact = scale_of(sums.squares * share, eps);
        C scale = exact, mean = sums.products * share * exact;

        for (int round = 0; round < row.rounds(); round++) {
          if (round) load_round(round);
#pragma unroll
          for (int k = 0; k < K; k++)
            row.store(row.in(out), round, k, xs[k].of([&](int i) {
              C normal = xs[k][i] * scale;
              dweight[k][i] = dys[k][i] * normal + (P::rounds ? 0 : dweight[k][i]);
              return (dys[k][i] * (offset + w[k][i]) - normal * mean) * scale;
            }));
          if (P::rounds && row.index < total) flush(round, row.index != own.index);
        }
      });
  if (!P::rounds && own.index < total) flush(0, false);
}
