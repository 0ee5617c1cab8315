// The usual kernel of gpu.map, which stores a formula's value at each position. formula.cuh
// defines formulas and walks. Lua fills in the fields of the struct here, and calls its run().
#pragma once
#include <lugra/common/formula.cuh>
#include <lugra/common/prefetch.cuh>

namespace lugra {

// Calls prefetch(block) for the blocks whose inputs this block should prefetch.
template <int Distance, class Prefetch>
__device__ void prefetch_blocks(unsigned own, unsigned blocks, Prefetch prefetch) {
  prefetch_ahead(own, Distance, [&](int ahead) {
    if (!ahead || own + ahead < blocks) prefetch(own + ahead);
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

// A thread takes `Unroll` packs of `Width` elements. They are a block apart, so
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
  static __device__ pack<T, N> evaluate(const Formula &loaded) {
    pack<T, N> values;
#pragma unroll
    for (int k = 0; k < N; k++) values.at[k] = loaded[k];
    return values;
  }

  template <int N, class T, class Formula>
  __device__ void finish(T *out, Index first, const Formula &loaded,
                         const pack<T, N> &values) const {
    store<packed>(out, at(first), values);
    loaded.template store<N>(at(first));
  }

  template <class T, class Formula>
  __device__ void run(T *out, Formula formula, unsigned own = blockIdx.x,
                      unsigned blocks = gridDim.x) const {
    // NVRTC would load the indices of a gather with ld.global.nc, unless something else takes their
    // address. Such a load could pass the wait, so the kernel would not be allowed to start early.
    constexpr bool gathers = !__is_trivially_copyable(Formula);
    if (gathers && own == 0)
      formula.each_large([](auto *data, int, access) { platform::prefetch_l2(data); });
    prefetch_blocks<PrefetchDistance>(own, blocks, [&](Index block) {
      formula.each_large([&](auto *data, int array, access how) {
        if (how != packed && how != shifted) return;
        each_line<Block, Block * Unroll * Width>(data, [&](unsigned i) {
          if (Index position = block * (Block * Unroll * Width) + i; position < count)
            platform::prefetch_l2(data + walk.offset(array, position));
        });
      });
    });
    // Threads with many values need many registers. Then only a part of the next kernel fits beside
    // this one, and after a trigger the rest would be spread unevenly.
    wait(PrefetchDistance > 0 && Unroll * Width <= 16 ? ANY_GRID : SMALL_GRID);
    Index head =
        Peel ? min(count, Index(-(size_t)out / sizeof(T) % (Width < 8 ? 8 * Width : 64))) : 0;
    Index packs = (unsigned long long)(count - head) / Width;
    Index first = (Index)own * (Block * Unroll) + threadIdx.x;
    if (first < packs) {
      Formula loaded[Unroll];
#pragma unroll
      for (int u = 0; u < Unroll; u++) {
        loaded[u] = formula;
        loaded[u].template load<Width>(
            at(head + position_or_first<Index>(first, u * Block, packs) * Width));
      }
      // A formula that reads whole arrays, and so has a destructor, loads as it is evaluated. Those
      // loads overlap only if no store or branch comes between them.
      pack<T, Width> values[Unroll];
#pragma unroll
      for (int u = 0; gathers && u < Unroll; u++) values[u] = evaluate<Width, T>(loaded[u]);
#pragma unroll
      for (int u = 0; u < Unroll; u++)
        if (first + u * Block < packs)
          finish(out, head + (first + u * Block) * Width, loaded[u],
                 gathers ? values[u] : evaluate<Width, T>(loaded[u]));
    }

    // The elements before the first whole pack and after the last.
    Index edge = packs * Width + first;
    if (Width > 1 && edge < count) {
      if (Peel && first < head) edge = first;
      formula.template load<1>(at(edge));
      finish(out, edge, formula, evaluate<1, T>(formula));
    }
  }
};

}  // namespace lugra
