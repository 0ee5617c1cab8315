// What lg_cuda.h ends with in a whole file. compiler/unit.h says how such a file is compiled.
#pragma once

// A stub stands for code that was removed. No kernel that can reach one is given an entry.
template <int>
__attribute__((noinline)) void lg_stub() {
  lg_fail("called a function that the cpu device did not compile");
}

#ifdef LG_REFLECTION_PASS
#define LG_DEVICE_VARIABLE __attribute__((__aligned__(LG_VARIABLE_MARK)))
#else
#define LG_DEVICE_VARIABLE
#endif

#ifdef __clang__
#define LG_CONSTINIT __attribute__((__require_constant_initialization__))
#else
#define LG_CONSTINIT __constinit
#endif

// The toolkit's headers use these.
LG_VECTOR4(long4_16a, long, 16)
LG_VECTOR4(long4_32a, long, 32)
LG_VECTOR4(ulong4_16a, unsigned long, 16)
LG_VECTOR4(ulong4_32a, unsigned long, 32)
LG_VECTOR4(longlong4_16a, long long, 16)
LG_VECTOR4(longlong4_32a, long long, 32)
LG_VECTOR4(ulonglong4_16a, unsigned long long, 16)
LG_VECTOR4(ulonglong4_32a, unsigned long long, 32)

// The preprocessor leaves CUDA's keywords as they are. compiler/declarations.c looks for them, and
// each later pass gives them its own meaning.
#ifdef LG_PREPROCESSING
#define __global__ __global__
#define __device__ __device__
#define __constant__ __constant__
#define __managed__ __managed__
#define __shared__ __shared__
#define __forceinline__ __forceinline__
#define __noinline__ __noinline__
#define __launch_bounds__ __launch_bounds__
#endif
