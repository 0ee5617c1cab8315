/* Builds the back end's executable graphs from a plan.
 *
 * Most graphs become a single subgraph. Host-driven tasks cut a graph into several, in program
 * order, so that a launch can run them one after another on its stream. */
#include "core/collective/world.h"
#include "core/graph/graph.h"

/* Estimates of the host memory that a built graph holds, including the driver's. */
enum { BYTES_PER_CALL = 1024, BYTES_PER_GRAPH = 16 << 10 };

/* The back end's executable graphs. They are a resource, so they outlive the plan while they
 * run. */
typedef struct subgraph_list {
  lugra_context *context;
  LG_LIST(void *) natives;
} subgraph_list;

static void subgraphs_release(void *data) {
  subgraph_list *all = data;
  for (int i = 0; i < all->natives.count; i++)
    all->context->backend->graph_destroy(all->context->device, all->natives.at[i]);
  free(all->natives.at);
  free(all);
}

/* All ranks must capture a collective equally often, but one rank alone may plan its graph again.
 * So a collective is captured once, and its recorded call keeps the capture for every build. */
typedef struct capture {
  lugra_context *context;
  void *native;
} capture;

static void capture_release(void *data) {
  capture *kept = data;
  const lugra_context *context = kept->context;
  if (kept->native) context->backend->capture_destroy(context->device, kept->native);
  free(kept);
}

static lugra_status attach_capture(lugra_context *context, lg_recorded_call *recorded,
                                   lg_collective_op *op) {
  if (!recorded->capture) {
    capture *made = calloc(1, sizeof *made);
    if (!made) return lg_no_memory();
    made->context = context;
    LG_TRY(lg_resource_create(context, capture_release, made, &recorded->capture));
  }
  op->capture = &((capture *)recorded->capture->data)->native;
  return LUGRA_OK;
}

lugra_status lg_task_command(const lugra_graph *graph, int task, lg_command *command) {
  lugra_context *context = lg_graph_context(graph);
  const lg_recorded_call *recorded = &graph->calls.at[task];
  LG_TRY(lg_lower(graph->plan->tasks[task].call, command));
  if (command->op.kind != LG_CONTROL) return LUGRA_OK;
  command->op.control.control = recorded->control;
  command->op.control.bodies = recorded->bodies;
  if (!context->backend->control_source) return LUGRA_OK;
  return lg_builtin_function(context, context->backend->control_source, "decide",
                             &command->op.control.helper);
}

/* A device cannot run a loop or branch that contains a host node at any depth, and a collective may
 * contain one. A back end that has `run_node` wants to run all other commands one at a time. */
static void mark_host_driven(lugra_graph *graph) {
  const lugra_context *context = lg_graph_context(graph);
  lg_task *tasks = graph->plan->tasks;
  for (int i = graph->calls.count; i--;) {
    const lg_recorded_call *recorded = &graph->calls.at[i];
    bool one_armed = recorded->control != LUGRA_SWITCH && recorded->bodies == 1;
    bool needs_host =
        recorded->call.type == &lg_host_type || recorded->call.type == &lg_collective_type;
    tasks[i].host_driven |= context->backend->run_node && tasks[i].call && !needs_host;
    tasks[i].host_driven |= lg_on_caller(&recorded->call) ||
                            (recorded->bodies && !(lg_has(context, LUGRA_CONDITIONALS) &&
                                                   (one_armed || lg_has(context, LUGRA_SWITCHES))));
    if (recorded->scope.owner >= 0 && (tasks[i].host_driven || needs_host))
      tasks[recorded->scope.owner].host_driven = true;
  }
}

/* ---- One subgraph ---------------------------------------------------------------------------- */

typedef struct subgraph {
  lg_node *nodes;
  int *after;
  int *oldest; /* for each node: the first task that may still be running when it starts */
  int count, edges;
  lg_arena arguments;
} subgraph;

/* With programmatic dependent launch, a kernel can overlap all its predecessors in a chain of
 * programmatic edges. So none of those may write what the kernel reads early. */
static bool may_start_early(const lugra_graph *graph, const subgraph *sub, const lg_task *task,
                            const lg_node *node) {
  if (!lg_has(lg_graph_context(graph), LUGRA_PROGRAMMATIC) || task->edges != 1 ||
      node->after_count != 1 || node->op.kind != LG_LAUNCH)
    return false;
  const lg_op *before = &sub->nodes[node->after[0]].op;
  return before->kind == LG_LAUNCH && !before->launch.geometry.cooperative &&
         !node->op.launch.geometry.cooperative && task->early_writer < sub->oldest[node->after[0]];
}

/* Copies the op's data out of the context's scratch space, and notes a collective's
 * communicator. */
static lugra_status keep_op(lg_plan *plan, subgraph *sub, lg_op *op) {
  if (op->kind == LG_LAUNCH)
    op->launch.arguments = lg_arena_copy(&sub->arguments, op->launch.arguments, op->launch.size);
  if (op->kind == LG_LIBRARY_CALL)
    op->library_call.arrays = (void *)lg_arena_copy(&sub->arguments, op->library_call.arrays,
                                                    op->library_call.count * sizeof(void *));
  if (op->kind != LG_COLLECTIVE) return lg_arena_status(&sub->arguments);
  lg_collective_op *collective = &op->collective;
  collective->transfers = (void *)lg_arena_copy(&sub->arguments, collective->transfers,
                                                collective->count * sizeof(lg_transfer));
  LG_TRY(lg_arena_status(&sub->arguments));
  for (int i = 0; i < plan->comms.count; i++)
    if (plan->comms.at[i] == collective->comm) return LUGRA_OK;
  return LG_PUSH(plan->comms, collective->comm);
}

/* Adds a node with no edges, in the body of the task `index`. The subgraph starts at `first`. */
static lg_node *new_node(const lugra_graph *graph, subgraph *sub, int index, int first) {
  const lg_recorded_call *recorded = &graph->calls.at[index];
  bool nested = recorded->scope.owner >= first;
  lg_node *node = &sub->nodes[sub->count++];
  *node = (lg_node){.op.kind = LG_NOTHING,
                    .file = lg_file_of(graph, recorded),
                    .line = recorded->line,
                    .owner = nested ? graph->plan->tasks[recorded->scope.owner].node : -1,
                    .body = nested ? recorded->scope.body : 0,
                    .after = sub->after + sub->edges};
  return node;
}

/* Gives the newest node an edge from the node `from`. */
static void add_edge(subgraph *sub, int from) {
  sub->after[sub->edges++] = from;
  sub->nodes[sub->count - 1].after_count++;
}

/* Gives the word of device memory that the task `index` may use as it likes. */
static lugra_status word_of(const lugra_graph *graph, int index, void **word) {
  lg_plan *plan = graph->plan;
  if (!plan->words)
    LG_TRY(lg_allocate(lugra_context_stream(lg_graph_context(graph)), LUGRA_PLACE_DEVICE,
                       (size_t)graph->calls.count * sizeof(int32_t), &plan->words));
  *word = (int32_t *)plan->words->address + index;
  return LUGRA_OK;
}

/* Adds the join that comes before the task `index`. CUDA is very slow to instantiate an empty node
 * that has many edges in and many out, so a join of more than a few nodes clears a word. */
static lugra_status add_join(const lugra_graph *graph, subgraph *sub, int index, int first) {
  enum { FEW_EDGES = 8 };
  const lg_plan *plan = graph->plan;
  lg_node *join = new_node(graph, sub, index, first);
  for (int j = plan->tasks[index].joined.first; j < plan->tasks[index].joined.end; j++)
    if (plan->joined.at[j] >= first) add_edge(sub, plan->tasks[plan->joined.at[j]].node);
  if (join->after_count <= FEW_EDGES) return LUGRA_OK;
  join->op = (lg_op){LG_FILL, .fill = {.count = 1, .size = sizeof(int32_t)}};
  return word_of(graph, index, &join->op.fill.to);
}

static lugra_status add_node(lugra_graph *graph, subgraph *sub, int index, int first) {
  lg_plan *plan = graph->plan;
  lg_task *task = &plan->tasks[index];
  lg_recorded_call *recorded = &graph->calls.at[index];
  lg_command command;
  LG_TRY(lg_task_command(graph, index, &command));
  LG_TRY(keep_op(plan, sub, &command.op));
  if (command.op.kind == LG_COLLECTIVE)
    LG_TRY(attach_capture(lg_graph_context(graph), recorded, &command.op.collective));
  bool joined = task->join > first;
  if (joined && task->join == index) LG_TRY(add_join(graph, sub, index, first));
  task->node = sub->count;
  lg_node *node = new_node(graph, sub, index, first);
  node->op = command.op;
  /* An edge from an earlier stage is left out, because the stream runs the stages in order. */
  for (int e = task->edge; e < task->edge + task->edges; e++)
    if (plan->edges.at[e].from >= first) add_edge(sub, plan->tasks[plan->edges.at[e].from].node);
  if (joined && lg_follows_join(task)) add_edge(sub, plan->tasks[task->join].node - 1);
  node->programmatic = task->programmatic =
      command.waits && may_start_early(graph, sub, task, node);
  sub->oldest[task->node] = node->programmatic ? sub->oldest[node->after[0]] : index;
  task->kind = command.op.kind;
  task->stage = plan->stages.count;
  return LUGRA_OK;
}

static lugra_status build_subgraph(lugra_graph *graph, subgraph *sub, lg_span span) {
  lg_plan *plan = graph->plan;
  subgraph_list *all = plan->subgraphs->data;
  if (!sub->nodes || !sub->after || !sub->oldest) return lg_no_memory();
  for (int i = span.first; i < span.end; i++)
    if (plan->tasks[i].call) LG_TRY(add_node(graph, sub, i, span.first));
  if (!sub->count) return LUGRA_OK;
  void *native;
  LG_TRY(LG_RESERVE(all->natives, 1));
  LG_TRY(LG_DEVICE(all->context, graph_build, sub->nodes, sub->count, &native));
  all->natives.at[all->natives.count++] = native;
  lg_stage stage = {.task = span.first, .end = plan->stages.count + 1, .subgraph = native};
  return LG_PUSH(plan->stages, stage);
}

static lugra_status add_subgraph(lugra_graph *graph, lg_span span) {
  size_t count = (size_t)(span.end - span.first), edges = 1;
  for (int i = span.first; i < span.end; i++) {
    const lg_task *task = &graph->plan->tasks[i];
    edges += (size_t)task->edges;
    if (!task->join) continue;
    count += task->join == i;
    edges += (size_t)(1 + task->joined.end - task->joined.first);
  }
  subgraph sub = {malloc(count * sizeof(lg_node)), malloc(edges * sizeof(int)),
                  malloc(count * sizeof(int)), .count = 0};
  lugra_status status = build_subgraph(graph, &sub, span);
  lg_arena_free(&sub.arguments);
  free(sub.nodes);
  free(sub.after);
  free(sub.oldest);
  return status;
}

/* ---- Stages --------------------------------------------------------------------------------- */

static lugra_status add_stages(lugra_graph *graph, int first, int end) {
  lg_plan *plan = graph->plan;
  const lg_recorded_call *calls = graph->calls.at;
  for (int next = first; first < end; first = next) {
    while (next < end && !plan->tasks[next].host_driven &&
           calls[next].scope.body == calls[first].scope.body)
      next = calls[next].end;
    if (next > first) {
      LG_TRY(add_subgraph(graph, (lg_span){first, next}));
      continue;
    }
    int stage = plan->tasks[first].stage = plan->stages.count;
    next = calls[first].end;
    LG_TRY(LG_PUSH(plan->stages, (lg_stage){.task = first}));
    LG_TRY(add_stages(graph, first + 1, next));
    plan->stages.at[stage].end = plan->stages.count;
  }
  return LUGRA_OK;
}

lugra_status lg_build(lugra_graph *graph) {
  subgraph_list *all = calloc(1, sizeof *all);
  if (!all) return lg_no_memory();
  all->context = lg_graph_context(graph);
  LG_TRY(lg_resource_create(all->context, subgraphs_release, all, &graph->plan->subgraphs));
  lg_resource_add_footprint(graph->plan->subgraphs,
                            BYTES_PER_GRAPH + (size_t)graph->calls.count * BYTES_PER_CALL);
  mark_host_driven(graph);
  return add_stages(graph, 0, graph->calls.count);
}
