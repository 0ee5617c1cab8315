// A team for rows that no cluster can hold. Each stretch of a row has two blocks: one that sums it
// and leaves a baton, and a later one that collects the row's batons and finishes the stretch. That
// follows `jump` stretches behind, near enough to find its data still in L2.
//
// A block waits only for blocks with lower numbers, which have started before it.
#pragma once
#include <lugra/team.cuh>

namespace rows {

#if __CUDA_ARCH__ >= 700
template <>
struct Crew<Relay> {
  // lua/lugra/internal/rows.lua fills the batons with this. It is NaN in every type.
  static constexpr long long ABSENT = -2;

  Crew<Block> block;
  long long *batons;
  unsigned stretches;  // in a row
  unsigned stretch;    // this block's, among those of all rows
  bool sums, finishes;

  // The first `jump` blocks sum, the last `jump` finish, and those between them take turns.
  __device__ Crew(const Work &work) : block(work), batons(work.batons), stretches(work.count) {
    unsigned lag = work.jump, all = gridDim.x / 2, between = blockIdx.x - lag;
    bool first = blockIdx.x < lag, last = blockIdx.x >= 2 * all - lag;
    sums = first || (!last && between % 2), finishes = !sums;
    stretch = first ? blockIdx.x : last ? blockIdx.x - all : between / 2 + (sums ? lag : 0);
  }

  __device__ int size() const { return stretches * blockDim.x; }
  __device__ int member() const { return stretch % stretches * blockDim.x + threadIdx.x; }
  __device__ long long number() const { return stretch / stretches; }

  // With `writes`, a baton also hands on what its block has written.
  template <bool writes, class Value>
  __device__ Value sum(Value value) {
    long long words[sizeof value / 8];
    constexpr unsigned each = sizeof value / 8;
    const long long *row = batons + number() * stretches * each;
#pragma unroll 1
    for (unsigned other = threadIdx.x; finishes && other < stretches; other += blockDim.x) {
#pragma unroll
      for (unsigned i = 0; i < each; i++) words[i] = collect<writes>(row + other * each + i);
      Value part;
      memcpy(&part, words, sizeof part);
      value = value + part;
    }
    value = block.sum(value);
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (unsigned i = 0; sums && !threadIdx.x && i < each; i++)
      leave<writes>(batons + (size_t)stretch * each + i, words[i]);
    return value;
  }

  template <bool writes>
  __device__ static void leave(long long *baton, long long word) {
    word += word == ABSENT;
    if (writes)
      asm volatile("st.release.gpu.b64 [%0], %1;" ::"l"(baton), "l"(word) : "memory");
    else
      asm volatile("st.relaxed.gpu.b64 [%0], %1;" ::"l"(baton), "l"(word) : "memory");
  }

  template <bool writes>
  __device__ static long long collect(const long long *baton) {
    long long word;
    do {
      if (writes)
        asm volatile("ld.acquire.gpu.b64 %0, [%1];" : "=l"(word) : "l"(baton) : "memory");
      else
        asm volatile("ld.relaxed.gpu.b64 %0, [%1];" : "=l"(word) : "l"(baton) : "memory");
    } while (word == ABSENT);
    return word;
  }
};
#endif

}  // namespace rows
