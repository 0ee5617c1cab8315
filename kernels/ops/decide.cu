// Sets the value of a graph's conditional node from a flag in device memory.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

extern "C" __global__ void decide(unsigned long long handle, const void *flag, int flag_size,
                                  int is_switch) {
  lugra::wait();
  unsigned value = flag_size == 1 ? *(const unsigned char *)flag : *(const unsigned *)flag;
  // lugra numbers a switch's branches from 1 and CUDA from 0. A value that is too large runs none.
  cudaGraphSetConditional(handle, is_switch ? value - 1 : value != 0);
}
