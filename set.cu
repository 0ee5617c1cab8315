#include <stdint.h>
template <class T>
__global__ void set(T *x) {
  *x = 1;
}