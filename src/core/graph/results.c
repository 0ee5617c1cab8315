#include "core/graph/results.h"

#include "core/graph/graph.h"

static bool names_buffer(const lugra_value *value, const lg_buffer *buffer) {
  for (int i = 0; value->kind == LUGRA_LIST && i < value->count; i++)
    if (names_buffer(&value->as.items[i], buffer)) return true;
  return value->kind == LUGRA_ARRAY && value->as.array->buffer == buffer;
}

static lugra_status note_if_user(lugra_param *param, const lg_call *call, int index) {
  const lg_buffer *buffer = param->placeholder->buffer;
  bool uses = names_buffer(&call->operands, buffer) || names_buffer(&call->settings, buffer);
  return uses ? LG_PUSH(param->users, index) : LUGRA_OK;
}

/* Declares a parameter over new memory, and puts the temporary in the place of its placeholder. */
static lugra_status promote(lugra_graph *graph, lg_buffer *buffer, const char *name) {
  int last_user = graph->temporaries.at[buffer->index].last_user;
  lugra_array_desc desc = {
      .dtype = LUGRA_U8, .rank = 1, .shape = {(int64_t)buffer->size}, .place = buffer->place};
  LG_LOCAL lugra_array *memory = NULL;
  LG_TRY(lugra_array_create(&lugra_context_stream(lg_graph_context(graph))->queue, &desc, &memory));
  lugra_value initial = lugra_operand(memory), placeholder;
  LG_TRY(lugra_graph_param(graph, name, &initial, &placeholder));

  lg_buffer *unused = placeholder.as.array->buffer;
  lugra_param *param = graph->params.at[unused->index];
  unused->backing = unused->holder = NULL;
  lugra_release(unused);
  param->placeholder->buffer = lugra_retain(buffer);
  lg_value_free(&placeholder);
  buffer->role = LG_PLACEHOLDER;
  buffer->index = param->index;
  lg_buffer_alias(buffer, memory->buffer, 0);

  for (int i = 0; i <= last_user; i++) LG_TRY(note_if_user(param, &graph->calls.at[i].call, i));
  for (int i = 0; i < graph->replacements.count; i++) {
    const lg_replacement *replacement = &graph->replacements.at[i];
    LG_TRY(note_if_user(param, &replacement->call, replacement->position));
  }
  return LUGRA_OK;
}

lugra_status lg_result_param(lugra_graph *graph, lugra_array *array, const char *name,
                             const char **param) {
  lg_buffer *buffer = array->buffer;
  *param = NULL;
  if (!buffer->graph_local) return LUGRA_OK;
  LG_TRY(lg_usable(&graph->queue, array, false));
  if (buffer->role == LG_TEMPORARY) LG_TRY(promote(graph, buffer, name));
  *param = graph->params.at[buffer->index]->name;
  return LUGRA_OK;
}

lugra_status lg_result_view(const lugra_array *array, lugra_array *value, lugra_array **view) {
  return lg_array_over(value->buffer, value->offset + array->offset, &array->layout, view);
}
