// What RMSNorm and its backward pass share.
#pragma once
#include <lugra/inputs.cuh>

namespace rows {

template <class Sum, class T, int N, int Count>
__device__ Sum squares_in(Part<T, N, Count> &x) {
  Sum sums[2] = {};
#pragma unroll
  for (int i = 0; i < Count; i++) sums[i % 2] += (Sum)x[i] * x[i];
  x.forget();
  return sums[0] + sums[1];
}

// The sum of the squares that a thread holds. Where float cannot hold it, as for bf16 rows of 1e30,
// it is done again in double. Underflow matters only if `eps` is too small to hide it.
template <class T, int N, int Count>
__device__ double squares(Part<T, N, Count> &x, double eps) {
  compute<T> sum = squares_in<compute<T>>(x);
  return sum < 1e37f && (sum > 1e-28f || eps > 1e-28) ? sum : squares_in<double>(x);
}

// 1 / sqrt(mean + eps), or 0 for a row of zeros with no eps.
__device__ inline double scale_of(double mean, double eps) {
  return mean + eps == 0 ? 0 : rsqrt(mean + eps);
}

// Weights come from L1, which has time to spare for narrow loads. Wider ones would need shifting.
template <bool weighted, class P, class W>
__device__ auto weights(const Row<P> &row, lugra::early<W> weight, int round, int k) {
  constexpr int grain = P::fit == Aligned ? 0 : sizeof(W) * P::N > 16 ? 16 : 4;
  if constexpr (weighted)
    return row.template load<grain>(weight.data, round, k);
  else
    return Packed<W, P::N>::all(1);
}

}  // namespace rows
