// Raw bytes, for kernels that only move elements.
#pragma once

// A unit is what one load moves. It is made of words where it can be, because the compiler would
// take a struct of bytes apart in registers and put it together again.
template <int Size, bool Words = Size % 4 == 0>
struct alignas(Size) Unit {
  unsigned words[Size / 4];
};

template <int Size>
struct alignas(Size) Unit<Size, false> {
  unsigned char bytes[Size];
};
