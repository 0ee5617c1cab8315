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
