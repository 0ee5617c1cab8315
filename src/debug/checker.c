/* The checker. It runs each command alone and to its end, and fails a kernel that accesses memory
 * outside the arrays that it was given. */
#include <unistd.h>

#include "debug/debug.h"

enum { GUARD_BYTES = 4096 };
static char first_finding[2048];

lugra_status lugra_check_start(const lugra_tool_desc *desc) {
  LG_TRY(lg_tool_start(&lg_checker, desc));
  lg_start_checking();
  return LUGRA_OK;
}

const char *lugra_check_finding(void) {
  lg_tools_lock();
  const char *finding = *first_finding ? first_finding : NULL;
  lg_tools_unlock();
  return finding;
}

/* ---- Guard zones ----------------------------------------------------------------------------- */

static lugra_status allocate(lg_device *device, void *stream, lugra_place place, size_t size,
                             void **address) {
  const lg_wrapper *wrapper = lg_wrapper_of(device);
  LG_TRY(wrapper->inner->allocate(device, stream, place, size + 2 * wrapper->guard, address));
  *address = (char *)*address + wrapper->guard;
  return LUGRA_OK;
}

static void release(lg_device *device, void *stream, lugra_place place, void *address) {
  const lg_wrapper *wrapper = lg_wrapper_of(device);
  wrapper->inner->free(device, stream, place, (char *)address - wrapper->guard);
}

/* ---- What a launch was given ----------------------------------------------------------------- */

/* The range of one access, and the memory around it that the kernel must not change. Adopted memory
 * gets no surroundings, because others may be using them. A module's global gets no snapshot at
 * all, because kernels may write it by name. */
static lg_allowed_range range_of(const lg_access *access, size_t guard) {
  const lg_buffer *buffer = access->buffer, *whole = buffer->holder ? buffer->holder : buffer;
  uintptr_t base = (uintptr_t)buffer->address;
  lg_allowed_range range = {base + access->begin, base + access->end, .name = access->name,
                            .write = access->write};
  if (whole->role == LG_RESOURCE) return range;
  range.floor = range.first = range.begin;
  range.ceiling = range.last = range.end;
  if (whole->role != LG_MEMORY || !whole->capacity) return range;
  uintptr_t start = (uintptr_t)whole->address;
  range.first = start;
  range.last = LG_MAX(start + whole->size, range.end);
  range.floor = start - guard;
  range.ceiling = start + whole->capacity + guard;
  return range;
}

/* Narrows the ranges of lugra::view arguments to their elements. Views are matched to ranges in
 * order, so two that start at one address are not confused. */
static void add_strides(lg_allowed_ranges *allowed, const lg_known_kernel *kernel,
                        const char *arguments) {
  for (int v = 0, next = 0; v < kernel->views.count; v++) {
    const lg_view_param *view = &kernel->views.at[v];
    int64_t words[1 + 2 * LUGRA_MAX_RANK];
    memcpy(words, arguments + view->offset, (1 + 2 * (size_t)view->rank) * sizeof *words);
    int i = next;
    while (i < allowed->arrays.count && (allowed->arrays.at[i].begin != (uintptr_t)words[0] ||
                                         strcmp(allowed->arrays.at[i].name, view->name) != 0))
      i++;
    if (i == allowed->arrays.count) continue;
    lg_allowed_stride(&allowed->arrays.at[i], view->rank, words + 1, words + 1 + view->rank,
                      view->item);
    next = i + 1;
  }
}

static int by_floor(const void *a, const void *b) {
  uintptr_t first = ((const lg_allowed_range *)a)->floor,
            second = ((const lg_allowed_range *)b)->floor;
  return (first > second) - (first < second);
}

static lugra_status list_allocations(const lg_wrapper *wrapper, lg_allowed_ranges *allowed) {
  lg_buffer *buffer;
  LIST_FOREACH(buffer, &wrapper->context->allocations, among_allocations) {
    bool live = buffer->object.references || buffer->pins || buffer->context_owned;
    lg_access whole = {buffer, 0, live ? buffer->size : 0, .write = true};
    LG_TRY(LG_PUSH(allowed->allocations, range_of(&whole, wrapper->guard)));
  }
  if (allowed->allocations.count)
    qsort(allowed->allocations.at, (size_t)allowed->allocations.count, sizeof(lg_allowed_range),
          by_floor);
  return LUGRA_OK;
}

static lugra_status list_allowed(const lg_wrapper *wrapper, const lg_command *command,
                                 lg_allowed_ranges *allowed) {
  const lg_launch_op *launch = &command->op.launch;
  *allowed = (lg_allowed_ranges){.any_array = command->accesses.everything,
                                 .arguments = launch->size,
                                 .shared = launch->geometry.shared};
  for (int i = 0; i < command->accesses.count; i++)
    if (command->accesses.at[i].buffer->address)
      LG_TRY(LG_PUSH(allowed->arrays, range_of(&command->accesses.at[i], wrapper->guard)));
  uintptr_t report = (uintptr_t)wrapper->context->index_report;
  if (report)
    LG_TRY(LG_PUSH(allowed->arrays, (lg_allowed_range){report, report + sizeof(lg_index_report),
                                                       .name = "index report", .write = true}));
  add_strides(allowed, lg_find_kernel(wrapper, launch->function), launch->arguments);
  return allowed->any_array && wrapper->inner->limit_access ? list_allocations(wrapper, allowed)
                                                            : LUGRA_OK;
}

/* ---- Waits for values ------------------------------------------------------------------------ */

/* Whether a stream still waits for a value. A later command may be the one to write it, so until
 * then no command can be run to its end, and none is checked. */
static bool awaits_value(lg_wrapper *wrapper) {
  for (; wrapper->waits.count; wrapper->waits.count--) {
    void *event = wrapper->waits.at[wrapper->waits.count - 1];
    bool done;
    if (!wrapper->inner->event_done(wrapper->device, event, &done) && !done) return true;
    wrapper->inner->event_destroy(wrapper->device, event);
  }
  return false;
}

static lugra_status start_wait(lg_wrapper *wrapper, void *stream, const lg_op *op) {
  enum { POLLS = 100, PAUSE_MICROSECONDS = 500 };
  void *event;
  LG_TRY(LG_RESERVE(wrapper->waits, 1));
  LG_TRY(wrapper->inner->event_create(wrapper->device, false, &event));
  wrapper->waits.at[wrapper->waits.count++] = event;
  LG_TRY(wrapper->inner->run(wrapper->device, stream, op));
  LG_TRY(wrapper->inner->event_record(wrapper->device, event, stream));
  /* If the value is there already, the next command should be checked. */
  for (int i = 0; i < POLLS && awaits_value(wrapper); i++) usleep(PAUSE_MICROSECONDS);
  return LUGRA_OK;
}

/* ---- Commands -------------------------------------------------------------------------------- */

/* Waits for every op but a collective. Only the core's own waits can be ended by a world's watchdog
 * if a rank is lost. */
static lugra_status run_to_end(const lg_wrapper *wrapper, void *stream, const lg_op *op) {
  LG_TRY(wrapper->inner->run(wrapper->device, stream, op));
  return op->kind == LG_COLLECTIVE ? LUGRA_OK
                                   : wrapper->inner->stream_sync(wrapper->device, stream);
}

/* Collectives and host nodes may still be running, and their writes are not the kernel's fault. */
static lugra_status wait_for_all(const lg_wrapper *wrapper) {
  for (int i = 0; i < wrapper->context->streams.count; i++) {
    const lugra_stream *stream = wrapper->context->streams.at[i];
    if (stream->done < stream->issued && (stream->shared || !stream->adopted))
      LG_TRY(wrapper->inner->stream_sync(wrapper->device, stream->native));
  }
  return LUGRA_OK;
}

static lugra_status run_between_snapshots(lg_guard_snapshot *snapshot, const lg_op *op) {
  const lg_wrapper *wrapper = snapshot->wrapper;
  LG_TRY(wait_for_all(wrapper));
  LG_TRY(lg_guard_snapshot_take(snapshot));
  if (wrapper->inner->limit_access)
    wrapper->inner->limit_access(wrapper->device, op->launch.function, snapshot->allowed);
  lugra_status status = run_to_end(wrapper, snapshot->stream, op);
  if (wrapper->inner->limit_access)
    wrapper->inner->limit_access(wrapper->device, op->launch.function, NULL);
  LG_TRY(status);
  uintptr_t changed;
  LG_TRY(lg_guard_snapshot_compare(snapshot, &changed));
  if (!changed) return LUGRA_OK;
  char what[320];
  lg_explain_access(snapshot->allowed, (lg_kernel_access){changed, 0, true}, what, sizeof what);
  return lg_fail(LUGRA_FAULT, "kernel %s failed: it %s", lg_op_name(wrapper, op), what);
}

static lugra_status run_kernel(const lg_wrapper *wrapper, void *stream, const lg_command *command) {
  lg_allowed_ranges allowed;
  lg_guard_snapshot snapshot = {wrapper, stream, .allowed = &allowed};
  lugra_status status = list_allowed(wrapper, command, &allowed);
  if (!status) status = run_between_snapshots(&snapshot, &command->op);
  lg_guard_snapshot_free(&snapshot);
  free(allowed.arrays.at);
  free(allowed.allocations.at);
  return status;
}

/* Adds to a fault's message which op failed, and where it was issued. Only a graph has a `node`. */
static lugra_status report(const lg_wrapper *wrapper, const lg_op *op, const lg_node *node) {
  if (strncmp(lugra_error(), "kernel ", strlen("kernel ")) != 0)
    lg_set_error("%s%s failed: %s", op->kind == LG_LAUNCH ? "kernel " : "", lg_op_name(wrapper, op),
                 lugra_error());
  lg_text launched = lg_caller_location();
  if (node && node->file)
    lg_set_error("%s\n  recorded at %s:%d", lugra_error(), node->file, node->line);
  if (*launched.at)
    lg_set_error("%s\n  %slaunched at %s", lugra_error(), node ? "in a graph " : "", launched.at);
  if (wrapper->inner->sanitizer)
    lg_set_error("%s\nFor the kernel's line, run the same under %s, or on cpu", lugra_error(),
                 wrapper->inner->sanitizer);
  lg_tools_lock();
  if (!*first_finding) snprintf(first_finding, sizeof first_finding, "%s", lugra_error());
  lg_tools_unlock();
  return LUGRA_FAULT;
}

/* Every op that the core runs is the first member of an lg_command, which has its accesses. */
static lugra_status run_checked(lg_device *device, void *stream, const lg_op *op,
                                const lg_node *node) {
  lg_wrapper *wrapper = lg_wrapper_of(device);
  if (op->kind == LG_WAIT_VALUE) return start_wait(wrapper, stream, op);
  if (awaits_value(wrapper)) return wrapper->inner->run(device, stream, op);
  static_assert(offsetof(lg_command, op) == 0, "an op must lead to its command");
  lugra_status status = op->kind == LG_LAUNCH ? run_kernel(wrapper, stream, (const lg_command *)op)
                                              : run_to_end(wrapper, stream, op);
  return status == LUGRA_FAULT && !wrapper->context->lost ? report(wrapper, op, node) : status;
}

static lugra_status run(lg_device *device, void *stream, const lg_op *op) {
  return run_checked(device, stream, op, NULL);
}

static lugra_status run_node(lg_device *device, void *stream, const lg_op *op, const char *file,
                             int line) {
  return run_checked(device, stream, op, &(lg_node){.file = file, .line = line});
}

static lugra_status install(lg_wrapper *wrapper) {
  /* A vendor's sanitizer also finds stray reads, but would take a guard zone for the array. */
  bool sanitized = wrapper->inner->under_sanitizer && wrapper->inner->under_sanitizer();
  wrapper->guard = sanitized ? 0 : GUARD_BYTES;
  wrapper->table.allocate = allocate;
  wrapper->table.free = release;
  wrapper->table.run = run;
  wrapper->table.run_node = run_node;
  wrapper->table.names_faulting_op = true;
  return LUGRA_OK;
}

const lg_tool lg_checker = {install, NULL};
