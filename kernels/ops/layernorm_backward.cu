// gpu.layernorm_backward. With scale = 1 / sqrt(variance + eps), n = (x - mean) * scale and g = dy
// * weight, dx is (g - mean(g) - n * mean(g * n)) * scale. P is a Plan (rows.cuh), and W is the
// weight's type.
#include <lugra/ops/moments.cuh>
#include <lugra/ops/norm_backward.cuh>

using namespace rows;

template <class C>
struct Sums {
  Moments<C> x;
  C g, products;  // the sums of g, and of g * (x - pivot)

  __device__ C products_about(C pivot) const { return fma(g, x.pivot - pivot, products); }

  __device__ Sums operator+(Sums other) const {
    Moments<C> both = x + other.x;
    return {both, g + other.g, products_about(both.pivot) + other.products_about(both.pivot)};
  }

  __device__ friend Sums warp_sum(Sums own, int lanes) {
    if (lanes == 1) return own;
    auto [pivot, count] = own.x.warp_pivot(lanes).at;
    Moments<C> moved = own.x.about(pivot);
    auto [sum, squares, g, products] =
        warp_sums<C>(lanes, moved.sum, moved.squares, own.g, own.products_about(pivot)).at;
    return {{count, pivot, sum, squares}, g, products};
  }
};

template <class T, class C = compute<T>>
struct LayerNormGradient {
  C inverse_width, eps;

  template <class Fragment, class G, class Row, class Done>
  __device__ Sums<C> measure(Fragment &xs, G g, const Row &row, int round, Done done) const {
    Sums<C> own = {};
    own.x = moments<T>(xs, elements_in(row, round), [&](int i, C deviation) {
      own.g += g(i), own.products = fma(g(i), deviation, own.products);
    });
    xs.keep_packed();
    done();
    return own;
  }

  struct Result {
    Standardiser<T> normalised;
    C mean_g, mean_product;
    __device__ C dx(C g, C n) const { return (g - mean_g - n * mean_product) * normalised.scale; }
  };

  __device__ Result finisher(Sums<C> sums) const {
    Standardiser<T> normalised(sums.x, inverse_width, eps);
    C products = fma(-normalised.rest, sums.g, sums.products);
    return {normalised, sums.g * inverse_width, products * inverse_width * normalised.scale};
  }
};

template <class P, int Rank, class W, Gain gain, class T = typename P::T>
__global__ __maxnreg__(P::registers) void layernorm_backward(
    ROWS_WORK, lugra::view<const T, Rank> dy, lugra::view<const T, Rank> x, lugra::early<W> weight,
    lugra::view<T, Rank> out, compute<T> *partial, compute<T> inverse_width, compute<T> eps) {
  differentiate_rows<P, gain, 2>(
      {partial_sums, row_count, iterations, row_step, rounds, prefetch_distance}, dy, x, weight,
      out, partial, 0, LayerNormGradient<T>{inverse_width, eps});
}
