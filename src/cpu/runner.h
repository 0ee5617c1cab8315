/* What a host thread needs to run blocks: runner.c loops over them, and fibers.c takes over a block
 * whose threads wait for one another. */
#ifndef LG_CPU_RUNNER_H
#define LG_CPU_RUNNER_H

#include "cpu/cpu.h"

/* For a function that a fiber never returns from, whose frame the sanitizers would not see end. */
#define LG_FIBER_ROOT __attribute__((no_sanitize("address", "thread")))

enum { LG_MAX_WARPS = LG_MAX_THREADS / LG_WARP };

/* Sets of lanes. One that has not ended is running, at the barrier, or in one of the last three. */
typedef struct lg_warp {
  unsigned alive, ready, meeting, yielded;
  unsigned masks[LG_WARP]; /* what those that are meeting came with */
  unsigned long long offers[LG_WARP];
} lg_warp;

struct lg_runner {
  lg_block block; /* first, so that each is the other by a cast */
  lg_device *device;
  lg_runner *next; /* among the idle */

  const lg_entry *entry;
  uint64_t at, end; /* blocks, counted along x first */
  lg_context home;  /* the host thread's own stack */
  char *loop_stack; /* the loop runs on a fiber too, as the thread that splits it stays there */

  lg_warp *warp, *warps_end;
  lg_fiber *lanes;                   /* of `warp` */
  unsigned alive, barred, in_favour; /* threads */
  unsigned rounds;
  lg_dim numbered; /* the block size that the fibers' indices are for */
  lg_fiber *splitter;

  char *stacks[LG_MAX_WARPS]; /* mapped when first needed */
  lg_warp warps[LG_MAX_WARPS];
  lg_fiber fibers[LG_MAX_THREADS];
};

/* stacks.c. Maps `count` stacks, each above a guard page, or fails the device and returns NULL. */
char *lg_stacks_map(lg_device *device, int count);
void lg_stacks_unmap(char *stacks, int count);
void *lg_stack_top(char *stacks, int index);

/* runner.c. Fails the device, and returns the context in which the runner gives up. */
lg_context *lg_runner_fail(lg_runner *runner, const char *reason);

/* fibers.c */
void lg_fibers_init(lg_runner *runner);
/* Called by the loop once the thread that split its block has ended. Runs the rest of the block. */
void lg_fibers_finish(lg_runner *runner);

#endif
