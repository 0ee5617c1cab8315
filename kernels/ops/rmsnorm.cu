// gpu.rmsnorm, which multiplies each element by 1 / sqrt(mean square + eps) and by its gain
// (norm.cuh). P is a Plan (rows.cuh), and W is the weight's type.
#include <lugra/ops/norm_forward.cuh>
#include <lugra/ops/squares.cuh>

using namespace rows;

// An operation of fused_rows.cuh. In a fused kernel, the residual and the gain are among the maps.
template <class T, class Inverse = double>
struct RmsNorm {
  Inverse inverse_width;
  double eps;

  static __device__ float padding() { return 0; }

  template <class Fragment, class Row>
  __device__ Squares<T> measure(Fragment &x, const Row &, int) const {
    return squares(x, eps);
  }

  __device__ auto finisher(Squares<T> sum) const {
    compute<T> scale = scale_of<T>(sum, Real<T>(inverse_width), eps);
    return [=](compute<T> x) { return x * scale; };
  }
};

template <class P, int Rank, class W, Gain gain, bool has_residual, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm(ROWS_WORK, lugra::view<const T, Rank> x,
                                                  lugra::early<W> weight, lugra::view<T, Rank> out,
                                                  Residual<T, Rank, has_residual> residual,
                                                  Real<T> inverse_width, double eps,
                                                  compute<T> offset) {
  normalise_rows<P, has_residual>(
      {partial_sums, row_count, iterations, row_step, rounds, prefetch_distance}, x, out, residual,
      RmsNorm<T, Real<T>>{inverse_width, eps},
      [&](const Row<P> &row, int round, int k) { return weights<gain>(row, weight, round, k); },
      [&](Packed<W, P::N> factors) {
        return
            [=](compute<T> y, int i) { return y * gain_of<gain, compute<T>>(factors[i], offset); };
      });
}

// One pass sums both the head and the tail of a pack, unless a sum does not fit a float.
template <class T, int N>
__device__ HeadAndTail<Squares<T>> head_and_tail_squares(const Packed<T, N> &x, int split,
                                                         double eps) {
  compute<T> head = 0, tail = 0;
#pragma unroll
  for (int i = 0; i < N; i++) {
    compute<T> square = x[i] * x[i];
    if (!i || i < split)
      head += square;
    else
      tail += square;
  }
  if (fits_float(head, eps) && fits_float(tail, eps)) return {{head}, {tail}};
  return measure_head_and_tail(x, split, 0, [](auto &part) { return wide_squares(part); });
}

// The same for short rows; see tile.cuh.
template <class P, int Rank, class W, Gain gain, bool has_residual, class T = typename P::T>
__global__ __maxnreg__(P::registers) void rmsnorm_tiled(ROWS_WORK, lugra::view<const T, Rank> x,
                                                        lugra::early<W> weight,
                                                        lugra::view<T, Rank> out,
                                                        Residual<T, Rank, has_residual> residual,
                                                        Real<T> inverse_width, double eps,
                                                        compute<T> offset) {
  using C = compute<T>;
  normalise_tile<P, has_residual>(
      {partial_sums, row_count, iterations, row_step, rounds, prefetch_distance}, x, out, residual,
      [=](const auto &pack, int split) { return head_and_tail_squares(pack, split, eps); },
      [=](Squares<T> sum) -> C { return scale_of<T>(sum, inverse_width, eps); },
      [&](int column) {
        return gain_of<gain, C>(gain == Ones ? 1 : compute<W>(weight[column]), offset);
      },
      [](C x, C scale, C factor) { return x * scale * factor; });
}
