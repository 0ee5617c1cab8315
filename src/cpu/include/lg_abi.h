/* What the library and a compiled image know of each other. C and C++. */
#ifndef LG_ABI_H
#define LG_ABI_H

#include "lg_switch.h"

enum { LG_WARP = 32, LG_MAX_THREADS = 1024, LG_MAX_SHARED = 227 << 10, LG_ARGUMENT_ALIGN = 16 };

/* Where blockIdx.x is below this, blockIdx.x * blockDim.x + threadIdx.x is sure to fit an int. */
enum { LG_SWEEP_BLOCKS = 1 << 21 };

/* In a surveyed object: the alignments that mark a kernel and a __constant__ variable, and what is
 * added to a launch bound. */
enum { LG_KERNEL_MARK = 1024, LG_CONSTANT_MARK = 8192, LG_BOUND_MARK = 1000 };

typedef struct lg_dim {
  unsigned x, y, z;
} lg_dim;

/* A thread that can be suspended. */
typedef struct lg_fiber {
  lg_context context;
  lg_dim index;
  unsigned lane;
} lg_fiber;

/* The block that one host thread is running.
 *
 * A block starts as a plain loop over its threads. The first thread that has to wait `split`s it:
 * the threads before that one have ended, and each one after it gets a fiber. */
typedef struct lg_block lg_block;
struct lg_block {
  const char *arguments; /* each aligned to LG_ARGUMENT_ALIGN */
  lg_dim grid_size, size, index, thread;
  lg_fiber *running; /* NULL until the block is split */
  int printed;

  unsigned in_favour; /* votes at the last barrier */
  /* What the last meeting of lanes found: for each lane, its value and the lanes that it met. */
  unsigned long long values[LG_WARP];
  unsigned met[LG_WARP];

  /* Each of these says what the running thread waits for, and returns the context to switch to. */
  lg_context *(*barrier)(lg_block *block, int vote);
  /* With a mask of 0 it meets whichever lanes come to the same place; `value` is then its line. */
  lg_context *(*meet)(lg_block *block, unsigned mask, unsigned long long value);
  lg_context *(*yield)(lg_block *block);

  /* `index` and `thread` must say where the loop has got to. */
  void (*split)(lg_block *block);
  /* Fails the device. It does not return. */
  void (*fail)(lg_block *block, const char *reason);
};

/* An image exports these as `lg_entries`, ended by a NULL symbol. */
typedef struct lg_entry {
  const char *symbol, *name;
  /* Runs the thread that `block->running`, or else `block->thread`, names. */
  void (*thread)(lg_block *block);
  /* Runs `count` blocks along x from `block->index`, or up to a split. NULL if the kernel waits. */
  void (*sweep)(lg_block *block, unsigned count);
  unsigned shared, max_threads;
  const unsigned *sizes; /* of the parameters, ended by 0 */
} lg_entry;

/* And these as `lg_variables`. */
typedef struct lg_variable {
  const char *symbol;
  const volatile void *address;
  unsigned long size;
} lg_variable;

#endif
