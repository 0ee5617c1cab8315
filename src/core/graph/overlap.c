/* Lets the kernels of a graph start before those ahead of them have ended, with programmatic
 * dependent launch. A kernel that does not wait for them itself is launched as its variant, which
 * does: see lg_guard in compile/program.h. */
#include "core/graph/subgraph.h"

/* These limits are in blocks for each multiprocessor. Starting early saves a fixed time, while the
 * variant's prologue and its trigger cost time in each block. */
enum { MOST_BLOCKS_FOR_VARIANT = 16, MOST_BLOCKS_FOR_TRIGGER = 2 };

enum { MOST_EDGES = 1 };

double lg_blocks_each(const lugra_context *context, const lg_launch_op *launch) {
  const unsigned *grid = launch->geometry.grid;
  return (double)grid[0] * grid[1] * grid[2] / context->info.multiprocessors;
}

static bool can_overlap(const lg_op *op) {
  return op->kind == LG_LAUNCH && !op->launch.geometry.cooperative;
}

bool lg_follows_kernels(const lg_subgraph *sub) {
  int count = sub->after.count - sub->pending;
  if (!lg_has(lg_graph_context(sub->graph), LUGRA_PROGRAMMATIC) || count > MOST_EDGES) return false;
  for (int e = sub->pending; e < sub->after.count; e++)
    if (!can_overlap(&sub->nodes.at[sub->after.at[e]].op)) return false;
  return count > 0;
}

/* A kernel is either a launcher's, or one that the core launches itself. */
static lugra_status find_variant(const lugra_context *context, const lg_call *call,
                                 const void *plain, void **variant) {
  if (call && call->type == &lg_launch_type) {
    const lugra_kernel *kernel = ((const lugra_launcher *)call->subject)->kernel;
    return lg_variant_function(kernel->code, &kernel->signature, variant);
  }
  const lg_builtin *builtin = context->builtins.at;
  while (builtin->function != plain) builtin++;
  return lg_variant_function(builtin->code, builtin->signature, variant);
}

lugra_status lg_use_variant(lugra_context *context, const lg_call *call, lg_guard guard,
                            lg_command *command, bool *done) {
  lg_launch_op *launch = &command->op.launch;
  *done = false;
  if (!can_overlap(&command->op)) return LUGRA_OK;
  size_t offset = (launch->size + 7) / 8 * 8;
  void *variant = NULL;
  if (offset + sizeof guard <= LG_MAX_ARGUMENT_BYTES)
    LG_TRY(find_variant(context, call, launch->function, &variant));
  if (!variant) return LUGRA_OK;
  guard.trigger = lg_blocks_each(context, launch) <= MOST_BLOCKS_FOR_TRIGGER;
  memcpy(context->arguments + offset, &guard, sizeof guard);
  launch->function = variant;
  launch->size = offset + sizeof guard;
  *done = true;
  return LUGRA_OK;
}

lugra_status lg_start_early(lg_subgraph *sub, int index, lg_command *command, int *oldest) {
  lugra_context *context = lg_graph_context(sub->graph);
  lg_plan *plan = sub->graph->plan;
  lg_task *task = &plan->tasks[index];
  *oldest = index;
  if (!can_overlap(&command->op) || !lg_follows_kernels(sub)) return LUGRA_OK;
  /* A kernel that waits itself can overlap all its predecessors in a chain of programmatic edges.
   * So none of those may write what it reads early. */
  int running = index;
  for (int e = sub->pending; e < sub->after.count; e++)
    running = LG_MIN(running, sub->oldest.at[sub->after.at[e]]);
  task->programmatic = command->waits && task->early_writer < running;
  if (task->programmatic) *oldest = running;
  if (task->programmatic || lg_blocks_each(context, &command->op.launch) > MOST_BLOCKS_FOR_VARIANT)
    return LUGRA_OK;
  lg_guard always = {.mask = 1};
  LG_TRY(lg_use_variant(context, task->call, always, command, &task->programmatic));
  if (!task->programmatic) return LUGRA_OK;
  task->variant = plan->variants.count;
  return LG_PUSH(plan->variants, (lg_variant_use){.guard = always});
}

bool lg_update_task(const lugra_graph *graph, int index) {
  lugra_context *context = lg_graph_context(graph);
  const lg_plan *plan = graph->plan;
  const lg_task *task = &plan->tasks[index];
  lg_command command;
  if (lg_task_command(graph, index, &command) || command.op.kind != task->kind) return false;
  if (task->kind == LG_NOTHING) return true;
  lg_span rounds = {0, 0};
  if (task->variant >= 0) {
    const lg_variant_use *use = &plan->variants.at[task->variant];
    bool done;
    if (lg_copy_by_kernel(context, &command) ||
        lg_use_variant(context, task->call, use->guard, &command, &done) || !done)
      return false;
    rounds = use->rounds;
  }
  do {
    int node = task->node + (rounds.end ? plan->rounds.at[rounds.first] : 0);
    if (!context->backend->graph_update(context->device, plan->stages.at[task->stage].subgraph,
                                        node, &command.op))
      return false;
  } while (++rounds.first < rounds.end);
  return true;
}
