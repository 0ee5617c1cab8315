// Sums of squares for RMSNorm, which neither overflow nor underflow.
//
// A thread sums its own squares in float. The threads of a row then add their sums either as
// doubles or as Scaled floats. Most GPUs run double 32 to 64 times more slowly than float, so
// Scaled uses no double arithmetic at all.
#pragma once
#include <lugra/common/group.cuh>
#include <lugra/common/packed.cuh>

namespace rows {

// The number value * 4^shift. The shift is 0 unless float cannot hold the number.
struct Scaled {
  float value;
  int shift;

  // Truncates a positive double to a float's precision, with integer instructions alone.
  __device__ static Scaled of(double number, int shift) {
    unsigned bits = __double_as_longlong(number) >> 29;
    return {__uint_as_float(bits + ((127u - 1023 - 2 * shift) << 23)), shift};
  }

  // Zero must not decide the shift of a sum, so it counts as having the lowest.
  __device__ int effective_shift() const { return value == 0 ? -1024 : shift; }

  // The value that stands for this number at a shift that is at least effective_shift().
  __device__ float value_at(int base) const {
    float factor = __int_as_float((127 + max(effective_shift() - base, -126)) << 23);
    return value * factor * factor;
  }

  __device__ Scaled operator+(Scaled other) const {
    if (__builtin_expect(shift == other.shift, 1)) return {value + other.value, shift};
    int base = max(effective_shift(), other.effective_shift());
    return {value_at(base) + other.value_at(base), base};
  }

  // Nearly always no lane has a shift, and then the lanes shuffle one word instead of two.
  __device__ friend Scaled warp_sum(Scaled sum, int lanes) {
    if (lanes == 1) return sum;
    bool shifted = __any_sync(~0u, sum.shift);
    float total = rows::warp_sum(sum.value, lanes);
    if (__builtin_expect(!shifted, 1)) return {total, 0};
    int base =
        rows::warp_reduce(sum.effective_shift(), lanes, [](int a, int b) { return max(a, b); });
    return {rows::warp_sum(sum.value_at(base), lanes), base};
  }
};

// The types in which threads add their sums for rows of T: Squares for squares, and Real for
// anything else. Where double is fast, it is quicker than Scaled and more exact.
template <class T, bool in_double = sizeof(T) == 8 || platform::FAST_DOUBLE>
struct SumTypes {
  using Squares = double;
  using Real = double;
};
template <class T>
struct SumTypes<T, false> {
  using Squares = Scaled;
  using Real = float;
};
template <class T>
using Squares = typename SumTypes<T>::Squares;
template <class T>
using Real = typename SumTypes<T>::Real;

// Whether a number that is not negative is at least 2^power. Its high word alone decides that.
__device__ inline bool at_least_pow2(double number, int power) {
  return int(__double_as_longlong(number) >> 32) >= (1023 + power) << 20;
}

template <class Sum, class T, int N, int Count>
__device__ Sum squares_in(Fragment<T, N, Count> &x, Sum factor = 1) {
  Sum sums[2] = {};
#pragma unroll
  for (int i = 0; i < Count; i++) {
    Sum scaled = x[i] * factor;
    sums[i % 2] = fma(scaled, scaled, sums[i % 2]);
  }
  x.keep_packed();
  return sums[0] + sums[1];
}

// Whether a thread's sum in float is safe from overflow and underflow, which it is not for bf16
// rows of 1e30. The bounds leave room to add 2^30 such sums, or to divide by as many. Underflow
// matters only if `eps` is too small to hide it.
template <class C>
__device__ bool fits_float(C sum, double eps) {
  bool eps_hides_underflow = at_least_pow2(eps, -93);
  return (sum < 0x1p96f) & ((sum > 0x1p-93f) | eps_hides_underflow);  // with no branches
}

// The sum of the squares of a fragment, for when it may not fit a float.
template <class T, int N, int Count>
__device__ Squares<T> wide_squares(Fragment<T, N, Count> &x) {
  if constexpr (sizeof(Real<T>) == 8) {
    return squares_in<double>(x);
  } else {
    float sum = squares_in<float>(x);
    if (fits_float(sum, 0)) return {sum, 0};
    return {squares_in(x, sum < 1 ? 0x1p84f : 0x1p-84f), sum < 1 ? -84 : 84};
  }
}

// The sum of the squares of a fragment.
template <class T, int N, int Count>
__device__ Squares<T> squares(Fragment<T, N, Count> &x, double eps) {
  compute<T> sum = squares_in<compute<T>>(x);
  return fits_float(sum, eps) ? Squares<T>{sum} : wide_squares(x);
}

// 1 / sqrt(sum / width + eps), or 0 for a row of zeros with no eps.
template <class T>
__device__ double scale_of(double sum, double inverse_width, double eps) {
  double total = fma(sum, inverse_width, eps);
  return total == 0 ? 0 : rsqrt(total);
}

template <class T>
__device__ float scale_of(Scaled sum, float inverse_width, double eps) {
  // rsqrtf is off by up to 2 ulp, which only an f32 result would show. That gets one Newton step.
  auto root = [](float total) {
    float estimate = rsqrtf(total);
    return sizeof(T) == 2 ? estimate
                          : fmaf(0.5f * estimate, fmaf(-total * estimate, estimate, 1), estimate);
  };
  if (__builtin_expect(!sum.shift && at_least_pow2(eps, -93) && !at_least_pow2(eps, 96), 1))
    return root(fmaf(sum.value, inverse_width, Scaled::of(eps, 0).value));
  Scaled total = {sum.value * inverse_width, sum.shift};
  int exponent = int(__double_as_longlong(eps) >> 52) - 1023;
  if (exponent > -1023) total = total + Scaled::of(eps, exponent >> 1);
  return total.value == 0 || isinf(total.value) ? 0 : ldexpf(root(total.value), -total.shift);
}

}  // namespace rows
