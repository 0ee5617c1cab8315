/* Schedules the threads of a block that has been split into fibers.
 *
 * The ready lanes of a warp run in turn, each until it waits or ends. Only then are the warp's
 * meetings settled, so the common step is a bit scan. When a warp can go no further, the next one
 * runs. These functions only choose a fiber; their caller makes the switch. */
#include <string.h>

#include "cpu/runner.h"

/* A warp that spins through meetings lets the others run this often. */
enum { ROUNDS_PER_TURN = 64 };

#define FOR_LANES(lane, set)                                                       \
  for (unsigned left_ = (set), lane; left_ && (lane = __builtin_ctz(left_), true); \
       left_ &= left_ - 1)

static unsigned lanes_with_mask(const lg_warp *warp, unsigned mask) {
  unsigned lanes = 0;
  for (unsigned lane = 0; lane < LG_WARP; lane++)
    lanes |= (unsigned)(warp->masks[lane] == mask) << lane;
  return lanes & warp->meeting;
}

static void release_lanes(lg_runner *runner, unsigned lanes) {
  lg_warp *warp = runner->warp;
  warp->meeting &= ~lanes;
  warp->ready |= lanes;
  FOR_LANES(lane, lanes) runner->block.met[lane] = lanes;
}

/* Of the lanes that ask which others are active, those that are furthest behind in the source go
 * first, so that lanes which took different branches come together again as they do on a GPU. */
static unsigned hindmost(const lg_runner *runner, unsigned asking) {
  const unsigned long long *lines = runner->warp->offers;
  unsigned last = __builtin_ctz(asking), together = 0;
  FOR_LANES(lane, asking) last = lines[lane] < lines[last] ? lane : last;
  const void *place = runner->lanes[last].context.resume;
  FOR_LANES(lane, asking)
  together |= (unsigned)(runner->lanes[lane].context.resume == place) << lane;
  return together;
}

/* Releases each group of lanes to which all have come that its mask names and have not ended. */
static void settle(lg_runner *runner) {
  lg_warp *warp = runner->warp;
  unsigned asking = 0;
  for (unsigned left = warp->meeting; left;) {
    unsigned mask = warp->masks[__builtin_ctz(left)], group = lanes_with_mask(warp, mask);
    left &= ~group;
    if (!mask) {
      asking = group;
    } else if (!(mask & warp->alive & ~group)) {
      release_lanes(runner, group);
    }
  }
  if (asking && !warp->ready) release_lanes(runner, hindmost(runner, asking));
  memcpy(runner->block.values, warp->offers, sizeof warp->offers);
}

static void enter_warp(lg_runner *runner, lg_warp *warp) {
  runner->warp = warp;
  runner->lanes = runner->fibers + (warp - runner->warps) * LG_WARP;
  runner->rounds = 0;
  warp->ready |= warp->yielded;
  warp->yielded = 0;
}

static void lift_barrier(lg_runner *runner) {
  runner->block.in_favour = runner->in_favour;
  runner->barred = runner->in_favour = 0;
  for (lg_warp *warp = runner->warps; warp < runner->warps_end; warp++) warp->ready = warp->alive;
  enter_warp(runner, runner->warps);
}

static inline lg_context *resume_lane(lg_runner *runner, unsigned ready) {
  runner->warp->ready = ready & (ready - 1);
  runner->block.running = &runner->lanes[__builtin_ctz(ready)];
  return &runner->block.running->context;
}

__attribute__((noinline)) static lg_context *next_round(lg_runner *runner) {
  if (!runner->alive) return &runner->splitter->context;
  if (runner->barred == runner->alive) lift_barrier(runner);
  for (ptrdiff_t left = runner->warps_end - runner->warps; left >= 0; left--) {
    lg_warp *warp = runner->warp;
    if (!warp->ready && warp->meeting && runner->rounds++ < ROUNDS_PER_TURN) settle(runner);
    if (warp->ready) return resume_lane(runner, warp->ready);
    enter_warp(runner, warp + 1 < runner->warps_end ? warp + 1 : runner->warps);
  }
  return lg_runner_fail(runner,
                        "deadlock: the mask of a warp operation names a lane that is waiting at "
                        "__syncthreads() or with another mask");
}

static inline lg_context *next_thread(lg_runner *runner) {
  unsigned ready = runner->warp->ready;
  return ready ? resume_lane(runner, ready) : next_round(runner);
}

static lg_context *barrier(lg_block *block, int vote) {
  lg_runner *runner = (lg_runner *)block;
  runner->barred++;
  runner->in_favour += vote != 0;
  return next_thread(runner);
}

static lg_context *meet(lg_block *block, unsigned mask, unsigned long long value) {
  lg_runner *runner = (lg_runner *)block;
  lg_warp *warp = runner->warp;
  unsigned lane = block->running->lane;
  warp->meeting |= 1u << lane;
  warp->masks[lane] = mask;
  warp->offers[lane] = value;
  return next_thread(runner);
}

static lg_context *yield(lg_block *block) {
  lg_runner *runner = (lg_runner *)block;
  runner->warp->yielded |= 1u << block->running->lane;
  return next_thread(runner);
}

static inline lg_context *end_thread(lg_runner *runner) {
  runner->warp->alive &= ~(1u << runner->block.running->lane);
  runner->alive--;
  return next_thread(runner);
}

/* A fiber outlives its thread: resumed once more, it runs the same thread of another block. */
LG_FIBER_ROOT static void run_fiber(void *data) {
  lg_runner *runner = data;
  lg_context *self = &runner->block.running->context;
  for (;;) {
    runner->entry->thread(&runner->block);
    lg_switch(self, end_thread(runner), runner);
  }
}

static void start_fiber(lg_runner *runner, int rank) {
  void *top = lg_stack_top(runner->stacks[rank / LG_WARP], rank % LG_WARP);
  lg_context_start(&runner->fibers[rank].context, top, run_fiber);
}

/* Gives each thread of a block of this size a fiber, with its index. */
static bool number_fibers(lg_runner *runner, lg_dim size) {
  unsigned count = size.x * size.y * size.z;
  for (unsigned rank = 0; rank < count; rank++) {
    char **stacks = &runner->stacks[rank / LG_WARP];
    if (!*stacks && !(*stacks = lg_stacks_map(runner->device, LG_WARP))) return false;
    lg_fiber *fiber = &runner->fibers[rank];
    fiber->index = (lg_dim){rank % size.x, rank / size.x % size.y, rank / size.x / size.y};
    fiber->lane = rank % LG_WARP;
    start_fiber(runner, (int)rank);
  }
  runner->numbered = size;
  runner->warps_end = runner->warps + (count + LG_WARP - 1) / LG_WARP;
  return true;
}

/* The lanes of a warp, whose first thread is `base`, that come before thread `rank`. */
static unsigned lanes_before(unsigned rank, unsigned base) {
  return rank <= base ? 0 : rank - base >= LG_WARP ? ~0u : (1u << (rank - base)) - 1;
}

LG_FIBER_ROOT static void split(lg_block *block) {
  lg_runner *runner = (lg_runner *)block;
  lg_dim size = block->size, thread = block->thread;
  if (memcmp(&runner->numbered, &block->size, sizeof size) != 0 && !number_fibers(runner, size))
    block->fail(block, "no stacks");
  unsigned count = size.x * size.y * size.z;
  unsigned rank = (thread.z * size.y + thread.y) * size.x + thread.x;
  for (unsigned base = 0; base < count; base += LG_WARP) {
    lg_warp *warp = &runner->warps[base / LG_WARP];
    warp->alive = lanes_before(count, base) & ~lanes_before(rank, base);
    warp->ready = warp->alive & ~lanes_before(rank + 1, base);
  }
  runner->alive = count - rank;
  block->running = runner->splitter = &runner->fibers[rank];
  enter_warp(runner, &runner->warps[rank / LG_WARP]);
}

LG_FIBER_ROOT void lg_fibers_finish(lg_runner *runner) {
  lg_switch(&runner->splitter->context, end_thread(runner), runner);
  /* The loop's stack has been standing in for this fiber's own. */
  start_fiber(runner, (int)(runner->splitter - runner->fibers));
}

void lg_fibers_init(lg_runner *runner) {
  runner->block.barrier = barrier;
  runner->block.meet = meet;
  runner->block.yield = yield;
  runner->block.split = split;
}
