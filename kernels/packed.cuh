// N elements, kept as they lie in memory, in whole registers. Left to itself the compiler would
// give each 16-bit element a register of its own, and a row would take twice as many.
#pragma once
#include <lugra/numbers.cuh>

namespace rows {

using lugra::compute;

// Stops the compiler from spending registers on what it has worked out from this value.
template <class Word>
__device__ void forget(Word &value) {
#ifndef __LUGRA_CPU__
  asm volatile("" : "+r"(value));
#endif
}

// Two floats, rounded into the halves of a word. Newer GPUs do that in one instruction.
template <class T>
__device__ unsigned round_pair(float low, float high) {
  return T(low).bits | (unsigned)T(high).bits << 16;
}

#if __CUDA_ARCH__ >= 800
template <>
__device__ inline unsigned round_pair<lugra::bf16>(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

template <>
__device__ inline unsigned round_pair<lugra::f16>(float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

template <class T>
__device__ unsigned larger_pair(unsigned a, unsigned b) {
  asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

template <>
__device__ inline unsigned larger_pair<lugra::f16>(unsigned a, unsigned b) {
  asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
#endif

template <class T>
__device__ float half_of(unsigned word, bool high) {
  T value;
  value.bits = high ? word >> 16 : word;
  return value;
}

template <>
__device__ inline float half_of<lugra::bf16>(unsigned word, bool high) {
  return __uint_as_float(high ? word & 0xffff0000 : word << 16);
}

template <class T, int N>
struct Packed {
  static constexpr int count = sizeof(T) * N / 4;
  using Words = lugra::pack<unsigned, count>;
  Words words = {};

  __device__ static Packed load(const T *from) { return {*(const Words *)from}; }
  __device__ void store(T *to) const { *(Words *)to = words; }

  // Rounds value(0), value(1) and so on.
  template <class Function>
  __device__ static Packed of(Function value) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < N; i += sizeof(T) == 2 ? 2 : 1) {
      if constexpr (sizeof(T) == 2) {
        packed.words.at[i / 2] = round_pair<T>(value(i), value(i + 1));
      } else {
        T rounded = value(i);
        memcpy(&packed.words.at[i * sizeof(T) / 4], &rounded, sizeof rounded);
      }
    }
    return packed;
  }

  __device__ T element(int i) const {
    T value;
    if constexpr (sizeof(T) == 2)
      value.bits = words.at[i / 2] >> i % 2 * 16;
    else
      memcpy(&value, &words.at[i * sizeof(T) / 4], sizeof value);
    return value;
  }

  __device__ compute<T> operator[](int i) const {
    if constexpr (sizeof(T) == 2)
      return half_of<T>(words.at[i / 2], i % 2);
    else
      return element(i);
  }

  // The largest element that is a number. Newer GPUs compare two 16-bit elements at once.
  __device__ compute<T> largest() const {
    compute<T> most = (*this)[0];
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) == 2) {
      unsigned pair = words.at[0];
#pragma unroll
      for (int w = 1; w < count; w++) pair = larger_pair<T>(pair, words.at[w]);
      most = fmax(half_of<T>(pair, false), half_of<T>(pair, true));
    } else
#endif
    {
#pragma unroll
      for (int i = 1; i < N; i++) most = fmax(most, (*this)[i]);
    }
    return most;
  }

  // Copies with `other` in place of the elements outside [first, end), and of those inside it.
  __device__ Packed only(int first, int end, float other) const {
    return blend(*this, first, end, of([=](int) { return other; }));
  }
  __device__ Packed but(int first, int end, float other) const {
    return blend(of([=](int) { return other; }), first, end, *this);
  }

  __device__ static Packed blend(Packed inside, int first, int end, const Packed &outside) {
    auto within = [=](int i) { return i >= first && i < end; };
#pragma unroll
    for (int w = 0; w < count; w++) {
      unsigned mask = (within(4 * w / sizeof(T)) ? 0xffffu : 0) |
                      (within((4 * w + 2) / sizeof(T)) ? 0xffff0000u : 0);
      inside.words.at[w] = (inside.words.at[w] & mask) | (outside.words.at[w] & ~mask);
    }
    return inside;
  }

  // So that the elements are converted anew, rather than held at twice their size.
  __device__ void forget() {
#pragma unroll
    for (unsigned &word : words.at) rows::forget(word);
  }

  // From any element of a row on, put together from the aligned loads that cover them. None is made
  // unless it holds a part of the row, so none can leave the row's pages.
  __device__ static Packed load_across(const T *row, int first, int width, int bytes) {
    constexpr int each = 16 / sizeof(T), loads = (count + 3) / 4 + 1;
    int skew = bytes / sizeof(T);
    unsigned all[4 * loads];
#pragma unroll
    for (int l = 0; l < loads; l++) {
      int at = first - skew + l * each;
      lugra::pack<unsigned, 4> part = {};
      if ((l ? at < width : first < width) && (l + 1 < loads || bytes + sizeof(T) * N > 16 * l) &&
          (l + 1 == loads || at > -each))
        part = *(const decltype(part) *)(row + at);
#pragma unroll
      for (int i = 0; i < 4; i++) all[4 * l + i] = part.at[i];
    }
    lugra::shift_down<T, count, 4>(all, bytes);
    Packed packed;
    memcpy(&packed.words, all, sizeof packed.words);
    return packed;
  }
};

}  // namespace rows
