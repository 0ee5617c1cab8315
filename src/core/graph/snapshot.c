/* Snapshots: saves what a graph would overwrite, and records a second graph that restores it. */
#include "core/graph/graph.h"

/* Saves an array now, records the copy that puts it back, and releases the array. */
static lugra_status save(lugra_graph *undo, lugra_array *array) {
  lugra_queue *now = lugra_stream_queue(lugra_context_stream(lg_graph_context(undo)));
  lugra_array *saved = NULL;
  lugra_status status = lg_array_like(now, array, &saved);
  if (!status) status = lugra_copy(now, saved, array);
  if (!status) status = lugra_copy(&undo->queue, array, saved);
  lugra_release(saved);
  lugra_release(array);
  return status;
}

static lugra_status save_texture(lugra_graph *undo, lg_buffer *texels) {
  lugra_queue *now = lugra_stream_queue(lugra_context_stream(lg_graph_context(undo)));
  LG_LOCAL lugra_texture *texture = NULL;
  LG_LOCAL lugra_array *saved = NULL;
  LG_TRY(lg_texture_over(texels, &texture));
  LG_TRY(lg_array_like(now, &texture->view, &saved));
  LG_TRY(lugra_copy_from_texture(now, saved, texture));
  return lugra_copy_to_texture(&undo->queue, texture, saved);
}

/* A kernel counts as writing all of its module's variables. */
static lugra_status save_variables(lugra_graph *undo, lg_buffer *code) {
  const lg_program *program = &((const lg_image *)code->data)->program;
  for (int i = 0; i < program->globals.count; i++) {
    lugra_array *array;
    if (program->globals.at[i].constant) continue;
    lugra_status status = lg_image_global(code, &program->globals.at[i], &array);
    /* The compiler drops a variable that nothing uses, and then there is nothing to save. */
    if (status != LUGRA_INVALID) LG_TRY(status ? status : save(undo, array));
  }
  return LUGRA_OK;
}

/* ---- What a graph writes -------------------------------------------------------------------- */

/* Memory to save: a range of bytes or, if a strided view spans the range, only its elements. */
typedef struct region {
  lg_access range;
  const lugra_layout *strided; /* or NULL */
} region;

typedef LG_LIST(region) regions;

static lugra_status save_region(lugra_graph *undo, region part) {
  lg_access range = part.range;
  if (range.buffer->role == LG_TEXELS) return save_texture(undo, range.buffer);
  if (range.buffer->role == LG_RESOURCE)
    return range.begin == LG_VARIABLES ? save_variables(undo, range.buffer) : LUGRA_OK;
  lugra_layout bytes;
  lugra_array *array;
  LG_TRY(lg_layout_dense(LUGRA_U8, 1, &(int64_t){(int64_t)(range.end - range.begin)}, &bytes));
  LG_TRY(lg_array_over(range.buffer, range.begin, part.strided ? part.strided : &bytes, &array));
  return save(undo, array);
}

static bool same_elements(const lugra_layout *a, const lugra_layout *b) {
  return a->dtype == b->dtype && a->rank == b->rank &&
         !memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) &&
         !memcmp(a->strides, b->strides, a->rank * sizeof *a->strides);
}

/* Finds the strided operand that spans a region. Returns false if the whole range must be saved,
 * because that operand has no gaps, or because several operands span it with different elements. */
static bool find_strided(const lugra_value *value, region *part) {
  for (int i = 0; value->kind == LUGRA_LIST && i < value->count; i++)
    if (!find_strided(&value->as.items[i], part)) return false;
  const lugra_array *array = lg_is_memory(value) ? value->as.array : NULL;
  if (!array || array->buffer != part->range.buffer || array->offset != part->range.begin ||
      array->offset + array->span != part->range.end)
    return true;
  if (part->strided) return same_elements(part->strided, &array->layout);
  part->strided = &array->layout;
  return (size_t)array->layout.count * lugra_dtype_size(array->layout.dtype) < array->span;
}

/* A kernel whose code is unknown may store through a pointer to const, and past a part of an array.
 * So each array that it is given counts as written in full. */
static lg_access assume_worst(const lg_call *call, lg_access range) {
  const lugra_launcher *launcher = call->subject;
  if (call->type != &lg_launch_type || launcher->exact || launcher->kernel->built_in ||
      launcher->kernel->signature.analysed || range.buffer->role == LG_RESOURCE ||
      range.buffer->role == LG_TEXELS)
    return range;
  lg_buffer *whole = range.buffer->whole ? range.buffer->whole : range.buffer;
  return whole->read_only ? range : (lg_access){whole, 0, whole->size, .write = true};
}

static lugra_status add_write(const lugra_graph *graph, const lg_call *call, lg_access range,
                              regions *writes) {
  if (!range.write || range.buffer->role == LG_TEMPORARY ||
      range.buffer == &graph->plan->all_memory)
    return LUGRA_OK;
  region part = {range, NULL};
  if (!find_strided(&call->operands, &part) || !find_strided(&call->settings, &part))
    part.strided = NULL;
  if (range.buffer->role == LG_PLACEHOLDER) {
    if (!range.buffer->holder) return LUGRA_OK; /* it is null or empty */
    const lugra_array *actual = graph->params.at[range.buffer->index]->value.as.array;
    part.range.buffer = actual->buffer;
    part.range.begin += actual->offset;
    part.range.end += actual->offset;
  }
  return LG_PUSH(*writes, part);
}

static lugra_status list_writes(const lugra_graph *graph, bool cautious, regions *writes) {
  const lg_task *tasks = graph->plan->tasks;
  for (int i = 0; i < graph->calls.count; i++)
    for (int a = tasks[i].access; a < tasks[i + 1].access; a++) {
      lg_access range = graph->plan->accesses.at[a];
      if (cautious) range = assume_worst(tasks[i].call, range);
      LG_TRY(add_write(graph, tasks[i].call, range, writes));
    }
  return LUGRA_OK;
}

static int by_position(const void *left, const void *right) {
  const region *a = left, *b = right;
  uintptr_t first[] = {(uintptr_t)a->range.buffer, !a->strided, a->range.begin, a->range.end};
  uintptr_t second[] = {(uintptr_t)b->range.buffer, !b->strided, b->range.begin, b->range.end};
  for (int i = 0; i < LG_COUNT(first); i++)
    if (first[i] != second[i]) return first[i] < second[i] ? -1 : 1;
  return 0;
}

/* Whether a region and the next in sorted order can be saved as one. */
static bool can_merge(const region *a, const region *b) {
  if (a->range.buffer != b->range.buffer || !a->strided != !b->strided) return false;
  if (!a->strided) return b->range.begin <= a->range.end;
  return a->range.begin == b->range.begin && same_elements(a->strided, b->strided);
}

static lugra_status save_writes(lugra_graph *undo, regions *writes) {
  if (writes->count) qsort(writes->at, writes->count, sizeof *writes->at, by_position);
  for (int i = 0; i < writes->count;) {
    region joined = writes->at[i++];
    for (; i < writes->count && can_merge(&joined, &writes->at[i]); i++)
      joined.range.end = LG_MAX(joined.range.end, writes->at[i].range.end);
    LG_TRY(save_region(undo, joined));
  }
  return LUGRA_OK;
}

/* ---- What cannot be undone ------------------------------------------------------------------ */

/* Whether a value of this type may let a kernel write through a pointer that is stored in device
 * memory. `stored` says that the value is in such memory itself, and not an argument. */
static bool writes_indirectly(const lg_type *type, bool stored) {
  if (!type->has_pointers) return false;
  if (type->form == LG_POINTER || type->form == LG_VIEW)
    return (stored && !type->readonly) || writes_indirectly(type->item, true);
  if (lg_is_descriptor(type)) return stored && !type->readonly;
  if (type->form == LG_ITEMS) return writes_indirectly(type->item, stored);
  if (stored) return true; /* the fields of such a struct are not known */
  for (int i = 0; type->members && i < type->count; i++)
    if (writes_indirectly(type->members[i].type, false)) return true;
  return false;
}

static lugra_status check_undoable(const lg_call *call) {
  if (call->type != &lg_launch_type) return LUGRA_OK;
  lg_command command;
  LG_TRY(lg_lower(call, &command));
  const lugra_value *writes = call->settings.kind ? &call->settings.as.items[LG_WRITES] : NULL;
  bool declared = writes && (writes->kind == LUGRA_ARRAY || writes->count);
  if (!command.accesses.everything || declared) return LUGRA_OK;
  const lugra_kernel *kernel = ((const lugra_launcher *)call->subject)->kernel;
  bool may_write = kernel->signature.globals.pointers || kernel->signature.writes_addresses;
  for (int i = 0; i < kernel->signature.count; i++)
    may_write |= writes_indirectly(kernel->signature.params[i].type, false);
  if (!may_write) return LUGRA_OK;
  return lg_invalid(
      "%s may write through pointers that are stored in memory, which cannot be undone: list the "
      "arrays that they point to in its launcher's 'writes'",
      kernel->label);
}

static lugra_status take_snapshot(lugra_graph *graph, bool cautious, lugra_graph **undo) {
  LG_TRY(lg_ensure_plan(graph));
  if (graph->plan->comms.count)
    return lg_invalid(
        "work that communicates cannot be tried and undone, as other ranks take part");
  for (int i = 0; graph->plan->everything && i < graph->calls.count; i++)
    LG_TRY(check_undoable(&graph->calls.at[i].call));
  lugra_graph *made;
  LG_TRY(lugra_graph_create(lg_graph_context(graph), NULL, &made));
  regions writes = {0};
  lugra_status status = list_writes(graph, cautious, &writes);
  if (!status) status = save_writes(made, &writes);
  free(writes.at);
  return lg_hand_out(status ? status : lugra_graph_finish(made, true), made, undo);
}

lugra_status lugra_graph_snapshot(lugra_graph *graph, lugra_graph **undo) {
  LG_CHECK(graph, undo);
  return take_snapshot(graph, false, undo);
}

lugra_status lugra_graph_cautious_snapshot(lugra_graph *graph, lugra_graph **undo) {
  LG_CHECK(graph, undo);
  return take_snapshot(graph, true, undo);
}
