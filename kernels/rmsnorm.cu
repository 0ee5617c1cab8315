// RMSNorm. W is the weight's type, and `share` is 1 / width.
#include <lugra/norm.cuh>
#include <lugra/tile.cuh>

using namespace rows;

// Makes the last input the sum of both, in its packs and in memory.
template <class P, class Inputs, class T>
__device__ void add_residual(const Row<P> &row, Inputs &inputs, T *residual, int round) {
  auto &x = inputs.packs[0], &sum = inputs.packs[1];
#pragma unroll
  for (int k = 0; k < P::K; k++) {
    sum[k] = sum[k].of([&](int i) { return x[k][i] + sum[k][i]; });
    row.template store<P::fit != Skewed>(residual, round, k, sum[k]);
  }
  inputs.save(round, 1);
}

// Without `adds`, `residual` is not used.
template <class P, int Rank, class W, bool weighted, bool adds, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm(lugra::view<const T, Rank> x, const W *weight,
                                                  lugra::view<T, Rank> out,
                                                  lugra::view<T, Rank> residual, long long total,
                                                  int count, int jump, int rounds, double share,
                                                  double eps, compute<T> offset) {
  // Weights are loaded two packs ahead of their use, which hides the wait for the cache; or all at
  // once, where there are registers to spare.
  constexpr int N = P::N, K = P::K, ahead = K < 2 || P::registers >= 128 ? K : 2;
  Crew<P::team> crew;
  Turns<P> turns(out, total, count, jump, rounds);
  Packed<W, N> w[K];
  auto first_weights = [&] {
#pragma unroll
    for (int k = 0; k < ahead; k++) w[k] = weights<weighted>(turns.start, weight, 0, k);
  };

  take_turns<P, 1 + adds>(
      turns, x, residual,
      [&] {
        if (P::rounds) first_weights();
      },
      [&](const Row<P> &row, auto &inputs) {
        auto &held = inputs.packs[adds];
        // Rounds go backwards, so that the first is still held, and the next the freshest in the
        // cache.
        double sum = 0;
#pragma unroll 1
        for (int round = row.rounds(); round--;) {
          inputs.load(row, round);
          if constexpr (adds) add_residual(row, inputs, row.in(residual), round);
          if (!P::rounds) first_weights();
          row.pad(held, round);
          sum += squares(held, eps);
        }
        compute<T> scale = scale_of(crew.sum(sum) * share, eps);

#pragma unroll 1
        for (int round = 0; round < row.rounds(); round++) {
          if (round) inputs.load(row, round, adds);
#pragma unroll
          for (int k = 0; k < K; k++) {
            auto y = held[k].of([&](int i) { return held[k][i] * scale * (offset + w[k][i]); });
            if (k + ahead < K || P::rounds)
              w[(k + ahead) % K] = weights<weighted>(row, weight, round, k + ahead);
            row.store(row.in(out), round, k, y);
          }
        }
      });
}

template <class P, int Rank, class W, bool weighted, bool adds, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm_tiled(lugra::view<const T, Rank> x,
                                                        const W *weight, lugra::view<T, Rank> out,
                                                        lugra::view<T, Rank> residual,
                                                        long long total, int count, int step, int,
                                                        double share, double eps,
                                                        compute<T> offset) {
  constexpr int N = P::N;
  Tiles<P, 1 + adds, double, compute<T>> tiles(out.shape[Rank - 1], total, count, step);
  compute<T> w[N];
  auto load_weights = [&] {
#pragma unroll
    for (int i = 0; i < N; i++)
      w[i] = offset + (weighted ? compute<W>(weight[tiles.column(i)]) : 1);
  };

  take_turns<P, 1 + adds>(
      tiles, x, residual,
      [&] {
        if (P::loops) load_weights();
      },
      [&](const Row<P> &tile, auto &inputs) {
        auto &held = inputs.packs[adds];
        inputs.load(tile, 0);
        if (!P::loops) load_weights();
        if constexpr (adds) add_residual(tile, inputs, tile.in(residual), 0);
        tiles.summarise(
            held, 0, [=](Packed<T, N>(&part)[1]) { return squares(part, eps); },
            [=](double sum) { return scale_of(sum * share, eps); });
        tiles.store(tile, tile.in(out),
                    [&](int k, int i, compute<T> scale) { return held[k][i] * scale * w[i]; });
      });
}
