// Copies and fills of strided views.
#include <lugra/ops/copy.h>

#include <lugra/common/unit.cuh>

// Adds the offsets of position `i` among the axes from `First` on.
template <int First, class Index>
__device__ void locate(const lg_walk &walk, Index i, long long &to, long long &from) {
#pragma unroll 1
  for (int axis = First; axis < walk.rank; axis++) {
    Index rest = axis + 1 < walk.rank ? i / (Index)walk.shape[axis] : 0;
    long long at = i - rest * (Index)walk.shape[axis];
    to += at * walk.to_strides[axis];
    from += at * walk.from_strides[axis];
    i = rest;
  }
}

#if LUGRA_SERIAL_BLOCKS
// A block has a single thread, which divides only once for each run of units along axis 0.
template <int Size>
__global__ void copy(const __grid_constant__ lg_walk walk) {
  lugra::wait();
  constexpr long long each = LG_WALK_BLOCK * LG_WALK_UNITS;
  long long end = min(walk.count, (blockIdx.x + 1) * each);
  long long to_step = walk.to_strides[0], from_step = walk.from ? walk.from_strides[0] : 0;
  Unit<Size> pattern;
  memcpy(&pattern, walk.pattern, Size);
  for (long long i = blockIdx.x * each, run; i < end; i += run) {
    long long to = 0, from = 0;
    locate<0>(walk, i, to, from);
    run = min(end - i, walk.shape[0] - i % walk.shape[0]);
    Unit<Size> *target = (Unit<Size> *)walk.to + to;
    const Unit<Size> *source = walk.from ? (const Unit<Size> *)walk.from + from : &pattern;
    for (long long k = 0; k < run; k++) target[k * to_step] = source[k * from_step];
  }
}
#else
template <int Size>
__global__ void copy(const __grid_constant__ lg_walk walk) {
  lugra::wait();
  long long first = (long long)blockIdx.x * (LG_WALK_BLOCK * LG_WALK_UNITS) + threadIdx.x;
  long long to[LG_WALK_UNITS] = {};
  unsigned long long pattern[] = {walk.pattern[0], walk.pattern[1]};
  Unit<Size> units[LG_WALK_UNITS];
#pragma unroll
  for (int k = 0; k < LG_WALK_UNITS; k++) {
    long long i = first + k * LG_WALK_BLOCK, from = 0;
    if (i >= walk.count) break;
    if (walk.rank == 1)
      to[k] = i * walk.to_strides[0], from = i * walk.from_strides[0];
    else if (walk.count >> 32)  // 32-bit division is several times faster
      locate<0>(walk, (unsigned long long)i, to[k], from);
    else
      locate<0>(walk, (unsigned)i, to[k], from);
    if (walk.from)
      units[k] = ((const Unit<Size> *)walk.from)[from];
    else
      memcpy(&units[k], pattern, Size);
  }
#pragma unroll
  for (int k = 0; k < LG_WALK_UNITS; k++)
    if (first + k * LG_WALK_BLOCK < walk.count) ((Unit<Size> *)walk.to)[to[k]] = units[k];
}
#endif

// A transposing copy, for a target that is contiguous along axis 0 and a source that is contiguous
// along axis 1. A tile goes through shared memory, so that both loads and stores are coalesced.
template <int Size, int tile>
__global__ void transpose(const __grid_constant__ lg_walk walk) {
  constexpr int step = LG_WALK_BLOCK / tile;
  __shared__ Unit<Size> shared_tile[tile][tile + 1];
  lugra::wait();
  unsigned across = (walk.shape[0] + tile - 1) / tile, down = (walk.shape[1] + tile - 1) / tile;
  long long x = blockIdx.x % across * (long long)tile;
  long long y = blockIdx.x / across % down * (long long)tile;
  long long to = x * walk.to_strides[0] + y * walk.to_strides[1];
  long long from = x * walk.from_strides[0] + y * walk.from_strides[1];
  locate<2>(walk, blockIdx.x / across / down, to, from);

  // Past an edge, a thread loads the last element again. A branch would keep its loads from
  // overlapping.
  int lane = threadIdx.x % tile, line = threadIdx.x / tile;
  int width = min(walk.shape[0] - x, (long long)tile),
      height = min(walk.shape[1] - y, (long long)tile);
  const Unit<Size> *source =
      (const Unit<Size> *)walk.from + from + min(lane, height - 1) * walk.from_strides[1];
  Unit<Size> *target = (Unit<Size> *)walk.to + to + lane * walk.to_strides[0];
  Unit<Size> units[tile / step];
#pragma unroll
  for (int k = 0; k < tile / step; k++)
    units[k] = source[min(line + k * step, width - 1) * walk.from_strides[0]];
#pragma unroll
  for (int k = 0; k < tile / step; k++) shared_tile[line + k * step][lane] = units[k];
  __syncthreads();
  if (lane >= width) return;
#pragma unroll
  for (int k = 0, i = line; k < tile / step; k++, i += step)
    if (i < height) target[i * walk.to_strides[1]] = shared_tile[lane][i];
}
