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

// Loads a round of `x`. If `adds`, it adds that to the residual, and gives the sum instead.
template <bool adds, class P, class T>
__device__ void load_input(const Row<P> &row, Packed<T, P::N> (&held)[P::K], const T *x, T *residual,
                           int round) {
  constexpr bool alike = P::fit != Skewed;
  row.template load<alike>(held, x, round);
  if constexpr (adds) {
    Packed<T, P::N> other[P::K];
    row.template load<alike>(other, (const T *)residual, round);
#pragma unroll
    for (int k = 0; k < P::K; k++) {
      held[k] = held[k].of([&](int i) { return held[k][i] + other[k][i]; });
      row.template store<alike>(residual, round, k, held[k]);
    }
  }
}

template <class P, int Rank, class W, bool weighted, bool adds, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm(lugra::view<const T, Rank> x, const W *weight,
                        lugra::view<T, Rank> out, lugra::view<T, Rank> residual, long long count, int,
                        double share, double eps, compute<T> offset) {
  // Weights are loaded two packs ahead of their use: enough to hide the wait for the cache.
  constexpr int N = P::N, K = P::K, ahead = K < 2 ? K : 2;
  Crew<P::team> crew;
  Row<P> row(out, crew.number(), count);
  Packed<T, N> held[K];
  Packed<W, N> w[K];
  lugra::wait();

  // Rounds go backwards, so that the first is still held, and the next the freshest in the cache.
  double sum = 0;
  for (int round = row.rounds(); round--;) {
    load_input<adds>(row, held, row.in(x), row.in(residual), round);
#pragma unroll
    for (int k = 0; !P::excess && k < ahead; k++) w[k] = weights<weighted>(row, weight, 0, k);
    row.pad(held, round);
    row.stash(held, round);
    sum += squares(held, eps);
  }
#pragma unroll
  for (int k = 0; P::excess && k < ahead; k++) w[k] = weights<weighted>(row, weight, 0, k);
  compute<T> scale = scale_of(crew.sum(sum) * share, eps);

  for (int round = 0; round < row.rounds(); round++) {
    row.recall(held, adds ? row.in(residual) : row.in(x), round);
#pragma unroll
    for (int k = 0; k < K; k++) {
      auto y = held[k].of([&](int i) { return held[k][i] * scale * (offset + w[k][i]); });
      if (k + ahead < K || P::excess)
        w[(k + ahead) % K] = weights<weighted>(row, weight, round, k + ahead);
      row.store(row.in(out), round, k, y);
    }
  }
}

template <class P, int Rank, class W, bool weighted, bool adds, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm_tiled(lugra::view<const T, Rank> x, const W *weight,
                        lugra::view<T, Rank> out, lugra::view<T, Rank> residual, long long count, int step,
                        double share, double eps, compute<T> offset) {
  constexpr int N = P::N, K = P::K;
  Tile<P, double, compute<T>> tile(out.shape[Rank - 1], count, step);
  Packed<T, N> held[K];
  compute<T> w[N];
  lugra::wait();

  load_input<adds>(tile.span, held, tile.in(x), tile.in(residual), 0);
#pragma unroll
  for (int i = 0; i < N; i++) w[i] = offset + (weighted ? compute<W>(weight[tile.column(i)]) : 1);
  tile.summarise(
      held, 0, [=](Packed<T, N>(&part)[1]) { return squares(part, eps); },
      [=](double sum) { return scale_of(sum * share, eps); });
  tile.store(tile.in(out), [&](int k, int i, compute<T> scale) { return held[k][i] * scale * w[i]; });
}

struct Sums {
  double squares, products;
  __device__ Sums operator+(Sums other) const {
    return {squares + other.squares, products + other.products};
  }
};

// Each team takes every crew.count()-th row, and sums its share of the weight's gradient into its
// own row of `partial`. So no atomics are needed, and every run gives the same bits. A team's rows
// must all start alike against 16-byte boundaries.
template <class P, int Rank, class W, bool weighted, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm_backward(
    lugra::view<const T, Rank> dy, lugra::view<const T, Rank> x, const W *weight,
    lugra::view<T, Rank> out, compute<T> *partial, long long count, double share, double eps,
    compute<T> offset) {
  using C = compute<T>;
  constexpr int N = P::N, K = P::K;
  Crew<P::team> crew;
  const Row<P> own(out, crew.number(), count);
  Packed<T, N> xs[K], dys[K];
  Packed<W, N> w[K];
  C dweight[K][N] = {};
  lugra::wait();

  auto load_weights = [&](int round) {
#pragma unroll
    for (int k = 0; k < K; k++) w[k] = weights<weighted>(own, weight, round, k);
    own.pad(w, round);
  };
  auto load = [&](const Row<P> &row, int round) {
    row.template load<P::fit != Skewed>(xs, row.in(x), round);
    row.template load<P::fit != Skewed>(dys, row.in(dy), round);
    if (P::excess) load_weights(round);
    row.pad(xs, round);
    row.pad(dys, round);
  };
  auto flush = [&](int round, bool adds) {
    C *to = partial + crew.number() * own.width;
#pragma unroll
    for (int k = 0; weighted && k < K; k++) {
      Packed<C, N> before;
      if (adds) before = own.template load<P::fit == Aligned>((const C *)to, round, k);
      own.template store<P::fit == Aligned>(
          to, round, k, before.of([&](int i) { return before[i] + dweight[k][i]; }));
    }
  };

  if (!P::excess) load_weights(0);
  for (long long done = 0; done < count; done += crew.count()) {
    Row<P> row(out, done + crew.number(), count);
    Sums sums = {};
    for (int round = row.rounds(); round--;) {
      load(row, round);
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
      if (round) load(row, round);
#pragma unroll
      for (int k = 0; k < K; k++)
        row.store(row.in(out), round, k, xs[k].of([&](int i) {
          C normal = xs[k][i] * scale;
          dweight[k][i] = dys[k][i] * normal + (P::excess ? 0 : dweight[k][i]);
          return (dys[k][i] * (offset + w[k][i]) - normal * mean) * scale;
        }));
      if (P::excess && row.width) flush(round, done);
    }
  }
  if (!P::excess) flush(0, false);
}
