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

// Whether float has held a sum of squares, as it cannot for bf16 rows of 1e30. Underflow matters
// only if `eps` is too small to hide it.
template <class C>
__device__ bool is_sound(C sum, double eps) {
  return sum < 1e37f && (sum > 1e-28f || eps > 1e-28);
}

// The sum of the squares that a thread holds, done again in double if need be.
template <class T, int N, int Count>
__device__ double squares(Part<T, N, Count> &x, double eps) {
  compute<T> sum = squares_in<compute<T>>(x);
  return is_sound(sum, eps) ? sum : squares_in<double>(x);
}

// 1 / sqrt(mean + eps), or 0 for a row of zeros with no eps.
__device__ inline double scale_of(double mean, double eps) {
  return mean + eps == 0 ? 0 : rsqrt(mean + eps);
}

// What the normalised row is multiplied by: offset + 1, the weight, or offset + the weight.
enum Gain { Ones, Weight, Offset };

template <Gain gain, class C>
__device__ C gain_of(C weight, C offset) {
  return gain == Weight ? weight : offset + weight;
}

// Weights come from L1, which has time to spare for narrow loads. Wider ones would need shifting.
template <Gain gain, class P, class W>
__device__ auto weights(const Row<P> &row, lugra::early<W> weight, int round, int k) {
  constexpr int grain = P::fit == Aligned ? 0 : sizeof(W) * P::N > 16 ? 16 : 4;
  if constexpr (gain != Ones)
    return row.template load<grain>(weight.data, round, k);
  else
    return Packed<W, P::N>::all(1);
}

}  // namespace rows
