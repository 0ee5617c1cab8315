// RMSNorm and its gradients. W is the weight's type, and `share` is 1 / width.
#include <lugra/tile.cuh>

using namespace rows;

template <class Sum, class T, int N, int K>
__device__ Sum squares_in(Packed<T, N> (&x)[K]) {
  Sum sums[2] = {};
#pragma unroll
  for (int k = 0; k < K; k++) {
#pragma unroll
    for (int i = 0; i < N; i++) sums[i % 2] += (Sum)x[k][i] * x[k][i];
    x[k].forget();
  }
  return sums[0] + sums[1];
}

// The sum of the squares that a thread holds. Where float cannot hold it, as for bf16 rows of 1e30,
// it is done again in double. Underflow matters only if `eps` is too small to hide it.
template <class T, int N, int K>
__device__ double squares(Packed<T, N> (&x)[K], double eps) {
  compute<T> sum = squares_in<compute<T>>(x);
  return sum < 1e37f && (sum > 1e-28f || eps > 1e-28) ? sum : squares_in<double>(x);
}

// 1 / sqrt(mean + eps), or 0 for a row of zeros with no eps.
__device__ inline double scale_of(double mean, double eps) {
  return mean + eps == 0 ? 0 : rsqrt(mean + eps);
}

template <bool weighted, class P, class W>
__device__ Packed<W, P::N> weights(const Row<P> &row, const W *weight, int round, int k) {
  if (weighted) return row.template load<P::fit == Aligned>(weight, round, k);
  return Packed<W, P::N>::of([](int) { return 1.0f; });
}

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
  // Weights are loaded some packs ahead of their use, which hides the wait for the cache.
  constexpr int N = P::N, K = P::K, ahead = P::hold == Shared || K < 2 ? K : 2;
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
