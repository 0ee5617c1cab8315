/* Wrapping a context's back end for a tool, and what both tools need to know about kernels. */
#include <pthread.h>

#include "debug/debug.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, lg_wrapper) wrappers;
static _Atomic(const lg_tool *) started;
static lugra_tool_desc host;

void lg_tools_lock(void) { pthread_mutex_lock(&lock); }
void lg_tools_unlock(void) { pthread_mutex_unlock(&lock); }

const lg_tool *lg_active_tool(void) { return started; }

lugra_status lg_tool_start(const lg_tool *tool, const lugra_tool_desc *desc) {
  if (started) return lg_invalid("a process can start one checker or one profiler");
  if (pthread_atfork(lg_tools_lock, lg_tools_unlock, lg_tools_unlock)) return lg_no_memory();
  if (desc) host = *desc;
  started = tool;
  return LUGRA_OK;
}

/* ---- Locations ------------------------------------------------------------------------------- */

lg_text lg_caller_location(void) {
  lg_text location = {""};
  if (host.where) host.where(host.data, location.at, sizeof location.at);
  return location;
}

/* ---- Kernels --------------------------------------------------------------------------------- */

static void forget_kernel(lg_known_kernel *known) {
  free(known->name);
  free(known->symbol);
  for (int i = 0; i < known->views.count; i++) free(known->views.at[i].name);
  free(known->views.at);
}

static lugra_status add_views(lg_known_kernel *known, const char *name, const lg_type *type,
                              size_t offset) {
  if (type->form == LG_VIEW && type->count <= LUGRA_MAX_RANK) {
    LG_TRY(LG_PUSH(known->views, (lg_view_param){offset, type->item->size, NULL, type->count}));
    known->views.at[known->views.count - 1].name = strdup(name);
    return known->views.at[known->views.count - 1].name ? LUGRA_OK : lg_no_memory();
  }
  for (int i = 0; type->has_pointers && i < type->count; i++) {
    if (type->form == LG_STRUCT)
      LG_TRY(add_views(known, name, type->members[i].type, offset + type->members[i].offset));
    if (type->form == LG_ITEMS)
      LG_TRY(add_views(known, name, type->item, offset + (size_t)i * type->item->size));
  }
  return LUGRA_OK;
}

static lugra_status describe_kernel(lg_known_kernel *known, const lg_signature *signature,
                                    const size_t *offsets) {
  known->name = strdup(signature->name);
  known->symbol = strdup(signature->symbol);
  if (!known->name || !known->symbol) return lg_no_memory();
  for (int i = 0; i < signature->count; i++)
    LG_TRY(add_views(known, signature->params[i].name, signature->params[i].type, offsets[i]));
  return LUGRA_OK;
}

/* The back end may reuse a handle for another kernel, once the first one's image is unloaded. */
static lugra_status keep_kernel(lg_wrapper *wrapper, const void *handle, lg_known_kernel known) {
  int row = lg_table_find(&wrapper->by_handle, (uintptr_t)handle, -1);
  if (row >= 0) {
    forget_kernel(&wrapper->kernels.at[row]);
    wrapper->kernels.at[row] = known;
    return LUGRA_OK;
  }
  LG_TRY(LG_RESERVE(wrapper->kernels, 1));
  LG_TRY(lg_table_add(&wrapper->by_handle, (uintptr_t)handle));
  wrapper->kernels.at[wrapper->kernels.count++] = known;
  return LUGRA_OK;
}

static lugra_status image_function(lg_device *device, void *image, const lg_signature *signature,
                                   lg_function *function, size_t *offsets) {
  lg_wrapper *wrapper = lg_wrapper_of(device);
  LG_TRY(wrapper->inner->image_function(device, image, signature, function, offsets));
  lg_known_kernel known = {0};
  lugra_status status = describe_kernel(&known, signature, offsets);
  if (!status) status = keep_kernel(wrapper, function->handle, known);
  if (status) forget_kernel(&known);
  return status;
}

const lg_known_kernel *lg_find_kernel(const lg_wrapper *wrapper, const void *handle) {
  return &wrapper->kernels.at[lg_table_find(&wrapper->by_handle, (uintptr_t)handle, -1)];
}

const char *lg_op_name(const lg_wrapper *wrapper, const lg_op *op) {
  if (op->kind == LG_LAUNCH) return lg_find_kernel(wrapper, op->launch.function)->name;
  if (op->kind == LG_LIBRARY_CALL)
    return wrapper->inner->library_name(op->library_call.plan->descriptor.kind);
  return lg_kind_name(op->kind);
}

const char *lg_kind_name(lg_op_kind kind) {
  switch (kind) {
  case LG_COPY: return "(copy)";
  case LG_FILL: return "(fill)";
  case LG_PREFETCH: return "(prefetch)";
  case LG_WAIT_VALUE: return "(wait for a value)";
  case LG_COLLECTIVE: return "(exchange)";
  case LG_HOST: return "(host node)";
  default: return "(command)";
  }
}

/* ---- Wrappers -------------------------------------------------------------------------------- */

lg_wrapper *lg_wrapper_of(const lg_device *device) {
  lg_tools_lock();
  lg_wrapper *wrapper = LIST_FIRST(&wrappers);
  while (wrapper->device != device) wrapper = LIST_NEXT(wrapper, among_all);
  lg_tools_unlock();
  return wrapper;
}

/* A wait takes the lock itself, so the list cannot be held, and each context is looked up anew. */
void lg_drain_wrapped(void) {
  for (int index = 0;; index++) {
    lg_tools_lock();
    lg_wrapper *wrapper = LIST_FIRST(&wrappers);
    for (int i = 0; wrapper && i < index; i++) wrapper = LIST_NEXT(wrapper, among_all);
    lg_tools_unlock();
    if (!wrapper) return;
    const lugra_context *context = wrapper->context;
    for (int i = 0; lg_healthy(context) && i < context->streams.count; i++)
      lg_stream_drain(context->streams.at[i]);
  }
}

static void close_device(lg_device *device) {
  lg_wrapper *wrapper = lg_wrapper_of(device);
  lg_tools_lock();
  LIST_REMOVE(wrapper, among_all);
  lg_tools_unlock();
  for (int i = 0; i < wrapper->waits.count; i++)
    wrapper->inner->event_destroy(device, wrapper->waits.at[i]);
  wrapper->inner->close(device);
  free(wrapper->waits.at);
  for (int i = 0; i < wrapper->kernels.count; i++) forget_kernel(&wrapper->kernels.at[i]);
  lg_table_free(&wrapper->by_handle);
  free(wrapper->kernels.at);
  free(wrapper);
}

lugra_status lg_wrap_backend(lugra_context *context) {
  const lg_tool *tool = started;
  if (!tool) return LUGRA_OK;
  lg_wrapper *wrapper = malloc(sizeof *wrapper);
  if (!wrapper) return lg_no_memory();
  *wrapper = (lg_wrapper){*context->backend, context->backend, context, .device = context->device};
  wrapper->table.image_function = image_function;
  wrapper->table.close = close_device;
  context->backend = &wrapper->table;
  lg_tools_lock();
  LIST_INSERT_HEAD(&wrappers, wrapper, among_all);
  lg_tools_unlock();
  return tool->install(wrapper);
}
