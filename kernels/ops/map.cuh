// The kernels of gpu.map, which stores a formula's value at each position. formula.cuh defines
// formulas and walks. Lua fills in the fields of one of the two structs here, and calls its run().
#pragma once
#include <lugra/common/formula.cuh>
#include <lugra/common/prefetch.cuh>

namespace lugra {

// Calls prefetch(block) for the blocks whose inputs this block should prefetch.
template <int Distance, class Prefetch>
__device__ void prefetch_blocks(Prefetch prefetch) {
  prefetch_ahead(blockIdx.x, Distance, [&](int ahead) {
    if (!ahead || blockIdx.x + ahead < gridDim.x) prefetch(blockIdx.x + ahead);
  });
}

// Calls visit(i) for one element in each cache line of `Count` elements. The block's threads divide
// the lines between them.
template <int Block, int Count, class T, class Visit>
__device__ void each_line(const T *, Visit visit) {
  constexpr unsigned per_line = platform::CACHE_LINE_BYTES / sizeof(T);
#pragma unroll
  for (unsigned first = 0; first < Count; first += Block * per_line)
    if (unsigned i = first + threadIdx.x * per_line; i < Count) visit(i);
}

// The usual kernel. A thread takes `Unroll` packs of `Width` elements. They are a block apart, so
// that a warp's accesses are coalesced. With `Peel`, the output is misaligned, and the packs begin
// where it reaches a cache line's boundary (or, for bytes, half a line's).
template <int Block, int Unroll, int Width, bool Peel, int PrefetchDistance, class Index,
          class Walk>
struct mapping {
  Index count;
  Walk walk;

  __device__ auto at(Index first) const {
    return [this, first](int array, int k) { return walk.offset(array, first + k); };
  }

  template <int N, class T, class Formula>
  __device__ void evaluate(T *out, Index first, const Formula &loaded) const {
    pack<T, N> values;
#pragma unroll
    for (int k = 0; k < N; k++) values.at[k] = loaded[k];
    store<packed>(out, at(first), values);
    loaded.template store<N>(at(first));
  }

  template <class T, class Formula>
  __device__ void run(T *out, Formula formula) const {
    prefetch_blocks<PrefetchDistance>([&](Index block) {
      formula.each_large([&](auto *data, int array, access how) {
        if (how != packed && how != shifted) return;
        each_line<Block, Block * Unroll * Width>(data, [&](unsigned i) {
          if (Index position = block * (Block * Unroll * Width) + i; position < count)
            platform::prefetch_l2(data + walk.offset(array, position));
        });
      });
    });
    wait();
    Index head =
        Peel ? min(count, Index(-(size_t)out / sizeof(T) % (Width < 8 ? 8 * Width : 64))) : 0;
    Index packs = (unsigned long long)(count - head) / Width;
    Index first = (Index)blockIdx.x * (Block * Unroll) + threadIdx.x;
    if (first < packs) {
      Formula loaded[Unroll];
#pragma unroll
      for (int u = 0; u < Unroll; u++) {
        loaded[u] = formula;
        loaded[u].template load<Width>(
            at(head + position_or_first<Index>(first, u * Block, packs) * Width));
      }
#pragma unroll
      for (int u = 0; u < Unroll; u++)
        if (first + u * Block < packs)
          evaluate<Width>(out, head + (first + u * Block) * Width, loaded[u]);
    }

    // The elements before the first whole pack and after the last.
    Index edge = packs * Width + first;
    if (Width > 1 && edge < count) {
      if (Peel && first < head) edge = first;
      formula.template load<1>(at(edge));
      evaluate<1>(out, edge, formula);
    }
  }
};

// The kernel for inputs that are transposed relative to the output. A block takes a tile of Rows by
// Columns cells, and transposes such inputs through shared memory, so that every load and store is
// coalesced. Their elements have at most `Size` bytes.
template <int Block, int Rows, int Columns, int Size, int PrefetchDistance, class Index,
          class AxisWalk, class BatchWalk>
struct tiling {
  enum { Width = Rows * Columns / Block };

  Index columns, rows;
  AxisWalk along, down;
  BatchWalk batch;

  // All inputs use this shared memory, one after another. An extra column avoids bank conflicts.
  template <class T>
  static __device__ T &shared_cell(unsigned row, unsigned column) {
    return *(T *)(cells() + row * (Columns + 1) + column);
  }
  static __device__ auto *cells() {
    __shared__ pack<unsigned, Size / 4> all[Rows * (Columns + 1)];
    return all;
  }

  // Where a thread's k-th cell is, if the tile is read in rows or columns of `Length` cells.
  template <int Length>
  static __device__ unsigned line_of(int k) {
    return threadIdx.x % Block / Length + k * Block / Length;
  }
  template <int Length>
  static __device__ unsigned place_in_line(int k) {
    return threadIdx.x % Block % Length + k * Block % Length;
  }

  struct tile {
    const tiling &all;
    Index left, top, layer;

    // A cell outside the array repeats the last one inside, and is never stored.
    __device__ Index offset(int array, unsigned row, unsigned column) const {
      return all.batch.offset(array, layer) + all.down.offset(array, min(top + row, all.rows - 1)) +
             all.along.offset(array, min(left + column, all.columns - 1));
    }

    __device__ Index operator()(int array, int k) const {
      return offset(array, line_of<Columns>(k), place_in_line<Columns>(k));
    }

    __device__ bool in_bounds(int k) const {
      return top + line_of<Columns>(k) < all.rows && left + place_in_line<Columns>(k) < all.columns;
    }

    template <class T>
    __device__ void load_transposed(const T *data, int array, pack<T, Width> &values) const {
      T loaded[Width];
#pragma unroll
      for (int k = 0; k < Width; k++)
        loaded[k] = data[offset(array, place_in_line<Rows>(k), line_of<Rows>(k))];
      __syncthreads();  // other threads may still be reading the previous input
#pragma unroll
      for (int k = 0; k < Width; k++)
        shared_cell<T>(place_in_line<Rows>(k), line_of<Rows>(k)) = loaded[k];
      __syncthreads();
#pragma unroll
      for (int k = 0; k < Width; k++)
        values.at[k] = shared_cell<T>(line_of<Columns>(k), place_in_line<Columns>(k));
    }
  };

  __device__ tile tile_of(unsigned block) const {
    unsigned tiles_across = (columns + Columns - 1) / Columns,
             tiles_down = (rows + Rows - 1) / Rows;
    unsigned tile_row = block / tiles_across;
    return {*this, Index(block % tiles_across) * Columns, Index(tile_row % tiles_down) * Rows,
            tile_row / tiles_down};
  }

  template <class T, class Formula>
  __device__ void run(T *out, Formula formula) const {
    prefetch_blocks<PrefetchDistance>([&](unsigned block) {
      formula.each_large([&](auto *data, int array, access how) {
        each_line<Block, Rows * Columns>(data, [&](unsigned i) {
          platform::prefetch_l2(
              data + (how == transposed ? tile_of(block).offset(array, i % Rows, i / Rows)
                                        : tile_of(block).offset(array, i / Columns, i % Columns)));
        });
      });
    });
    tile at = tile_of(blockIdx.x);
    wait();
    formula.template load<Width>(at);
    if (at.in_bounds(Width - 1)) {  // then all the others are too, and need no branch
#pragma unroll
      for (int k = 0; k < Width; k++) out[at(0, k)] = formula[k];
    } else {
#pragma unroll
      for (int k = 0; k < Width; k++)
        if (at.in_bounds(k)) out[at(0, k)] = formula[k];
    }
    formula.template store<Width>(at);
  }
};

}  // namespace lugra
