/* Unrolls loops of small kernels, because each round of a conditional node costs as much as several
 * such kernels.
 *
 * A round is one iteration of the loop. Every command of the body becomes the launch of a guarded
 * variant (see lg_guard), which does nothing if the loop has ended. The body may change the flag in
 * the middle of a round. So the round's first kernel, its head, copies the flag, and the later
 * kernels test that copy.
 *
 * A skipped round still takes time. So the rounds are in batches, with a conditional node before
 * each but the first. The first batches are short, so that a loop that ends early skips few rounds:
 *
 *   2 rounds; if flag { 3 rounds; if flag { 11 rounds; while flag { 16 rounds } } } */
#include "core/graph/subgraph.h"

enum {
  MOST_STEPS = 11,   /* commands in a body, and a head */
  MOST_BATCHES = 7,  /* each is one more level of conditional nodes */
  MOST_UPDATES = 20, /* nodes that a new value of a parameter may have to update */
  FEW_ROUNDS = 5,    /* a loop that ends within these is no slower for being unrolled */
  MOST_TINY_BYTES = 256
};

/* Times in microseconds on an H200. Only their ratios matter. */
static const double SAVED_PER_ROUND = 3.5; /* by unrolling */
static const double BATCH_COST = 5;        /* the conditional node before a batch */
static const double SKIPPED_KERNEL = 0.68; /* a kernel whose guard ends it */
static const double SKIPPED_BLOCK = 0.13;  /* each of its blocks on one multiprocessor */
static const double NO_TRIGGER = 0.25;     /* what a kernel adds by not triggering the next */
static const double LONG_BATCH = 30;       /* a batch this long hides BATCH_COST, so is the last */

/* How much slower a loop of more than FEW_ROUNDS may get, if it ends in a batch's first round. */
static const double MOST_SLOWDOWN = 0.3;

/* One kernel of a round. A set of steps has a bit for each. */
typedef struct step {
  int task;                  /* the loop itself, for a head that only copies the flag */
  unsigned after, ancestors; /* the steps that it follows directly, and at any distance */
  bool writes_flag;
  bool tiny; /* it is one block that touches a few numbers, so it takes hardly any time */
  lg_guard guard;
  lg_op op;
} step;

typedef struct round_plan {
  lg_subgraph *sub;
  int loop;
  lugra_array *flag;
  step steps[MOST_STEPS]; /* in program order, except for an added head */
  int count, head;
  int with_params; /* how many steps use a parameter */
  double skipped;  /* the time that the round takes if the loop has ended */
  int batches, rounds[MOST_BATCHES];
} round_plan;

/* ---- Planning a round ----------------------------------------------------------------------- */

/* Fills in what a step's command tells, and clears `*can` unless it is a small launch, copy or
 * fill. */
static void describe_step(round_plan *round, step *added, const lg_command *command, bool *can) {
  const lg_op *op = &command->op;
  const lg_access_set *accesses = &command->accesses;
  size_t bytes = 0;
  added->writes_flag = accesses->everything;
  for (int a = 0; a < accesses->count; a++) {
    added->writes_flag |= lg_conflict(accesses->at[a], lg_touch(round->flag, false, ""));
    bytes += LG_MIN(accesses->at[a].end - accesses->at[a].begin, MOST_TINY_BYTES + 1);
  }
  added->tiny = !accesses->everything && bytes <= MOST_TINY_BYTES;
  round->skipped += SKIPPED_KERNEL;
  if (op->kind != LG_LAUNCH) {
    *can = lg_is_small_copy(command);
    return;
  }
  const unsigned *grid = op->launch.geometry.grid;
  const lugra_context *context = lg_graph_context(round->sub->graph);
  added->tiny &= grid[0] == 1 && grid[1] == 1 && grid[2] == 1;
  round->skipped += SKIPPED_BLOCK * lg_blocks_per_sm(context, &op->launch);
  *can = lg_suits_variant(context, op, LG_GUARDED);
}

static lugra_status list_steps(round_plan *round, bool *can) {
  const lugra_graph *graph = round->sub->graph;
  const lg_plan *plan = graph->plan;
  for (int i = round->loop + 1; *can && i < graph->calls.at[round->loop].end; i++) {
    const lg_task *task = &plan->tasks[i];
    if (!task->call) continue;
    *can = round->count < MOST_STEPS - 1 && !task->join;
    if (!*can) break;
    step *added = &round->steps[round->count];
    added->task = i;
    for (int e = task->edge; e < task->edge + task->edges; e++)
      for (int s = 0; s < round->count; s++) {
        if (round->steps[s].task != plan->edges.at[e].from) continue;
        added->after |= 1u << s;
        added->ancestors |= 1u << s | round->steps[s].ancestors;
      }
    round->count++;
    round->with_params += graph->calls.at[i].uses_params;
    lg_command command;
    LG_TRY(lg_task_command(graph, i, &command));
    describe_step(round, added, &command, can);
  }
  return LUGRA_OK;
}

/* All threads of the head must see the same flag. So the head must not write it, and it must not be
 * in memory that the host can change at any time. All other steps will follow the head, so they
 * must do that already, or the wait must be too short to matter. */
static bool can_be_head(const round_plan *round, int head) {
  const step *steps = round->steps;
  bool can = !steps[head].after && !steps[head].writes_flag &&
             lg_resolve(lg_touch(round->flag, false, "")).buffer->place == LUGRA_PLACE_DEVICE;
  for (int s = 0; s < round->count; s++)
    can &= s == head || steps[s].ancestors >> head & 1 || steps[s].tiny || steps[head].tiny;
  return can;
}

/* A trigger hides the time that the next kernel takes to start. But that kernel's blocks then go
 * wherever there is room at the moment, which spreads parallel kernels unevenly. */
static void choose_triggers(round_plan *round) {
  for (int s = 0; s < round->count; s++) {
    step *each = &round->steps[s];
    bool alone = true;
    for (int other = 0; other < round->count; other++)
      alone &= other == s || each->tiny || round->steps[other].tiny ||
               each->ancestors >> other & 1 || round->steps[other].ancestors >> s & 1;
    each->guard.trigger = alone;
    if (!alone) round->skipped += NO_TRIGGER;
  }
}

static void choose_head(round_plan *round) {
  while (round->head < round->count && !can_be_head(round, round->head)) round->head++;
  if (round->head == round->count) {
    round->steps[round->count++].task = round->loop;
    round->skipped += SKIPPED_KERNEL;
  }
  for (int s = 0; s < round->count; s++)
    if (s != round->head && !round->steps[s].after) round->steps[s].after = 1u << round->head;
}

/* Makes each batch as long as it can be, such that a loop that ends in its first round has saved
 * enough to pay for the conditional nodes and the skipped rounds. Returns false if unrolling would
 * gain nothing. */
static bool choose_batches(round_plan *round) {
  int most = round->with_params ? MOST_UPDATES / round->with_params : INT32_MAX, before = 0;
  int longest = (int)(LONG_BATCH / round->skipped) + 1;
  for (bool last = false; !last; before += round->rounds[round->batches++]) {
    double spare = (before + 1) * SAVED_PER_ROUND - round->batches * BATCH_COST;
    if (before >= FEW_ROUNDS)
      spare += MOST_SLOWDOWN * (before + 1) * (round->skipped + SAVED_PER_ROUND);
    int rounds = LG_MIN(1 + (int)(LG_MAX(spare, 0) / round->skipped), longest);
    last = rounds == longest || round->batches == MOST_BATCHES - 1 || before + 2 * rounds > most;
    round->rounds[round->batches] = LG_MIN(rounds, most - before);
  }
  return round->batches > 1 && round->rounds[round->batches - 1] > 1;
}

/* A guard tests the aligned word that holds the flag, of which a bool is only one byte. */
static lugra_status make_guard(const round_plan *round, bool of_head, lg_guard *guard) {
  size_t offset = (uintptr_t)lg_address(round->flag) % sizeof guard->mask;
  void *copy;
  LG_TRY(lg_word_of(round->sub->graph, round->loop, &copy));
  guard->word = of_head ? lg_address(round->flag) - offset : copy;
  guard->copy = of_head ? copy : NULL;
  memset((char *)&guard->mask + offset, 0xff, round->flag->span);
  return LUGRA_OK;
}

/* Gives a step its op, and clears `*can` if its kernel has no variant. */
static lugra_status make_op(const round_plan *round, step *each, bool *can) {
  const lugra_graph *graph = round->sub->graph;
  lugra_context *context = lg_graph_context(graph);
  LG_TRY(make_guard(round, each == &round->steps[round->head], &each->guard));
  if (each->task == round->loop) {
    lg_geometry one = {.grid = {1, 1, 1}, .block = {1, 1, 1}};
    each->op = (lg_op){LG_LAUNCH, .launch = {NULL, one, &each->guard, offsetof(lg_guard, mask)}};
    LG_TRY(lg_builtin_function(context, "#include <lugra/ops/start_round.cu>", "start_round",
                               &each->op.launch.function));
  } else {
    lg_command command;
    LG_TRY(lg_task_command(graph, each->task, &command));
    LG_TRY(lg_use_variant(graph, each->task, each->guard, &command, can));
    each->op = command.op;
  }
  return lg_keep_op(round->sub, &each->op);
}

/* ---- Adding the nodes ----------------------------------------------------------------------- */

/* The head's node comes first in its round. */
static int position_of(const round_plan *round, int s) {
  return s == round->head ? 0 : s + (s < round->head);
}

static lugra_status follow(const round_plan *round, int first, unsigned steps) {
  for (int s = 0; s < round->count; s++)
    if (steps >> s & 1) LG_TRY(LG_PUSH(round->sub->after, first + position_of(round, s)));
  return LUGRA_OK;
}

static lugra_status add_step(const round_plan *round, const step *each, int first, lg_scope scope) {
  lg_subgraph *sub = round->sub;
  LG_TRY(follow(round, first, each->after));
  bool programmatic = lg_follows_kernels(sub);
  LG_TRY(lg_add_node(sub, each->task, scope, &each->op));
  sub->nodes.at[sub->nodes.count - 1].programmatic = programmatic;
  return LUGRA_OK;
}

/* Adds a round after the pending edges, and leaves edges from its last kernels pending. */
static lugra_status add_round(const round_plan *round, lg_scope scope) {
  int first = round->sub->nodes.count;
  unsigned followed = 0;
  LG_TRY(LG_PUSH(round->sub->graph->plan->rounds, first));
  LG_TRY(add_step(round, &round->steps[round->head], first, scope));
  for (int s = 0; s < round->count; s++) {
    if (s != round->head) LG_TRY(add_step(round, &round->steps[s], first, scope));
    followed |= round->steps[s].after;
  }
  return follow(round, first, ~followed);
}

static lugra_status add_batches(const round_plan *round, lg_scope scope) {
  lg_subgraph *sub = round->sub;
  lg_command decision;
  LG_TRY(lg_task_command(sub->graph, round->loop, &decision));
  for (int batch = 0; batch < round->batches; batch++) {
    if (batch) {
      decision.op.control.control = batch < round->batches - 1 ? LUGRA_WHEN : LUGRA_LOOP;
      LG_TRY(lg_add_node(sub, round->loop, scope, &decision.op));
      scope = (lg_scope){sub->nodes.count - 1, 0};
    }
    if (batch == 1) sub->graph->plan->tasks[round->loop].node = scope.owner; /* it ends last */
    for (int i = 0; i < round->rounds[batch]; i++) LG_TRY(add_round(round, scope));
  }
  sub->after.count = sub->pending;
  return LUGRA_OK;
}

/* Notes where the tasks' nodes are, for lg_update_task(). */
static lugra_status note_tasks(const round_plan *round, lg_span rounds) {
  lg_plan *plan = round->sub->graph->plan;
  const lg_node *first = &round->sub->nodes.at[plan->rounds.at[rounds.first]];
  for (int s = 0; s < round->count && round->steps[s].task != round->loop; s++) {
    lg_task *task = &plan->tasks[round->steps[s].task];
    task->kind = LG_LAUNCH;
    task->stage = plan->stages.count;
    task->node = position_of(round, s);
    task->programmatic = first[task->node].programmatic;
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
  /* Every round holds the flag's address, so the flag must not be a parameter. */
  bool can = lg_has(context, LUGRA_PROGRAMMATIC) && !context->backend->counts_launches &&
             !recorded->uses_params;
  LG_TRY(list_steps(&round, &can));
  if (!can) return LUGRA_OK;
  choose_triggers(&round);
  choose_head(&round);
  can = choose_batches(&round);
  for (int s = 0; can && s < round.count; s++) LG_TRY(make_op(&round, &round.steps[s], &can));
  if (!can) return LUGRA_OK;
  int first = plan->rounds.count;
  LG_TRY(add_batches(&round, scope));
  plan->tasks[loop].unrolled = true;
  return note_tasks(&round, (lg_span){first, plan->rounds.count});
}
