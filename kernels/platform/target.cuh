// The part of the platform interface that the prelude includes, so that every source has it. It
// must stay cheap to compile. platform.cuh has the rest.
#pragma once

// The GPU's architecture, such as 900, if the compiler is NVIDIA's and so accepts PTX; otherwise 0.
// __CUDA_ARCH__ cannot tell that, because the cpu device defines it too.
#if defined __CUDACC_RTC__ || defined __NVCC__
#define LUGRA_PTX_ARCH __CUDA_ARCH__
#else
#define LUGRA_PTX_ARCH 0
#endif

// Whether the threads of a block run one after another on one core. A kernel is then quickest with
// one thread in each block, which goes through memory in order.
#ifdef __LUGRA_CPU__
#define LUGRA_SERIAL_BLOCKS 1
#else
#define LUGRA_SERIAL_BLOCKS 0
#endif

// CUDA's two calls for programmatic dependent launch, which NVRTC lacks. They are templates so that
// any other definition takes precedence. They do nothing where kernels never overlap.
template <class = void>
__device__ inline void cudaTriggerProgrammaticLaunchCompletion() {
#if LUGRA_PTX_ARCH >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class = void>
__device__ inline void cudaGridDependencySynchronize() {
#if LUGRA_PTX_ARCH >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// CUDA 13 removed these from the runtime, but older programs call them. Host code only has to
// compile, so declarations will do. As above, any other declaration takes precedence.
#if defined __NVCC__ && !defined __CUDACC_RTC__ && __CUDACC_VER_MAJOR__ >= 13
template <class = void>
cudaError_t cudaThreadSynchronize();
template <class = void>
cudaError_t cudaThreadExit();
#endif
