// Polls an integer of 4 or 8 bytes until it reaches a value. It takes the fields of an
// lg_wait_value_op.
extern "C" __global__ void wait_value(const volatile void *flag, unsigned long long value,
                                      unsigned long long size, int equal) {
  for (;; __nanosleep(200)) {
    long long ahead = size == 4 ? (int)(*(const volatile unsigned *)flag - (unsigned)value)
                                : (long long)(*(const volatile unsigned long long *)flag - value);
    if (equal ? ahead == 0 : ahead >= 0) return;
  }
}
