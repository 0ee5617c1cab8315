// lugra includes this ahead of every source, on every device. It must stay cheap to compile.
#pragma once
#include <lugra/platform/target.cuh>

// Under nvcc, every source has these from the C library.
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

namespace lugra {

// Any view of an array, with its shape and strides in elements. Indices start at 0.
template <class T, int Rank>
struct view {
  T *data;
  long long shape[Rank], strides[Rank];

  template <class... Index>
  __device__ T &operator()(Index... index) const {
    static_assert(sizeof...(index) == Rank, "a view takes one index for each axis");
    long long offset = 0;
    int axis = 0;
    ((offset += (long long)index * strides[axis++]), ...);
    return data[offset];
  }

  // The element at position `i` in row-major order.
  __device__ T &operator[](long long i) const {
    long long offset = 0;
    for (int axis = Rank - 1; axis > 0; axis--) {
      offset += i % shape[axis] * strides[axis];
      i /= shape[axis];
    }
    return data[offset + i * strides[0]];
  }

  __device__ long long size() const {
    long long count = 1;
    for (int axis = 0; axis < Rank; axis++) count *= shape[axis];
    return count;
  }
};

// A `const T *` parameter that the kernel may read before it calls wait(), such as a weight.
template <class T>
struct early {
  const T *data;
  __device__ operator const T *() const { return data; }
};

// In which grids wait() triggers the next kernel, which lets that start while this one runs. Both a
// trigger and a test of the grid's size take time in each block, so short blocks do best with none.
enum trigger { NO_GRID, SMALL_GRID, ANY_GRID };

// Waits for the work before this kernel. In a graph on sm_90 and later, a kernel that calls this
// before it touches global memory or returns may start while that work is still running.
__device__ inline void wait(trigger in = NO_GRID) {
  cudaGridDependencySynchronize<>();
  if (in == ANY_GRID || (in == SMALL_GRID && gridDim.x * gridDim.y * gridDim.z <= 256))
    cudaTriggerProgrammaticLaunchCompletion<>();
}

}  // namespace lugra
