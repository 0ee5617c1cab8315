/* Creates and destroys graphs, and records their calls and temporaries. */
#include "core/collective/world.h"
#include "core/graph/graph.h"
#include "core/graph/revision.h"

/* ---- Calls ----------------------------------------------------------------------------------- */

lugra_status lg_call_copy(const lg_call *call, lg_call *copy, lg_substitute *substitute,
                          void *data) {
  *copy = (lg_call){.type = call->type, .subject = lugra_retain(call->subject)};
  lugra_status status = lg_value_copy(&call->operands, &copy->operands, substitute, data);
  if (!status) status = lg_value_copy(&call->settings, &copy->settings, substitute, data);
  if (status) lg_call_free(copy);
  return status;
}

void lg_call_free(lg_call *call) {
  lg_value_free(&call->operands);
  lg_value_free(&call->settings);
  lugra_release(call->subject);
  *call = (lg_call){0};
}

static lugra_status note_users(lugra_graph *graph, const lugra_value *value, int index,
                               bool count_temporaries) {
  for (int i = 0; value->kind == LUGRA_LIST && i < value->count; i++)
    LG_TRY(note_users(graph, &value->as.items[i], index, count_temporaries));
  lugra_param *param = value->kind == LUGRA_PARAM ? value->as.param : NULL;
  const lg_buffer *buffer = lg_is_memory(value) ? value->as.array->buffer : NULL;
  if (buffer && buffer->role == LG_PLACEHOLDER) param = graph->params.at[buffer->index];
  if (buffer && buffer->role == LG_TEMPORARY && count_temporaries) {
    lg_temporary *temporary = &graph->temporaries.at[buffer->index];
    temporary->users += temporary->last_user != index;
    temporary->last_user = index;
  }
  if (param) graph->calls.at[index].uses_params = true;
  if (!param || (param->users.count && param->users.at[param->users.count - 1] == index))
    return LUGRA_OK;
  return LG_PUSH(param->users, index);
}

lugra_status lg_note_users(lugra_graph *graph, const lg_call *call, int index) {
  /* A replacement is no new user of a temporary: the calls that it replaces already count. */
  bool count_temporaries = call == &graph->calls.at[index].call;
  LG_TRY(note_users(graph, &call->operands, index, count_temporaries));
  return note_users(graph, &call->settings, index, count_temporaries);
}

lugra_status lg_check_room(const lugra_graph *graph, int calls, int depth) {
  if (graph->depth + depth > LUGRA_MAX_NESTING)
    return lg_invalid("nodes, loops and branches nest at most %d deep", LUGRA_MAX_NESTING);
  if (calls > LUGRA_MAX_NODES - graph->calls.count)
    return lg_invalid("a graph holds at most %d commands", LUGRA_MAX_NODES);
  return LUGRA_OK;
}

lugra_status lg_append(lugra_graph *graph, const lg_call *call, lg_substitute *substitute,
                       void *data) {
  int index = graph->calls.count;
  LG_TRY(lg_check_room(graph, 1, 0));
  LG_TRY(LG_RESERVE(graph->calls, 1));
  lg_recorded_call *recorded = &graph->calls.at[index];
  *recorded = (lg_recorded_call){.scope = graph->scope,
                                 .end = index + 1,
                                 .user_node = graph->user_node,
                                 .domain = graph->user_node < 0 ? ++graph->domains : graph->domains,
                                 .constraints = -1,
                                 .file = graph->file,
                                 .line = graph->line};
  LG_TRY(lg_call_copy(call, &recorded->call, substitute, data));
  graph->calls.count++;
  graph->communicates |= call->type == &lg_collective_type;
  lugra_status status = lg_note_users(graph, &recorded->call, index);
  if (status) lg_truncate(graph, index);
  return status;
}

void lg_truncate(lugra_graph *graph, int count) {
  while (graph->calls.count > count) {
    lg_recorded_call *recorded = &graph->calls.at[--graph->calls.count];
    lugra_release(recorded->capture); /* first, as closing a communicator waits for its captures */
    lg_call_free(&recorded->call);
    lg_value_free(&recorded->child_operands);
  }
  for (int i = 0; i < graph->params.count; i++) {
    lg_ints *users = &graph->params.at[i]->users;
    while (users->count && users->at[users->count - 1] >= count) users->count--;
  }
}

lugra_status lg_record(lugra_graph *graph, const lg_call *call) {
  lg_command command;
  LG_TRY(lg_accepts_work(&graph->queue));
  LG_TRY(call->type->lower(&graph->queue, call, &command));
  if (lg_in_replacement(graph)) return lg_replacement_take(graph, call, command.accesses);
  /* A call that does nothing is dropped, unless it has settings: a parameter among those may later
   * give it work to do. */
  if (command.op.kind == LG_NOTHING && !call->settings.kind && !call->type->issue) return LUGRA_OK;
  return lg_append(graph, call, NULL, NULL);
}

static lugra_status accepts_work(const lugra_graph *graph) {
  return graph->finished ? lg_invalid("the graph is no longer recording") : LUGRA_OK;
}

int lugra_graph_position(const lugra_graph *graph) { return LG_IS(graph) ? graph->calls.count : 0; }

lugra_status lugra_graph_locate(lugra_graph *graph, const char *file, int line) {
  LG_CHECK(graph, file);
  graph->line = line;
  for (graph->file = graph->files.count; graph->file--;)
    if (!strcmp(graph->files.at[graph->file], file)) return LUGRA_OK;
  LG_TRY(LG_RESERVE(graph->files, 1));
  if (!(graph->files.at[graph->files.count] = strdup(file))) return lg_no_memory();
  graph->file = graph->files.count++;
  return LUGRA_OK;
}

/* ---- Temporaries ---------------------------------------------------------------------------- */

static lugra_status create_temporary(lugra_graph *graph, lugra_place place, size_t size,
                                     lg_buffer **buffer) {
  LG_TRY(LG_RESERVE(graph->temporaries, 1));
  lg_buffer *made = lg_buffer_create(lg_graph_context(graph), LG_TEMPORARY, place, size);
  if (!made) return LUGRA_OUT_OF_MEMORY;
  made->graph_local = true;
  made->graph = graph->serial;
  made->index = graph->temporaries.count;
  graph->temporaries.at[graph->temporaries.count++] =
      (lg_temporary){made, graph->scope, .last_user = -1};
  *buffer = lugra_retain(made);
  return LUGRA_OK;
}

static bool in_scope(const lugra_graph *graph, const lg_buffer *buffer) {
  if (graph->serial != buffer->graph) return false;
  if (buffer->role == LG_PLACEHOLDER) return true;
  for (lg_scope scope = graph->scope;; scope = graph->calls.at[scope.owner].scope) {
    if (lg_same_scope(scope, graph->temporaries.at[buffer->index].scope)) return true;
    if (scope.owner < 0) return false;
  }
}

int lugra_graph_users(const lugra_graph *graph, const lugra_array *array) {
  if (!LG_IS(graph) || !LG_IS(array)) return -1;
  const lg_buffer *buffer = array->buffer;
  bool own = buffer->object.context == lg_graph_context(graph) && buffer->graph == graph->serial;
  return own && buffer->role == LG_TEMPORARY ? graph->temporaries.at[buffer->index].users : -1;
}

lugra_status lugra_graph_output(lugra_graph *graph, lugra_array *array) {
  LG_CHECK(graph, array);
  lg_buffer *buffer = array->buffer, *memory;
  LG_TRY(lg_accepts_work(&graph->queue));
  if (!buffer->graph_local) return LUGRA_OK;
  LG_TRY(lg_usable(&graph->queue, array, false));
  if (buffer->role == LG_PLACEHOLDER) {
    buffer->returned = true;
    return LUGRA_OK;
  }
  LG_TRY(lg_allocate(lugra_context_stream(lg_graph_context(graph)), buffer->place, buffer->size,
                     &memory));
  memory->graph = graph->serial;
  lg_buffer_alias(buffer, memory, 0);
  buffer->role = LG_ALIAS;
  buffer->graph_local = false;
  return LUGRA_OK;
}

/* ---- Graphs --------------------------------------------------------------------------------- */

static void forget_overrides(lugra_graph *graph) {
  while (graph->overrides.count) {
    lg_override *override = &graph->overrides.at[--graph->overrides.count];
    lugra_release(override->param);
    lg_value_free(&override->value);
  }
  lg_table_free(&graph->overrides_by_param);
}

static void graph_drop(void *object) {
  lugra_graph *graph = object;
  lg_forget_launches(lg_graph_context(graph), graph);
  lg_revision_end(graph);
  lg_plan_free(graph);
  lg_truncate(graph, 0);
  forget_overrides(graph);
  for (int i = 0; i < graph->user_nodes.count; i++) {
    free(graph->user_nodes.at[i].name);
    free(graph->user_nodes.at[i].after.at);
  }
  for (int i = 0; i < graph->replacements.count; i++)
    lg_replacement_free(&graph->replacements.at[i]);
  for (int i = 0; i < graph->temporaries.count; i++) lugra_release(graph->temporaries.at[i].buffer);
  for (int i = 0; i < graph->params.count; i++) lg_param_end(graph->params.at[i]);
  for (int i = 0; i < graph->files.count; i++) free(graph->files.at[i]);
  for (int i = 0; i < graph->children.count; i++) lugra_release(graph->children.at[i]);
  lg_table_free(&graph->params_by_name);
  void *memory[] = {graph->calls.at,       graph->user_nodes.at,
                    graph->constraints.at, graph->replacements.at,
                    graph->params.at,      graph->temporaries.at,
                    graph->files.at,       graph->children.at,
                    graph->overrides.at,   graph->dot,
                    graph->queue.name,     graph};
  for (int i = 0; i < LG_COUNT(memory); i++) free(memory[i]);
}

static bool owns(const lugra_graph *graph, const lugra_param *param) {
  return lg_graph_context(graph) == param->object.context && graph->serial == param->graph;
}

static lugra_status begin_node(lugra_graph *graph) {
  int node;
  return lugra_graph_node(graph, NULL, NULL, 0, &node);
}

static const lg_recorder recorder = {.accepts_work = accepts_work,
                                     .record = lg_record,
                                     .record_param_copy = lg_record_param_copy,
                                     .create_temporary = create_temporary,
                                     .in_scope = in_scope,
                                     .owns = owns,
                                     .begin_node = begin_node,
                                     .end_node = lugra_graph_end};

lugra_status lugra_graph_create(lugra_context *context, const lugra_graph_desc *desc,
                                lugra_graph **graph) {
  LG_CHECK(context, graph);
  LG_TRY(lg_accepts_work(&lugra_context_stream(context)->queue));
  lugra_graph *made = lg_object_new(LG_A_GRAPH, context, sizeof *made, graph_drop);
  if (!made) return LUGRA_OUT_OF_MEMORY;
  made->queue.records = true;
  made->queue.recorder = &recorder;
  made->serial = ++context->serial;
  made->explicit_edges = desc && desc->explicit_edges;
  made->scope.owner = made->user_node = made->file = -1;
  *graph = made;
  return LUGRA_OK;
}

lugra_queue *lugra_graph_queue(lugra_graph *graph) { return LG_IS(graph) ? &graph->queue : NULL; }

lugra_status lugra_graph_finish(lugra_graph *graph, bool may_chain) {
  LG_CHECK(graph);
  LG_TRY(lg_accepts_work(&graph->queue));
  if (graph->depth) return lg_invalid("a node, loop, branch or offer is still open");
  LG_TRY(lg_plan_make(graph, may_chain));
  forget_overrides(graph);
  graph->finished = true;
  return LUGRA_OK;
}
