// Fills each word with random bits where `mask` is set, and with the bits of `fixed` elsewhere.
// The hash is SplitMix64's.
__global__ void random_bits(long long *words, long long n, long long seed, long long mask,
                            long long fixed) {
  long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  unsigned long long bits = ((seed << 40) + i) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  if (i < n) words[i] = ((bits ^ bits >> 31) & mask) | fixed;
}

// Copies `Each` vectors in each thread. It calls lugra::wait() as lugra's operations do, so that
// in a graph it gets the same programmatic dependent launch as the operation it is compared with.
template <int Each>
__global__ void copy(const float4 *from, float4 *to, long long n) {
  lugra::wait(lugra::ANY_GRID);
  long long first = blockIdx.x * (long long)blockDim.x * Each + threadIdx.x;
  float4 loaded[Each];
#pragma unroll
  for (int k = 0; k < Each; k++)
    if (first + k * blockDim.x < n) loaded[k] = from[first + k * blockDim.x];
#pragma unroll
  for (int k = 0; k < Each; k++)
    if (first + k * blockDim.x < n) to[first + k * blockDim.x] = loaded[k];
}
