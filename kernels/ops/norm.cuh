// The weights of RMSNorm, of layer norm and of their backward passes.
#pragma once
#include <lugra/common/inputs.cuh>

namespace rows {

// What the normalised row is multiplied by: offset + 1, the weight, or offset + the weight.
enum Gain { Ones, Weight, Offset };

template <Gain gain, class C>
__device__ C gain_of(C weight, C offset) {
  return gain == Weight ? weight : offset + weight;
}

// Loads the weights for one pack of a row. They come from L1, which is fast enough for narrow
// loads, and a misaligned wide load would need more shifting.
template <Gain gain, class P, class W>
__device__ auto weights(const Row<P> &row, lugra::early<W> weight, int round, int k) {
  constexpr int load_bytes = P::alignment == Aligned ? 0 : sizeof(W) * P::N > 16 ? 16 : 4;
  if constexpr (gain != Ones)
    return row.template load<load_bytes>(weight.data, round, k);
  else
    return Packed<W, P::N>::filled(1);
}

}  // namespace rows
