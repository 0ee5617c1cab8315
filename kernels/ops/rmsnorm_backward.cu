// gpu.rmsnorm_backward. With scale = 1 / sqrt(mean square + eps), n = x * scale and g = dy * gain,
// dx is (g - n * mean(g * n)) * scale. P is a Plan (rows.cuh), and W is the weight's type.
#include <lugra/ops/norm_backward.cuh>
#include <lugra/ops/squares.cuh>

using namespace rows;

template <class T>
struct alignas(8) Sums {
  Squares<T> squares;
  Real<T> mean;  // of dy * weight * x

  __device__ Sums operator+(Sums other) const {
    return {squares + other.squares, mean + other.mean};
  }
  __device__ friend Sums warp_sum(Sums sums, int lanes) {
    return {warp_sum(sums.squares, lanes), warp_sum(sums.mean, lanes)};
  }
};

template <class T, class C = compute<T>>
struct RmsNormGradient {
  Real<T> inverse_width;
  double eps;

  template <int N, int Count, class G, class Row, class Done>
  __device__ Sums<T> measure(Fragment<T, N, Count> &xs, G g, const Row &, int, Done done) const {
    C products = 0;
#pragma unroll
    for (int i = 0; i < Count; i++) products += g(i) * xs[i];
    done();
    return {squares(xs, eps), products * inverse_width};
  }

  struct Result {
    C scale, mean;
    __device__ C normalised(C x) const { return x * scale; }
    __device__ C dx(C g, C n) const { return (g - n * mean) * scale; }
  };

  __device__ Result finisher(Sums<T> sums) const {
    Real<T> exact = scale_of<T>(sums.squares, inverse_width, eps);
    return {C(exact), C(sums.mean * exact)};
  }
};

template <class P, int Rank, class W, Gain gain, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm_backward(
    ROWS_WORK, lugra::view<const T, Rank> dy, lugra::view<const T, Rank> x, lugra::early<W> weight,
    lugra::view<T, Rank> out, compute<T> *partial, Real<T> inverse_width, double eps,
    compute<T> offset) {
  differentiate_rows<P, gain, 1>(
      {partial_sums, row_count, iterations, row_step, rounds, prefetch_distance}, dy, x, weight,
      out, partial, offset, RmsNormGradient<T>{inverse_width, eps});
}
