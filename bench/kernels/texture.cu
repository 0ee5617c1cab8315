// saxpy.cu's kernel, with a texture in the place of `x`.
extern "C" __global__ void saxpy(float a, cudaTextureObject_t x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * tex1Dfetch<float>(x, i);
}
