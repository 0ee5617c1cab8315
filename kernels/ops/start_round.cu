// Copies the flag of an unrolled loop, for the kernels of one round to test. It lets them start
// only after it has waited, as they do.
extern "C" __global__ void start_round(const unsigned *flag, unsigned *copy) {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  *copy = *flag;
}
