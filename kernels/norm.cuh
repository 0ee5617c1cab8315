// What RMSNorm and its backward pass share.
#pragma once
#include <lugra/rows.cuh>

namespace rows {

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

}  // namespace rows
