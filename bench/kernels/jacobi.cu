// One Jacobi sweep of n × n cells, as a user would write it. With WAITS, it has been edited for
// programmatic dependent launch.
extern "C" __global__ void sweep(float *next, const float *u, int n) {
#ifdef WAITS
  lugra::wait();
#endif
  int cell = blockIdx.x * blockDim.x + threadIdx.x, i = cell / n, j = cell % n;
  if (i > 0 && i < n - 1 && j > 0 && j < n - 1)
    next[cell] = 0.25f * (u[cell - 1] + u[cell + 1] + u[cell - n] + u[cell + n]) + 1e-3f;
}

// Ends a round of g:loop.
extern "C" __global__ void count(int *left) { --*left; }

// Ends a round of a hand-wired WHILE node.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
extern "C" __global__ void count_and_decide(int *left, unsigned long long handle) {
  cudaGraphSetConditional(handle, --*left > 0);
}

// Keeps a multiprocessor busy with arithmetic.
extern "C" __global__ void churn(float *x, int steps) {
  float *own = x + blockIdx.x * blockDim.x + threadIdx.x;
  float a = *own, b = a + 1, c = a + 2, d = a + 3;
  for (int i = 0; i < steps; i++) a = a / 2 + 1, b = b / 2 + 1, c = c / 2 + 1, d = d / 2 + 1;
  *own = a + b + c + d;
}
