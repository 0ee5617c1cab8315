/* Unrolls loops of small kernels, because each round of a conditional node costs as much as several
 * such kernels.
 *
 * Every command of the body becomes the launch of a variant (see lg_guard), which does nothing if
 * the loop has ended. The body may change the flag in the middle of a round. So the round's first
 * kernel, the head, copies the flag to a word of the plan's, and the later kernels test that copy.
 *
 * Skipped rounds still take time, so the number of rounds between two decisions starts small:
 *
 *   2 rounds; if flag { 4 rounds; if flag { 8 rounds; while flag { 16 rounds } } } */
#include "core/graph/subgraph.h"

enum { MOST_STEPS = 16, MOST_STAGES = 4, MOST_ROUNDS = 16 };

/* Microseconds on an H200. Only their ratios matter. */
static const double DECISION = 4, SKIPPED_KERNEL = 0.7, SKIPPED_BLOCK = 0.085;

/* One kernel of a round. A set of steps has a bit for each. */
typedef struct step {
  int task; /* the loop itself, for a head that only copies the flag */
  unsigned after, ancestors;
  bool writes_flag;
  lg_guard guard;
  lg_op op;
} step;

typedef struct round_plan {
  lg_subgraph *sub;
  int loop;
  lugra_array *flag;
  step steps[MOST_STEPS];
  int count;
  unsigned followed; /* the steps that another comes after */
  double skipped;    /* the time that the round takes if the loop has ended */
} round_plan;

/* ---- Planning a round ----------------------------------------------------------------------- */

/* A guard tests the aligned word that holds the flag, since a bool is only one byte of that. */
static const void *flag_word(const lugra_array *flag) {
  return lg_address(flag) - (uintptr_t)lg_address(flag) % sizeof(uint32_t);
}

static uint32_t flag_mask(const lugra_array *flag) {
  uint32_t mask = 0;
  memset((char *)&mask + (uintptr_t)lg_address(flag) % sizeof mask, 0xff, flag->span);
  return mask;
}

/* Lowers a step to a launch, if it can be one. The head that the core adds fills nothing. */
static lugra_status lower(const round_plan *round, const step *each, lg_command *command) {
  lugra_context *context = lg_graph_context(round->sub->graph);
  if (each->task != round->loop) {
    LG_TRY(lg_task_command(round->sub->graph, each->task, command));
    return lg_copy_by_kernel(context, command);
  }
  lg_geometry one = {.grid = {1, 1, 1}, .block = {1, 1, 1}};
  *command = (lg_command){.op = {LG_LAUNCH, .launch = {NULL, one, context->arguments, 0}}};
  return lg_builtin_function(context, "__global__ void start_round() {}", "start_round",
                             &command->op.launch.function);
}

static bool writes_flag(const round_plan *round, lg_access_set accesses) {
  for (int a = 0; a < accesses.count; a++)
    if (lg_conflict(accesses.at[a], lg_touch(round->flag, false, ""))) return true;
  return accesses.everything;
}

/* Returns the microseconds that a command takes if it is skipped, or many if it cannot be. */
static double skipped_time(const lugra_context *context, const lg_command *command) {
  const lg_op *op = &command->op;
  if (op->kind == LG_LAUNCH)
    return SKIPPED_KERNEL + SKIPPED_BLOCK * lg_blocks_each(context, &op->launch);
  return lg_is_small_copy(command) ? SKIPPED_KERNEL : 1e6;
}

/* Lists the body's steps after a head that only copies the flag. It clears `*can` if there are too
 * many, or if one is no small kernel, copy or fill. */
static lugra_status list_steps(round_plan *round, bool *can) {
  const lugra_graph *graph = round->sub->graph;
  const lg_plan *plan = graph->plan;
  round->steps[round->count++] = (step){.task = round->loop};
  for (int i = round->loop + 1; *can && i < graph->calls.at[round->loop].end; i++) {
    const lg_task *task = &plan->tasks[i];
    if (!task->call) continue;
    *can = round->count < MOST_STEPS && !task->join;
    if (!*can) break;
    lg_command command;
    LG_TRY(lg_task_command(graph, i, &command));
    step *added = &round->steps[round->count];
    *added = (step){i, .after = !task->edges, .writes_flag = writes_flag(round, command.accesses)};
    for (int e = task->edge; e < task->edge + task->edges; e++)
      for (int s = 1; s < round->count; s++)
        added->after |= (unsigned)(round->steps[s].task == plan->edges.at[e].from) << s;
    round->count++;
    round->skipped += skipped_time(lg_graph_context(graph), &command);
    *can = round->skipped < 3 * DECISION;
  }
  return LUGRA_OK;
}

/* The body's first kernel can be the head if all others follow it, and if all of its threads see
 * the same flag. The host may change a flag that is not in device memory at any time. */
static void choose_head(round_plan *round) {
  step *steps = round->steps;
  bool needed = steps[1].writes_flag || round->flag->buffer->place != LUGRA_PLACE_DEVICE;
  for (int s = 2; s < round->count; s++) needed |= steps[s].after & 1;
  if (needed) {
    round->skipped += SKIPPED_KERNEL;
    return;
  }
  round->count--;
  for (int s = 0; s < round->count; s++) {
    steps[s] = steps[s + 1];
    steps[s].after >>= 1;
  }
}

/* A kernel starts only when those that it follows have waited. So one that follows more than the
 * head can load the copy while it waits. */
static lugra_status set_guards(round_plan *round) {
  void *copy;
  LG_TRY(lg_word_of(round->sub->graph, round->loop, &copy));
  unsigned before_writers = round->flag->buffer->place == LUGRA_PLACE_DEVICE ? ~0u : 0;
  for (int s = 0; s < round->count; s++) {
    step *each = &round->steps[s];
    round->followed |= each->ancestors = each->after;
    for (int earlier = 0; earlier < s; earlier++)
      if (each->after >> earlier & 1) each->ancestors |= round->steps[earlier].ancestors;
    if (each->writes_flag) before_writers &= each->ancestors;
  }
  for (int s = 0; s < round->count; s++) {
    lg_guard *guard = &round->steps[s].guard;
    *guard = !s                          ? (lg_guard){.late = flag_word(round->flag), .copy = copy}
             : round->steps[s].after > 1 ? (lg_guard){.early = copy}
             : before_writers >> s & 1   ? (lg_guard){.early = flag_word(round->flag)}
                                         : (lg_guard){.late = copy};
    guard->mask = flag_mask(round->flag);
  }
  return LUGRA_OK;
}

/* Gives each step its op, and clears `*can` if a kernel has no variant. */
static lugra_status find_variants(round_plan *round, bool *can) {
  const lugra_graph *graph = round->sub->graph;
  for (step *each = round->steps; *can && each < round->steps + round->count; each++) {
    lg_command command;
    LG_TRY(lower(round, each, &command));
    LG_TRY(lg_use_variant(lg_graph_context(graph), graph->plan->tasks[each->task].call, each->guard,
                          &command, can));
    each->op = command.op;
    LG_TRY(lg_keep_op(round->sub, &each->op));
  }
  return LUGRA_OK;
}

/* Writes the number of rounds of each stage, and returns the number of stages. A loop that ends in
 * a stage's first round must have saved the time of its skipped rounds by then. */
static int choose_stages(double skipped, int *rounds) {
  int stages = 0;
  for (int before = 0; stages < MOST_STAGES; before += rounds[stages++]) {
    double saved = (before + 1 - stages) * DECISION;
    rounds[stages] = LG_MIN(1 + (int)(saved / skipped), MOST_ROUNDS);
  }
  return stages;
}

/* ---- Adding the nodes ----------------------------------------------------------------------- */

static lugra_status follow(lg_subgraph *sub, int head, unsigned steps) {
  for (int s = 0; steps >> s; s++)
    if (steps >> s & 1) LG_TRY(LG_PUSH(sub->after, head + s));
  return LUGRA_OK;
}

/* Adds a round after the pending edges, and leaves edges from its last kernels pending. */
static lugra_status add_round(const round_plan *round, lg_scope scope) {
  lg_subgraph *sub = round->sub;
  int head = sub->nodes.count;
  LG_TRY(LG_PUSH(sub->graph->plan->rounds, head));
  for (int s = 0; s < round->count; s++) {
    LG_TRY(follow(sub, head, round->steps[s].after));
    bool programmatic = lg_follows_kernels(sub);
    LG_TRY(lg_add_node(sub, round->steps[s].task, scope, &round->steps[s].op));
    sub->nodes.at[head + s].programmatic = programmatic;
  }
  return follow(sub, head, ~round->followed & ((1u << round->count) - 1));
}

static lugra_status add_stages(const round_plan *round, lg_scope scope) {
  lg_subgraph *sub = round->sub;
  lg_task *loop = &sub->graph->plan->tasks[round->loop];
  int rounds[MOST_STAGES], stages = choose_stages(round->skipped, rounds);
  lg_command decision;
  LG_TRY(lg_task_command(sub->graph, round->loop, &decision));
  for (int stage = 0; stage < stages; stage++) {
    if (stage) {
      decision.op.control.control = stage < stages - 1 ? LUGRA_WHEN : LUGRA_LOOP;
      LG_TRY(lg_add_node(sub, round->loop, scope, &decision.op));
      scope = (lg_scope){sub->nodes.count - 1, 0};
    }
    if (stage == 1) loop->node = scope.owner; /* it holds all that follows */
    for (int i = 0; i < rounds[stage]; i++) LG_TRY(add_round(round, scope));
  }
  sub->after.count = sub->pending;
  return LUGRA_OK;
}

/* Notes where the tasks' nodes are, for lg_update_task(). */
static lugra_status note_tasks(const round_plan *round, lg_span rounds) {
  lg_plan *plan = round->sub->graph->plan;
  for (int s = 0; s < round->count; s++) {
    if (round->steps[s].task == round->loop) continue;
    lg_task *task = &plan->tasks[round->steps[s].task];
    lg_command command;
    LG_TRY(lg_task_command(round->sub->graph, round->steps[s].task, &command));
    task->kind = command.op.kind;
    task->stage = plan->stages.count;
    task->node = s;
    task->programmatic =
        task->edges && round->sub->nodes.at[plan->rounds.at[rounds.first] + s].programmatic;
    task->variant = plan->variants.count;
    LG_TRY(LG_PUSH(plan->variants, (lg_variant_use){round->steps[s].guard, rounds}));
  }
  return LUGRA_OK;
}

lugra_status lg_unroll(lg_subgraph *sub, int loop, lg_scope scope) {
  const lugra_context *context = lg_graph_context(sub->graph);
  const lg_recorded_call *recorded = &sub->graph->calls.at[loop];
  lg_plan *plan = sub->graph->plan;
  round_plan round = {sub, loop, recorded->call.operands.as.items[0].as.array, .count = 0};
  /* Every node holds the flag's address, so it must not be a parameter. */
  bool can = lg_has(context, LUGRA_PROGRAMMATIC) && !context->backend->counts_launches &&
             round.flag->buffer->role != LG_PLACEHOLDER;
  LG_TRY(list_steps(&round, &can));
  if (!can) return LUGRA_OK;
  choose_head(&round);
  LG_TRY(set_guards(&round));
  LG_TRY(find_variants(&round, &can));
  if (!can) return LUGRA_OK;
  int first = plan->rounds.count;
  LG_TRY(add_stages(&round, scope));
  plan->tasks[loop].unrolled = true;
  return note_tasks(&round, (lg_span){first, plan->rounds.count});
}
