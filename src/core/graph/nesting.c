/* The constructs that a recording opens and closes: user nodes, loops and branches. */
#include "core/graph/graph.h"

lugra_status lg_open_frame(lugra_graph *graph, lg_frame frame) {
  LG_TRY(lg_accepts_work(&graph->queue));
  LG_TRY(lg_check_not_in_replacement(graph));
  LG_TRY(lg_check_room(graph, 0, 1));
  graph->frames[graph->depth++] = frame;
  graph->deepest = LG_MAX(graph->deepest, graph->depth);
  return LUGRA_OK;
}

/* Closes the frame that was just opened, if `status` is a failure. */
static lugra_status unless_failed(lugra_graph *graph, lugra_status status) {
  if (status) graph->depth--;
  return status;
}

/* ---- User nodes ------------------------------------------------------------------------------ */

/* Adds `node` to the list `after`, unless it is there already. For an empty node, it adds the nodes
 * that this one follows instead. */
static lugra_status add_earlier(lugra_graph *graph, int node, uint64_t stamp, lg_ints *after) {
  if (node < 0 || node >= graph->user_nodes.count)
    return lg_invalid("after: there is no such node");
  lg_user_node *user_node = &graph->user_nodes.at[node];
  if (user_node->span.end < 0)
    return lg_invalid("after: a node cannot follow one that it is inside");
  if (user_node->stamp == stamp) return LUGRA_OK;
  user_node->stamp = stamp;
  if (user_node->span.first < user_node->span.end) return LG_PUSH(*after, node);
  for (int i = 0; i < user_node->after.count; i++)
    LG_TRY(add_earlier(graph, user_node->after.at[i], stamp, after));
  return LUGRA_OK;
}

static lugra_status open_user_node(lugra_graph *graph, const char *name, const int *after,
                                   int count) {
  lg_user_node user_node = {
      .scope = graph->scope, .span = {graph->calls.count, -1}, .outer = graph->user_node};
  uint64_t stamp = ++lg_graph_context(graph)->serial;
  lugra_status status = LG_RESERVE(graph->user_nodes, 1);
  for (int i = 0; !status && i < count; i++)
    status = add_earlier(graph, after[i], stamp, &user_node.after);
  if (!status && name && !(user_node.name = strdup(name))) status = lg_no_memory();
  if (status) {
    free(user_node.after.at);
    return status;
  }
  graph->domains += graph->user_node < 0;
  graph->user_node = graph->user_nodes.count++;
  graph->user_nodes.at[graph->user_node] = user_node;
  return LUGRA_OK;
}

lugra_status lugra_graph_node(lugra_graph *graph, const char *name, const int *after, int count,
                              int *node) {
  LG_CHECK(graph, node);
  LG_CHECK_LIST(after, count);
  LG_TRY(lg_open_frame(graph, LG_IN_USER_NODE));
  LG_TRY(unless_failed(graph, open_user_node(graph, name, after, count)));
  *node = graph->user_node;
  return LUGRA_OK;
}

lugra_status lg_add_constraint(lugra_graph *graph, lg_span from, lg_span to) {
  int *head = &graph->calls.at[to.first].constraints;
  LG_TRY(LG_PUSH(graph->constraints, (lg_constraint){from, to, *head}));
  *head = graph->constraints.count - 1;
  return LUGRA_OK;
}

/* An edge cannot leave a body. So a node in a deeper body is represented by its loop or branch. */
static lugra_status order_user_nodes(lugra_graph *graph, lg_user_node earlier, lg_user_node later) {
  while (!lg_same_scope(earlier.scope, later.scope)) {
    lg_user_node *deeper = earlier.scope.owner > later.scope.owner ? &earlier : &later;
    deeper->span = (lg_span){deeper->scope.owner, deeper->scope.owner + 1};
    deeper->scope = graph->calls.at[deeper->scope.owner].scope;
  }
  /* Two bodies of one branch never both run. */
  if (earlier.span.first >= later.span.first) return LUGRA_OK;
  return lg_add_constraint(graph, earlier.span, later.span);
}

/* Each node that follows an empty node gets a copy of its list `after`. To keep those copies short,
 * an empty node that follows many nodes of one body stands for all calls from their first to their
 * last instead. */
static void cover_earlier(const lugra_graph *graph, lg_user_node *empty) {
  enum { LONGEST_LIST = 64 };
  if (empty->after.count <= LONGEST_LIST) return;
  lg_user_node all = graph->user_nodes.at[empty->after.at[0]];
  for (int i = 1; i < empty->after.count; i++) {
    const lg_user_node *earlier = &graph->user_nodes.at[empty->after.at[i]];
    if (!lg_same_scope(earlier->scope, all.scope)) return;
    all.span.first = LG_MIN(all.span.first, earlier->span.first);
    all.span.end = LG_MAX(all.span.end, earlier->span.end);
  }
  empty->scope = all.scope;
  empty->span = all.span;
}

static lugra_status close_user_node(lugra_graph *graph) {
  lg_user_node *user_node = &graph->user_nodes.at[graph->user_node];
  user_node->span.end = graph->calls.count;
  graph->user_node = user_node->outer;
  if (user_node->span.first == user_node->span.end) {
    cover_earlier(graph, user_node);
    return LUGRA_OK;
  }
  for (int i = 0; i < user_node->after.count; i++)
    LG_TRY(order_user_nodes(graph, graph->user_nodes.at[user_node->after.at[i]], *user_node));
  return LUGRA_OK;
}

/* ---- Loops and branches --------------------------------------------------------------------- */

static lugra_status lower_control(lugra_queue *queue, const lg_call *call, lg_command *command) {
  const lugra_array *flag = call->operands.as.items[0].as.array;
  lugra_context *context = flag->object.context;
  lugra_dtype dtype = flag->layout.dtype;
  if ((dtype != LUGRA_I32 && dtype != LUGRA_BOOL) || flag->layout.count != 1)
    return lg_invalid("expected a flag of one i32 or bool, got %s",
                      lg_value_text(call->operands.as.items).at);
  LG_TRY(lg_usable(queue, flag, false));
  context->accesses.count = 0;
  LG_TRY(lg_add_access(context, lg_touch(flag, false, "flag")));
  *command = (lg_command){
      .op = {LG_CONTROL, .control = {.flag = lg_address(flag), .flag_size = (int)flag->span}},
      .accesses = lg_added(context)};
  return LUGRA_OK;
}

const lg_command_type lg_control_type = {"control", .lower = lower_control};

lugra_status lugra_graph_control(lugra_graph *graph, lugra_control control, lugra_array *flag) {
  LG_CHECK(graph, flag);
  lugra_value operand = lugra_operand(flag);
  lg_call call = {.type = &lg_control_type, .operands = lugra_list(&operand, 1)};
  if ((unsigned)control > LUGRA_SWITCH) return lg_invalid("unknown kind of control %d", control);
  if (control == LUGRA_SWITCH && flag->layout.dtype != LUGRA_I32)
    return lg_invalid("expected an index of one i32, got %s", lg_value_text(&operand).at);
  LG_TRY(lg_open_frame(graph, LG_IN_CONTROL));
  LG_TRY(unless_failed(graph, lg_record(graph, &call)));
  graph->scope = (lg_scope){graph->calls.count - 1, 0};
  graph->calls.at[graph->scope.owner].control = control;
  return LUGRA_OK;
}

lugra_status lugra_graph_next_body(lugra_graph *graph) {
  LG_CHECK(graph);
  if (!graph->depth || graph->frames[graph->depth - 1] != LG_IN_CONTROL)
    return lg_invalid("no branch is open");
  lugra_control control = graph->calls.at[graph->scope.owner].control;
  if (control == LUGRA_LOOP || (control == LUGRA_WHEN && graph->scope.body))
    return lg_invalid("it has no further body");
  graph->scope.body++;
  return LUGRA_OK;
}

lugra_status lg_check_loop(const lugra_graph *graph, int loop) {
  const lg_recorded_call *calls = graph->calls.at;
  if (calls[loop].call.type != &lg_control_type || calls[loop].control != LUGRA_LOOP)
    return LUGRA_OK;
  lg_access flag = lg_touch(calls[loop].call.operands.as.items[0].as.array, false, "");
  for (int i = calls[loop].end - 1; i > loop; i--) {
    lg_command command;
    LG_TRY(lg_lower(&calls[i].call, &command));
    if (command.accesses.everything) return LUGRA_OK;
    for (int a = 0; a < command.accesses.count; a++)
      if (lg_conflict(command.accesses.at[a], flag)) return LUGRA_OK;
  }
  return lg_invalid("nothing in the loop's body writes its flag, so it could never end");
}

static lugra_status close_control(lugra_graph *graph) {
  int owner = graph->scope.owner;
  lg_recorded_call *recorded = &graph->calls.at[owner];
  recorded->bodies = graph->scope.body + 1;
  recorded->end = graph->calls.count;
  graph->scope = recorded->scope;
  return lg_check_loop(graph, owner);
}

lugra_status lugra_graph_end(lugra_graph *graph) {
  LG_CHECK(graph);
  if (!graph->depth) return lg_invalid("no node, loop, branch or offer is open");
  switch (graph->frames[--graph->depth]) {
  case LG_IN_USER_NODE: return close_user_node(graph);
  case LG_IN_CONTROL: return close_control(graph);
  default: return lg_replacement_end(graph);
  }
}
