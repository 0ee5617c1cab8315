/* Snapshots: what a graph would overwrite, saved so that its launches can be undone. */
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

/* A kernel counts as writing all of its module's variables. */
static lugra_status save_variables(lugra_graph *undo, lg_buffer *code) {
  const lg_program *program = &((const lg_image *)code->data)->program;
  for (int i = 0; i < program->globals.count; i++) {
    lugra_array *array;
    if (program->globals.at[i].constant) continue;
    lugra_status status = lg_image_global(code, &program->globals.at[i], &array);
    /* The compiler drops those that nothing uses. */
    if (status != LUGRA_INVALID) LG_TRY(status ? status : save(undo, array));
  }
  return LUGRA_OK;
}

static lugra_status save_range(const lugra_graph *graph, lugra_graph *undo, lg_access range) {
  if (!range.write || range.end == lg_whole(NULL, true).end) return LUGRA_OK; /* the plan's own */
  if (range.buffer->role == LG_RESOURCE)
    return range.begin == LG_VARIABLES ? save_variables(undo, range.buffer) : LUGRA_OK;
  lg_buffer *buffer = range.buffer;
  if (buffer->role == LG_PLACEHOLDER) {
    const lugra_array *actual = graph->params.at[buffer->index]->value.as.array;
    range = lg_touch(actual, true, "");
    buffer = actual->buffer;
  }
  lugra_layout layout;
  lugra_array *array;
  LG_TRY(lg_layout_dense(LUGRA_U8, 1, &(int64_t){(int64_t)(range.end - range.begin)}, &layout));
  LG_TRY(lg_array_over(buffer, range.begin, &layout, &array));
  return save(undo, array);
}

lugra_status lugra_graph_snapshot(lugra_graph *graph, lugra_graph **undo) {
  LG_CHECK(graph, undo);
  lugra_graph_info planned;
  LG_TRY(lugra_graph_describe(graph, &planned));
  if (graph->plan->comms.count)
    return lg_invalid(
        "work that communicates cannot be tried and undone, as other ranks take part");
  lugra_graph *made;
  LG_TRY(lugra_graph_create(lg_graph_context(graph), NULL, &made));
  const lg_summary *summary = &graph->plan->summary;
  lugra_status status = LUGRA_OK;
  for (int i = 0; !status && i < summary->ranges.count; i++)
    status = save_range(graph, made, summary->ranges.at[i]);
  return lg_hand_out(status ? status : lugra_graph_finish(made, true), made, undo);
}
