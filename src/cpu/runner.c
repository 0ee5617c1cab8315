/* Runs blocks on the calling thread, as a plain loop for as long as none of their threads waits. */
#include <stdio.h>
#include <stdlib.h>

#include "cpu/runner.h"

lg_context *lg_runner_fail(lg_runner *runner, const char *reason) {
  lg_dim index = runner->block.index;
  lg_cpu_fail(runner->device, "kernel %s failed in block (%u, %u, %u): %s", runner->entry->name,
              index.x, index.y, index.z, reason);
  return &runner->home;
}

LG_FIBER_ROOT static void fail(lg_block *block, const char *reason) {
  lg_context abandoned;
  lg_switch(&abandoned, lg_runner_fail((lg_runner *)block, reason), NULL);
}

/* What lg_entry.sweep does, for one block of any kernel. */
LG_FIBER_ROOT static void call_threads(lg_block *block, const lg_entry *entry) {
  lg_dim *thread = &block->thread;
  for (thread->z = 0; thread->z < block->size.z; thread->z++)
    for (thread->y = 0; thread->y < block->size.y; thread->y++)
      for (thread->x = 0; thread->x < block->size.x; thread->x++) {
        entry->thread(block);
        if (block->running) return;
      }
}

LG_FIBER_ROOT static void loop(void *data) {
  lg_runner *runner = data;
  lg_block *block = &runner->block;
  lg_dim grid = block->grid_size;
  while (runner->at < runner->end && !runner->device->failed) {
    uint64_t row = runner->at / grid.x;
    unsigned x = (unsigned)(runner->at % grid.x), count = 1;
    block->index = (lg_dim){x, (unsigned)(row % grid.y), (unsigned)(row / grid.y)};
    block->running = NULL;
    if (runner->entry->sweep && x < LG_SWEEP_BLOCKS) {
      count = (unsigned)LG_MIN(runner->end - runner->at, LG_MIN(grid.x, LG_SWEEP_BLOCKS) - x);
      runner->entry->sweep(block, count);
    } else {
      call_threads(block, runner->entry);
    }
    if (block->running) {
      count = block->index.x + 1 - x;
      lg_fibers_finish(runner);
    }
    runner->at += count;
  }
  lg_context abandoned;
  lg_switch(&abandoned, &runner->home, NULL);
}

static lg_runner *new_runner(lg_device *device) {
  lg_runner *runner = calloc(1, sizeof *runner);
  if (!runner) {
    lg_cpu_fail(device, "out of host memory while starting a kernel");
    return NULL;
  }
  if (!(runner->loop_stack = lg_stacks_map(device, 1))) {
    free(runner);
    return NULL;
  }
  runner->device = device;
  runner->block.fail = fail;
  lg_fibers_init(runner);
  return runner;
}

/* Runners belong to the device, so that there are only as many as have ever been busy at once. */
static lg_runner *take_runner(lg_device *device) {
  pthread_mutex_lock(&device->lock);
  lg_runner *runner = device->idle;
  if (runner) device->idle = runner->next;
  pthread_mutex_unlock(&device->lock);
  return runner ? runner : new_runner(device);
}

static void return_runner(lg_device *device, lg_runner *runner) {
  pthread_mutex_lock(&device->lock);
  runner->next = device->idle;
  device->idle = runner;
  pthread_mutex_unlock(&device->lock);
}

void lg_cpu_run_blocks(lg_device *device, const lg_launch_op *launch, uint64_t first,
                       uint64_t count) {
  lg_runner *runner = take_runner(device);
  if (!runner) return;
  lg_block *block = &runner->block;
  const unsigned *grid = launch->geometry.grid, *size = launch->geometry.block;
  block->arguments = launch->arguments;
  block->grid_size = (lg_dim){grid[0], grid[1], grid[2]};
  block->size = (lg_dim){size[0], size[1], size[2]};
  block->printed = false;
  runner->entry = ((const lg_cpu_function *)launch->function)->entry;
  runner->at = first;
  runner->end = first + count;

  lg_context start;
  lg_context_start(&start, lg_stack_top(runner->loop_stack, 0), loop);
  lg_switch(&runner->home, &start, runner);
  if (block->printed) fflush(stdout);
  return_runner(device, runner);
}

void lg_cpu_free_runners(lg_device *device) {
  while (device->idle) {
    lg_runner *runner = device->idle;
    device->idle = runner->next;
    lg_stacks_unmap(runner->loop_stack, 1);
    for (int i = 0; i < LG_MAX_WARPS; i++) lg_stacks_unmap(runner->stacks[i], LG_WARP);
    free(runner);
  }
}
