// gpu.map: a formula's value at each position.
#pragma once
#include <lugra/formula.cuh>

namespace lugra {

// A thread takes `Unroll` packs of `Width` elements, a block apart so that a warp's are adjacent.
template <int Block, int Unroll, int Width, class Index, class Walk>
struct mapping {
  Index count;
  Walk walk;

  __device__ auto at(Index first) const {
    return [this, first](int array, int k) { return walk.offset(array, first + k); };
  }

  template <int N, class T, class Formula>
  __device__ void put(T *out, Index first, const Formula &loaded) const {
    pack<T, N> values;
#pragma unroll
    for (int k = 0; k < N; k++) values.at[k] = loaded[k];
    store<packed>(out, at(first), values);
  }

  template <class T, class Formula>
  __device__ void run(T *out, Formula formula) const {
    wait();
    Index packs = (unsigned long long)count / Width;
    Index first = (Index)blockIdx.x * (Block * Unroll) + threadIdx.x;
    if (first < packs) {
      Formula loaded[Unroll];
#pragma unroll
      for (int u = 0; u < Unroll; u++) {
        loaded[u] = formula;
        loaded[u].template load<Width>(at(ahead<Index>(first, u * Block, packs) * Width));
      }
#pragma unroll
      for (int u = 0; u < Unroll; u++)
        if (first + u * Block < packs) put<Width>(out, (first + u * Block) * Width, loaded[u]);
    }

    Index odd = packs * Width + first;
    if (Width > 1 && odd < count) {
      formula.template load<1>(at(odd));
      put<1>(out, odd, formula);
    }
  }
};

}  // namespace lugra
