/* The two debugging tools: the checker and the profiler.
 *
 * A tool wraps a context's back end. lg_wrap_backend() gives the context a copy of the back end's
 * table, in which the tool has replaced a few functions. That is the only place where a tool is
 * attached: the core does not know of it, and a context without one pays nothing. */
#ifndef LG_DEBUG_H
#define LG_DEBUG_H

#include "backend/allowed_ranges.h"
#include "base/table.h"
#include "core/queue/command.h"

/* A parameter of the type lugra::view. */
typedef struct lg_view_param {
  size_t offset, item;
  char *name; /* of the parameter that it is, or is in */
  int rank;
} lg_view_param;

/* What a tool remembers about a loaded kernel, since an op carries only the kernel's handle. */
typedef struct lg_known_kernel {
  char *name, *symbol;
  LG_LIST(lg_view_param) views;
} lg_known_kernel;

/* What stands between one context and its back end. Closing the device frees it. */
typedef struct lg_wrapper {
  lg_backend table;        /* the table that the context calls */
  const lg_backend *inner; /* the real back end */
  lugra_context *context;
  lg_device *device;
  LG_LIST(lg_known_kernel) kernels;
  lg_table by_handle;
  size_t guard; /* under the checker: the bytes on each side of an allocation */
  LG_LIST(void *)
  waits; /* under the checker: an event after each wait for a value that is not over */
  LIST_ENTRY(lg_wrapper) among_all;
} lg_wrapper;

/* ---- wrapper.c ------------------------------------------------------------------------------- */

typedef struct lg_tool {
  /* Replaces functions in the wrapper's table. */
  lugra_status (*install)(lg_wrapper *wrapper);
  const lg_tracer *tracer; /* or NULL */
} lg_tool;

extern const lg_tool lg_checker, lg_profiler;

/* Chooses the tool for every context that the process opens from now on. */
lugra_status lg_tool_start(const lg_tool *tool, const lugra_tool_desc *desc);
/* The tool that was started, or NULL. */
const lg_tool *lg_active_tool(void);
/* Attaches that tool, if there is one, to a context whose device has just been opened. */
lugra_status lg_wrap_backend(lugra_context *context);

/* This lock covers all that the tools share between threads. */
void lg_tools_lock(void);
void lg_tools_unlock(void);

lg_wrapper *lg_wrapper_of(const lg_device *device);
/* Waits for all work on every context that has a tool. */
void lg_drain_wrapped(void);
const lg_known_kernel *lg_find_kernel(const lg_wrapper *wrapper, const void *handle);
/* The name of an op's kernel, or else of its kind. It is valid until the next kernel is loaded. */
const char *lg_op_name(const lg_wrapper *wrapper, const lg_op *op);
const char *lg_kind_name(lg_op_kind kind);

/* The "file:line" that the host program says it is at, or "" if it does not say. */
lg_text lg_caller_location(void);

/* ---- guard_snapshot.c ------------------------------------------------------------------------ */

typedef struct lg_region {
  uintptr_t begin, end;
} lg_region;

/* A copy of the memory around a launch's arrays that it must not change. */
typedef struct lg_guard_snapshot {
  const lg_wrapper *wrapper;
  void *stream;
  const lg_allowed_ranges *allowed;
  LG_LIST(lg_region) regions;
  char *before, *after;
} lg_guard_snapshot;

/* Fills the guard zones and takes the snapshot. The caller frees it, even after a failure. */
lugra_status lg_guard_snapshot_take(lg_guard_snapshot *snapshot);
/* Finds the first byte that has changed and should not have, or writes 0. */
lugra_status lg_guard_snapshot_compare(const lg_guard_snapshot *snapshot, uintptr_t *changed);
void lg_guard_snapshot_free(lg_guard_snapshot *snapshot);

#endif
