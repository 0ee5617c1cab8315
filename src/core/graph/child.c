/* Launches one graph, the child, inside the recording of another.
 *
 * The child's calls are copied into the recording, because CUDA allows no loop or branch in a child
 * graph, and so that edges can connect single commands of the two graphs. */
#include "core/graph/graph.h"

typedef struct copier {
  lugra_graph *graph, *child;
  int base;                     /* the index in `graph` of the child's first call */
  const lugra_value **values;   /* of the child's parameters */
  lg_buffer **temporaries;      /* for each of the child's temporaries, the new one */
  LG_LIST(lugra_value) numbers; /* the child's number parameters, if it has host nodes */
} copier;

static lg_scope scope_in_graph(const copier *c, lg_scope scope, lg_scope outer) {
  return scope.owner < 0 ? outer : (lg_scope){c->base + scope.owner, scope.body};
}

static lg_span shifted(lg_span span, int by) { return (lg_span){span.first + by, span.end + by}; }

static lugra_status substitute(void *data, const lugra_value *value, lugra_value *copy) {
  const copier *c = data;
  if (value->kind == LUGRA_PARAM) value = c->values[value->as.param->index];
  const lugra_array *array = lg_is_memory(value) ? value->as.array : NULL;
  bool whole_param = array && array->buffer->role == LG_PLACEHOLDER && array->buffer->graph_local &&
                     array == c->child->params.at[array->buffer->index]->placeholder;
  if (whole_param) value = c->values[array->buffer->index];
  if (whole_param || !array || !array->buffer->graph_local) {
    *copy = lg_value_hold(value);
    return LUGRA_OK;
  }
  lg_buffer *buffer;
  size_t offset = array->offset;
  if (array->buffer->role == LG_PLACEHOLDER) {
    const lugra_array *actual = c->values[array->buffer->index]->as.array;
    buffer = actual->buffer;
    offset += actual->offset;
  } else {
    buffer = c->temporaries[array->buffer->index];
  }
  LG_TRY(lg_view_like(array, buffer, offset, &copy->as.array));
  copy->kind = value->kind;
  return LUGRA_OK;
}

static lugra_status copy_temporaries(copier *c) {
  for (int i = 0; i < c->child->temporaries.count; i++) {
    const lg_temporary *old = &c->child->temporaries.at[i];
    if (!old->buffer->graph_local) continue;
    LG_TRY(c->graph->queue.recorder->create_temporary(c->graph, old->buffer->place,
                                                      old->buffer->size, &c->temporaries[i]));
    c->graph->temporaries.at[c->temporaries[i]->index].scope =
        scope_in_graph(c, old->scope, c->graph->scope);
    lugra_release(c->temporaries[i]);
  }
  return LUGRA_OK;
}

/* A host function on the caller's thread may read any number parameter of the child, so those are
 * added to its operands. The function still names the child's own arrays and parameters, so the
 * call also keeps the original operands: see redirect() in host.c. */
static lugra_status append_host(copier *c, const lg_recorded_call *old) {
  lg_call call = old->call;
  const lugra_value *lists = call.operands.as.items;
  lugra_value operands[] = {lists[0], lists[1], lugra_list(c->numbers.at, c->numbers.count)};
  if (!old->child_operands.kind) call.operands = lugra_list(operands, LG_COUNT(operands));
  LG_TRY(lg_append(c->graph, &call, substitute, c));
  return lg_value_copy(old->child_operands.kind ? &old->child_operands : &call.operands,
                       &c->graph->calls.at[c->graph->calls.count - 1].child_operands, NULL, NULL);
}

static lugra_status list_numbers(copier *c) {
  for (int i = 0; i < c->child->params.count; i++) {
    lugra_param *param = c->child->params.at[i];
    if (!param->placeholder)
      LG_TRY(LG_PUSH(c->numbers, (lugra_value){LUGRA_PARAM, .as.param = param}));
  }
  return LUGRA_OK;
}

static lugra_status copy_calls(copier *c) {
  lugra_graph *graph = c->graph;
  const lugra_graph *child = c->child;
  /* Inside a user node, the child's calls share that node's domain. Elsewhere they keep the child's
   * domains, which are all one if the child infers its edges. */
  int domains = graph->domains + 1;
  for (int i = 0; i < child->calls.count; i++) {
    const lg_recorded_call *old = &child->calls.at[i];
    if (old->file >= 0) LG_TRY(lugra_graph_locate(graph, child->files.at[old->file], old->line));
    LG_TRY(lg_on_caller(&old->call) ? append_host(c, old)
                                    : lg_append(graph, &old->call, substitute, c));
    lg_recorded_call *recorded = &graph->calls.at[c->base + i];
    recorded->scope = scope_in_graph(c, old->scope, graph->scope);
    recorded->end = c->base + old->end;
    recorded->control = old->control;
    recorded->bodies = old->bodies;
    recorded->expression = old->expression;
    if (graph->user_node < 0)
      recorded->domain = domains + (child->explicit_edges ? old->domain : 0);
    lg_command checked;
    LG_TRY(lg_lower(&recorded->call, &checked));
  }
  if (graph->user_node < 0) graph->domains = LG_MAX(graph->domains, domains + child->domains);
  for (int i = 0; i < child->constraints.count; i++)
    LG_TRY(lg_add_constraint(graph, shifted(child->constraints.at[i].from, c->base),
                             shifted(child->constraints.at[i].to, c->base)));
  return LUGRA_OK;
}

static lugra_status copy_replacement(copier *c, const lg_replacement *old,
                                     lg_replacement *replacement) {
  for (int i = 0; i < old->replaced.count; i++)
    LG_TRY(LG_PUSH(replacement->replaced, c->base + old->replaced.at[i]));
  for (int i = 0; i < old->first_with_buffer.count; i++)
    LG_TRY(LG_PUSH(replacement->first_with_buffer, old->first_with_buffer.at[i]));
  LG_TRY(lg_call_copy(&old->call, &replacement->call, substitute, c));
  replacement->position = c->base + old->position;
  replacement->implicit = old->implicit;
  LG_TRY(lg_note_users(c->graph, &replacement->call, replacement->position));
  return LG_PUSH(c->graph->replacements, *replacement);
}

static int override_of(const lugra_graph *graph, const lugra_param *param) {
  return lg_table_find(&graph->overrides_by_param, (uintptr_t)param, -1);
}

static lugra_status set_override(lugra_graph *graph, lugra_param *param, const lugra_value *value) {
  int i = override_of(graph, param);
  if (i < 0) {
    LG_TRY(LG_RESERVE(graph->overrides, 1));
    LG_TRY(lg_table_add(&graph->overrides_by_param, (uintptr_t)param));
    i = graph->overrides.count++;
    graph->overrides.at[i] = (lg_override){lugra_retain(param), {0}};
  }
  lugra_value held = lg_value_hold(value);
  lg_value_free(&graph->overrides.at[i].value);
  graph->overrides.at[i].value = held;
  return LUGRA_OK;
}

static lugra_status choose_values(copier *c, const lugra_value *params, int count) {
  const lugra_graph *graph = c->graph, *child = c->child;
  for (int i = 0; i < child->params.count; i++) {
    int override = override_of(graph, child->params.at[i]);
    c->values[i] =
        override < 0 ? &child->params.at[i]->value : &graph->overrides.at[override].value;
  }
  for (int i = 0; i < count; i++) {
    lugra_param *param;
    LG_TRY(lg_param_for(child, &graph->queue, &params[i], &param));
    if (param) c->values[param->index] = &params[i];
  }
  /* An override may name a temporary of a body that has since ended. */
  for (int i = 0; i < child->params.count; i++)
    if (lg_is_memory(c->values[i])) LG_TRY(lg_usable(&graph->queue, c->values[i]->as.array, false));
  return LUGRA_OK;
}

static lugra_status copy_all(copier *c, const lugra_value *params, int count) {
  lugra_graph *graph = c->graph, *child = c->child;
  LG_TRY(choose_values(c, params, count));
  LG_TRY(LG_RESERVE(graph->children, 1));
  if (child->needs_caller) LG_TRY(list_numbers(c));
  LG_TRY(copy_temporaries(c));
  LG_TRY(copy_calls(c));
  for (int i = 0; i < child->replacements.count; i++) {
    lg_replacement replacement = {0};
    lugra_status status = copy_replacement(c, &child->replacements.at[i], &replacement);
    if (status) lg_replacement_free(&replacement);
    LG_TRY(status);
  }
  for (int i = 0; i < count; i++) {
    lugra_param *param;
    LG_TRY(lg_param_for(child, &graph->queue, &params[i], &param));
    if (param) LG_TRY(set_override(graph, param, &params[i]));
  }
  if (child->needs_caller) graph->children.at[graph->children.count++] = lugra_retain(child);
  graph->needs_caller |= child->needs_caller;
  graph->deepest = LG_MAX(graph->deepest, graph->depth + child->deepest);
  return LUGRA_OK;
}

lugra_status lg_inline_child(lugra_graph *graph, lugra_graph *child, const lugra_value *params,
                             int count) {
  LG_TRY(lg_check_not_in_replacement(graph));
  LG_TRY(lg_check_room(graph, child->calls.count, child->deepest));
  int constraints = graph->constraints.count, replacements = graph->replacements.count;
  int temporaries = graph->temporaries.count, file = graph->file, line = graph->line;
  copier c = {graph, child, graph->calls.count,
              .values = calloc((size_t)child->params.count + 1, sizeof(void *)),
              .temporaries = calloc((size_t)child->temporaries.count + 1, sizeof(void *))};
  lugra_status status = c.values && c.temporaries ? copy_all(&c, params, count) : lg_no_memory();
  if (status) {
    lg_truncate(graph, c.base);
    graph->constraints.count = constraints;
    while (graph->replacements.count > replacements)
      lg_replacement_free(&graph->replacements.at[--graph->replacements.count]);
    while (graph->temporaries.count > temporaries)
      lugra_release(graph->temporaries.at[--graph->temporaries.count].buffer);
  }
  graph->file = file;
  graph->line = line;
  free(c.numbers.at);
  free(c.values);
  free(c.temporaries);
  return status;
}
