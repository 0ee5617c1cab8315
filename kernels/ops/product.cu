// Matrix products. The cpu device uses this kernel for all of them. A GPU uses it for what cuBLASLt
// cannot do: any layout for which that has no algorithm, and the biases and activations that it
// lacks, which run as a product with k = 0.
#include <lugra/ops/product.h>

#include <lugra/ops/exponential.cuh>

using lugra::bf16, lugra::f16;

template <class T>
__device__ T &at(const lg_factor &factor, long long batch, long long row, long long column) {
  return ((T *)factor.data)[batch * factor.batch + row * factor.row + column * factor.column];
}

// Applies a lugra_activation, for a result of the type Out.
template <class Out, class Sum>
__device__ Sum activate(int activation, Sum x) {
  enum { RELU = 1, GELU, GELU_ERF, SILU };
  if (activation == RELU) return x < 0 ? 0 : x;
  if (activation == GELU)
    return x * ((1 + tanh(Sum(0.7978845608028654) * (x + Sum(0.044715) * x * x * x))) / 2);
  if (activation == GELU_ERF) return x / 2 * (1 + erf(x * Sum(0.7071067811865476)));
  if (activation != SILU) return x;
  Sum divisor = 1 + lugra::exponential<Out>(-x);
  if constexpr (sizeof(Out) == 2) return __fdividef(x, divisor);
  return x / divisor;
}

// Applies alpha, beta, the bias and a lugra_activation to a sum, and stores the result.
template <class Out, class Sum>
__device__ void finish(const lg_product_job &job, int activation, long long column, Sum sum,
                       Out &out) {
  Sum alpha, beta;
  memcpy(&alpha, &job.scalars[0], sizeof alpha);
  memcpy(&beta, &job.scalars[1], sizeof beta);
  sum *= alpha;
  if (beta) sum += beta * out;
  if (job.bias) sum += ((const Out *)job.bias)[column];
  if constexpr (Sum(0.5) == 0)
    out = activation && (int)sum < 0 ? 0 : sum;
  else
    out = Out(activate<Out>(activation, sum));
}

template <class Out, class Sum>
__device__ void epilogue(const lg_product_job &job, long long batch, long long row,
                         long long column, Sum sum) {
  finish(job, job.activation, column, sum, at<Out>(job.out, batch, row, column));
}

#if LUGRA_SERIAL_BLOCKS

constexpr int TILE = LG_PRODUCT_TILE, DEPTH = 128, ROWS = 4;

// Copies part of a matrix, reading along its dense axis.
template <class T, class Sum, int Columns>
__device__ void copy_tile(Sum (*to)[Columns], const lg_factor &factor, long long batch,
                          long long row, long long column, int rows, int columns) {
  const T *from = &at<T>(factor, batch, row, column);
  if (factor.column == 1) {
    for (int i = 0; i < rows; i++)
      for (int j = 0; j < columns; j++) to[i][j] = from[i * factor.row + j];
  } else {
    for (int j = 0; j < columns; j++)
      for (int i = 0; i < rows; i++) to[i][j] = from[j * factor.column + i];
  }
}

template <class T, class Out, class Sum>
__global__ void product(const lg_product_job job) {
  typedef Sum Vector __attribute__((vector_size(32)));
  constexpr int lanes = sizeof(Vector) / sizeof(Sum), vectors = TILE / lanes;
  long long across = (job.n + TILE - 1) / TILE, down = (job.m + TILE - 1) / TILE;
  long long batch = blockIdx.x / across / down;
  long long row = blockIdx.x / across % down * TILE, column = blockIdx.x % across * TILE;
  int rows = min(job.m - row, (long long)TILE), columns = min(job.n - column, (long long)TILE);
  int used = (rows + ROWS - 1) / ROWS * ROWS, deepest = min(job.k, (long long)DEPTH);

  Sum a[TILE][DEPTH];
  alignas(Vector) Sum b[DEPTH][TILE];
  Vector sums[TILE][vectors];
  memset(sums, 0, used * sizeof *sums);
  memset(a + rows, 0, (used - rows) * sizeof *a);
  if (columns < TILE) memset(b, 0, deepest * sizeof *b);
  for (long long first = 0; first < job.k; first += DEPTH) {
    int depth = min(job.k - first, (long long)DEPTH);
    copy_tile<T>(a, job.a, batch, row, first, rows, depth);
    copy_tile<T>(b, job.b, batch, first, column, depth, columns);
    // Each step keeps ROWS by 2 vectors of sums in registers.
    for (int i = 0; i < rows; i += ROWS)
      for (int j = 0; j * lanes < columns; j += 2) {
        Vector part[ROWS][2] = {};
        const Sum *left = a[i];
        const Vector *right = (const Vector *)b + j;
        for (int p = 0; p < depth; p++, left++) {
          Vector pair[2] = {right[0], right[1]};
          right += vectors;
          for (int r = 0; r < ROWS; r++)
            for (int c = 0; c < 2; c++) part[r][c] += left[r * DEPTH] * pair[c];
        }
        for (int r = 0; r < ROWS; r++)
          for (int c = 0; c < 2; c++) sums[i + r][j + c] += part[r][c];
      }
  }
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < columns; j++)
      epilogue<Out, Sum>(job, batch, row + i, column + j, sums[i][j / lanes][j % lanes]);
}

#else

template <class T, class Out, class Sum>
__global__ void product(const __grid_constant__ lg_product_job job) {
  lugra::wait();
  long long i = (long long)blockIdx.x * LG_PRODUCT_BLOCK + threadIdx.x;
  long long batch = i / job.n / job.m, row = i / job.n % job.m, column = i % job.n;
  if (batch >= job.batches) return;
  Sum sum = 0;
  for (long long p = 0; p < job.k; p++)
    sum += (Sum)at<T>(job.a, batch, row, p) * (Sum)at<T>(job.b, batch, p, column);
  epilogue<Out>(job, batch, row, column, sum);
}

// A product with k = 0 and a dense result, whose rows are whole vectors.
template <class Out, class Sum, int Activation>
__global__ void dense_epilogue(const __grid_constant__ lg_product_job job) {
  constexpr int N = LG_EPILOGUE_BYTES / sizeof(Out);
  lugra::wait();
  long long first = ((long long)blockIdx.x * LG_PRODUCT_BLOCK + threadIdx.x) * N;
  if (first >= job.batches * job.m * job.n) return;
  auto *vector = (lugra::pack<unsigned, LG_EPILOGUE_BYTES / 4> *)((Out *)job.out.data + first);
  auto words = *vector;
  Out values[N];
  memcpy(values, &words, sizeof words);
  long long column = job.bias ? first % job.n : 0;
#pragma unroll
  for (int i = 0; i < N; i++) finish(job, Activation, column + i, Sum(0), values[i]);
  memcpy(&words, values, sizeof words);
  *vector = words;
}

#endif
