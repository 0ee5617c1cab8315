// Copies the flag of an unrolled loop, for the kernels of one round to test.
extern "C" __global__ void start_round(const unsigned *flag, unsigned *copy) {
  lugra::wait(lugra::ANY_GRID);
  *copy = *flag;
}
