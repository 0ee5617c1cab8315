// The exponential of softmax and SiLU, for results of type T.
#pragma once
#include <lugra/common/numbers.cuh>

namespace lugra {

// The error of the fast exponential is far too small to show in a 16-bit result.
template <class T>
__device__ compute<T> exponential(compute<T> value) {
  if constexpr (sizeof(T) == 2)
    return platform::fast_exp(value);
  else
    return exp(value);
}

}  // namespace lugra
