// Puts the rows of several contiguous matrices, the pieces, side by side in one matrix.
#include <lugra/common/unit.cuh>

// The first column of each piece, and then the width of the result. Columns count in units.
template <class Index, int Pieces>
struct Columns {
  Index starts[Pieces + 1];
};

// Finds a unit of the result by bisecting the pieces from `Low` up to `High`. The bounds are
// constants, so that the pointers stay among the kernel's parameters.
template <int Size, int Low, int High, class Index>
__device__ const Unit<Size> *source(const void *const *pieces, const Index *starts, Index row,
                                    Index column) {
  constexpr int middle = (Low + High) / 2;
  if constexpr (middle == Low)
    return (const Unit<Size> *)pieces[Low] +
           (row * (starts[High] - starts[Low]) + column - starts[Low]);
  else if (column < starts[middle])
    return source<Size, Low, middle>(pieces, starts, row, column);
  else
    return source<Size, middle, High>(pieces, starts, row, column);
}

// Threads follow the order of the result, so its stores are coalesced however narrow the pieces
// are.
template <int Size, int Units, class Index, class... Piece>
__global__ void concat(void *out, Index count, Columns<Index, sizeof...(Piece)> columns,
                       const Piece *...each) {
  lugra::wait();
  constexpr int last = sizeof...(Piece);
  const void *pieces[] = {each...};
  Index first = (Index)blockIdx.x * blockDim.x * Units + threadIdx.x, width = columns.starts[last];
  Unit<Size> units[Units];
#pragma unroll
  for (int k = 0; k < Units; k++) {
    Index i = min(first + k * blockDim.x, count - 1);
    units[k] = *source<Size, 0, last>(pieces, columns.starts, i / width, i % width);
  }
#pragma unroll
  for (int k = 0; k < Units; k++)
    if (first + k * blockDim.x < count) ((Unit<Size> *)out)[first + k * blockDim.x] = units[k];
}
