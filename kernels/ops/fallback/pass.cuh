// What the fallback kernels share.
#pragma once
#include <lugra/ops/fallback/pass.h>

#include <lugra/common/convert.cuh>

using namespace lugra;

__device__ inline long long thread_number() {
  return (long long)blockIdx.x * LG_PASS_BLOCK + threadIdx.x;
}

// Calls a generic function with a value of the C++ type for `dtype`.
template <class Function>
__device__ void with_type(long long dtype, Function function) {
#define LG_CALL_WITH(name, type) \
  if (dtype == LG_TYPE_##name) { \
    using T = type;              \
    function(T());               \
  }
  LG_REAL_TYPES(LG_CALL_WITH)
}
