// Who the running thread is, and the ways in which it can wait for others.
#pragma once

// These are static and their addresses are not taken, so the compiler knows that no store of a
// kernel changes them, and keeps them in registers.
static __thread uint3 threadIdx, blockIdx;
static __thread dim3 blockDim(0, 0, 0), gridDim(0, 0, 0);
static __thread lg_block *lg_this_block;
static __thread bool lg_was_split;
static __thread unsigned lg_polls;

inline constexpr int warpSize = LG_WARP;

__attribute__((noinline, cold)) inline void lg_split(lg_block *block) {
  block->index = {blockIdx.x, blockIdx.y, blockIdx.z};
  block->thread = {threadIdx.x, threadIdx.y, threadIdx.z};
  lg_was_split = true;
  block->split(block);
}

// `wait` tells the scheduler what for, and returns the context to run meanwhile.
template <class Wait>
LG_INLINE lg_block *lg_suspend(Wait wait) {
  lg_block *block = lg_this_block;
  if (__builtin_expect(!block->running, 0)) lg_split(block);
  lg_fiber *self = block->running;
  lg_switch(&self->context, wait(block), block);
  threadIdx = {self->index.x, self->index.y, self->index.z};
  return block;
}

// A kernel that reaches this function gets no sweep.
extern "C" inline void lg_always_waits() {}

LG_INLINE const lg_block *lg_barrier(int vote) {
  lg_always_waits();
  return lg_suspend([=](lg_block *block) { return block->barrier(block, vote); });
}

LG_INLINE const lg_block *lg_meet(unsigned mask, unsigned long long value) {
  lg_always_waits();
  return lg_suspend([=](lg_block *block) { return block->meet(block, mask, value); });
}

__attribute__((noinline)) inline void lg_yield() {
  lg_suspend([](lg_block *block) { return block->yield(block); });
}

// For what a thread may do over and over while it waits for another of its block.
LG_INLINE void lg_poll() {
  if (__builtin_expect(++lg_polls % 1024 == 0, 0)) lg_yield();
}

LG_INLINE void __syncthreads() { lg_barrier(0); }
LG_INLINE int __syncthreads_count(int vote) { return lg_barrier(vote)->in_favour; }
LG_INLINE int __syncthreads_or(int vote) { return lg_barrier(vote)->in_favour != 0; }
LG_INLINE int __syncthreads_and(int vote) { return lg_barrier(!vote)->in_favour == 0; }

LG_INLINE void __threadfence_block() {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  lg_poll();
}

LG_INLINE void __threadfence() {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  lg_poll();
}

LG_INLINE void __threadfence_system() { __threadfence(); }

int lg_clock_gettime(int clock, long (*time)[2]) __asm__("clock_gettime");

// A cycle is a nanosecond.
inline long long clock64() {
  constexpr int monotonic = 1;
  long time[2];
  lg_clock_gettime(monotonic, &time);
  return time[0] * 1000000000ll + time[1];
}

typedef long clock_t;
inline clock_t clock() { return clock64(); }

// The threads of a block sleep side by side, for at most a millisecond as on a GPU.
__attribute__((noinline)) inline void __nanosleep(unsigned nanoseconds) {
  long long end = clock64() + (nanoseconds < 1000000 ? nanoseconds : 1000000);
  do lg_yield();
  while (clock64() < end);
}
