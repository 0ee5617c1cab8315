// gpu.pool2d. Arrays are contiguous, and have the shape {images, height, width, channels}. An NCHW
// array counts as many images of one channel.
//
// A thread computes a patch of neighbouring results, so that windows which overlap share their
// loads. It reduces each row of its input along the width, and then adds that to the results whose
// windows have the row.
#include <lugra/common/formula.cuh>
#include <lugra/common/prefetch.cuh>

using lugra::compute;

// The windows along one axis, of which a thread takes `Count`.
template <int Size, int Stride, int Padding, int Count>
struct Axis {
  static constexpr int size = Size, stride = Stride, padding = Padding, count = Count;
  static constexpr int span = (Count - 1) * Stride + Size;

  // A long span stays a loop, and its Count must then be 1.
  static constexpr bool unrolled = span <= 64;

  // Whether window n has the element at this offset in the span.
  static __device__ bool covers(int n, int offset) {
    return offset >= n * Stride && offset < n * Stride + Size;
  }
};

// Unlike a pack, this may have any length.
template <class T, int Count>
struct Elements {
  T at[Count];
};

// Loads `Count` elements from any position in an array, as the aligned vectors that cover them. A
// vector outside the array is replaced by the nearest one inside, and its elements mean nothing.
template <int Count, class T, class Offset>
__device__ Elements<T, Count> load_shifted(const T *array, Offset size, Offset position) {
  using Vector = lugra::pack<unsigned, 4>;
  constexpr int N = 16 / sizeof(T), words = (Count * sizeof(T) + 3) / 4;
  constexpr int vectors = (Count + 2 * N - 2) / N;
  int skipped = (size_t)array / sizeof(T) % N;
  Offset first = position + skipped, last = (size - 1 + skipped) & -N;
  unsigned loaded[words + 4 > 4 * vectors ? words + 4 : 4 * vectors] = {};
#pragma unroll
  for (int v = 0; v < vectors; v++) {
    Vector vector =
        *(const Vector *)(array - skipped + min(max((first & -N) + v * N, Offset(0)), last));
    memcpy(loaded + 4 * v, &vector, sizeof vector);
  }
  lugra::shift_down<T, words, 4>(loaded, (first & (N - 1)) * sizeof(T));
  Elements<T, Count> values;
  memcpy(values.at, loaded, sizeof values.at);
  return values;
}

// A thread takes `Channels` channels. One load brings those of `Loaded` columns, and one store
// writes those of `Stored` columns. Each of those two divides its array's width. But with
// `Shifted`, rows are misaligned and have one channel, and `Loaded` is the whole span.
template <class T, bool Max, class Y, class X, int Channels, int Loaded, int Stored, bool Shifted,
          class Index>
__global__ __launch_bounds__(128, 6) void pool2d(const T *x, T *out, Index threads, int height,
                                                 int width, int channels, int out_height,
                                                 int out_width, Index count, int share,
                                                 int prefetch_distance) {
  using C = compute<T>;
  constexpr int before = Shifted ? 0 : (X::padding + Loaded - 1) / Loaded * Loaded - X::padding;
  constexpr int loads = (before + X::span + Loaded - 1) / Loaded;
  constexpr int unroll_y = Y::unrolled ? Y::span : 1, unroll_x = X::unrolled ? loads : 4;
  if (Loaded > 1) channels = Channels;

  // Blocks go through the input in order, so each prefetches an equal share of it.
  lugra::prefetch_ahead(blockIdx.x, prefetch_distance, [&](int ahead) {
    constexpr int line = lugra::platform::CACHE_LINE_BYTES / sizeof(T);
    long long first = (blockIdx.x + (long long)ahead) * share;
#pragma unroll 1
    for (int i = threadIdx.x * line; i < share && first + i < count; i += blockDim.x * line)
      lugra::platform::prefetch_l2(x + first + i);
  });

  auto rest = (Index)blockIdx.x * blockDim.x + threadIdx.x;
  bool idle = Index(rest) >= threads;
  auto next = [&](int extent, int step) {
    unsigned steps = (extent + step - 1u) / step;
    int at = rest % steps * step;
    return rest /= steps, at;
  };
  int channel = next(channels, Channels), column = next(out_width, X::count),
      row = next(out_height, Y::count);
  int top = row * Y::stride - Y::padding, left = column * X::stride - X::padding - before;
  Index start = (((Index)rest * height + top) * width + left) * channels + channel;
  out += (((long long)rest * out_height + row) * out_width + column) * channels + channel;
  lugra::wait(lugra::SMALL_GRID);
  if (idle) return;

  // Folds a value into a total. The first of a window replaces it.
  auto fold = [](C &total, C value, bool first) {
    total = first ? value : Max ? lugra::platform::max_or_nan(total, value) : total + value;
  };
  C border = Max ? lugra::lowest<C>() : 0;

  C totals[Y::count][X::count][Channels] = {};
#pragma unroll unroll_y
  for (int y = 0; y < Y::span; y++) {
    C across[X::count][Channels] = {};
#pragma unroll unroll_x
    for (int load = 0; load < loads; load++) {
      Index position = start + ((Index)y * width + load * Loaded) * channels;
      bool row_inside = unsigned(top + y) < unsigned(height);
      auto inside = [&](int at) { return row_inside && unsigned(left + at) < unsigned(width); };
      Elements<T, Loaded * Channels> values;
      if constexpr (Shifted) {
        values = load_shifted<Loaded>(x, count, position);
      } else {
        typename lugra::words_of<T, Loaded * Channels>::type words;
#pragma unroll
        for (T &each : values.at) each = T(border);
        memcpy(&words, &values, sizeof words);
        if (inside(load * Loaded)) words = *(const decltype(words) *)(x + position);
        memcpy(&values, &words, sizeof words);
      }
#pragma unroll
      for (int each = 0; each < X::count * Loaded * Channels; each++) {
        int i = each / X::count, n = each % X::count, at = load * Loaded + i / Channels - before;
        C value = Shifted && X::padding + Y::padding && !inside(at) ? border : C(values.at[i]);
        if (X::covers(n, at)) fold(across[n][i % Channels], value, at == n * X::stride);
      }
    }
#pragma unroll
    for (int each = 0; each < Y::count * X::count * Channels; each++) {
      int m = each / Channels / X::count, n = each / Channels % X::count, c = each % Channels;
      if (Y::covers(m, y)) fold(totals[m][n][c], across[n][c], y == m * Y::stride);
    }
  }

  constexpr C area = C(Y::size) * X::size;
#pragma unroll
  for (int each = 0; each < Y::count * X::count; each += Stored) {
    int m = each / X::count, n = each % X::count;
    lugra::pack<T, Stored * Channels> results;
#pragma unroll
    for (int i = 0; i < Stored * Channels; i++) {
      C total = totals[m][n + i / Channels][i % Channels];
      results.at[i] = T(Max ? total : sizeof(T) == 2 ? total * (1 / area) : total / area);
    }
    auto at = [&](int, int) { return ((Index)m * out_width + n) * channels; };
    if (row + m < out_height && column + n < out_width)
      lugra::store<lugra::packed>(out, at, results);
  }
}
