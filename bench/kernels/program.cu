// A program as people write them, with standard headers, a template and a main.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <vector>

template <class T>
__global__ void sum(const T *x, T *total, int n) {
  T partial = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    partial += x[i];
  for (int lanes = 16; lanes; lanes /= 2) partial += __shfl_down_sync(~0u, partial, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(total, partial);
}

int main() {
  std::vector<int> host(1000);
  std::iota(host.begin(), host.end(), 1);
  int *x, *total;
  cudaMallocManaged(&x, host.size() * sizeof(int));
  cudaMallocManaged(&total, sizeof(int));
  std::copy(host.begin(), host.end(), x);
  *total = 0;
  sum<<<4, 128>>>(x, total, (int)host.size());
  cudaDeviceSynchronize();
  std::cout << *total << '\n';
}
