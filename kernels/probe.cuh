// NVRTC describes a struct only if some code needs its layout. lugra_probe(&kernel) needs that of
// all that the kernel's parameters point to. This follows a source, whose macros it must not meet.
#pragma once

template <class LugraItem>
__device__ auto lugra_look(LugraItem *lugra_at, int) -> decltype(void(sizeof *lugra_at)) {
  LugraItem *volatile lugra_next = lugra_at + 1;
}

// Not a pointer, or one to an incomplete type.
template <class LugraOther>
__device__ void lugra_look(const LugraOther &, long) {}

template <class... LugraParams>
__device__ void lugra_probe(void (*)(LugraParams...)) {
  (lugra_look(*(LugraParams *)nullptr, 0), ...);
}
