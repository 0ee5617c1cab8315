// Every whole file includes this, as under nvcc. No function of CUDA's runtime is ever called.
#pragma once

#ifdef LG_TOOLKIT
// clang-format off
#include <lg_toolkit_begin.h>
#include_next <cuda_runtime.h>
#include <lg_toolkit_end.h>
// clang-format on
#else
// With no toolkit, the host code that uses the runtime is removed. These types keep the functions
// that only pass them on, since those may launch a kernel template.
#define CUDART_VERSION 13000
typedef enum cudaError { cudaSuccess } cudaError_t;
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
typedef struct alignas(128) CUtensorMap_st {
  unsigned long long opaque[16];
} CUtensorMap;
#endif

#define __CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDART_VERSION % 1000 / 10)
