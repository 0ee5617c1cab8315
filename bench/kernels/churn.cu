// Arithmetic that takes as long as it is told to, whatever the memory's speed.
__global__ void churn(float *x, int n, int rounds) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float value = x[i];
  for (int round = 0; round < rounds; round++) value = value * 0.999f + 0.001f;
  x[i] = value;
}
