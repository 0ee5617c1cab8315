/* Collects the accesses of a whole launch, which order it against other work. They also tell
 * whether a parameter's new array changes which arrays overlap. */
#include "core/graph/graph.h"

/* ---- Collecting ------------------------------------------------------------------------------ */

/* Adds one range for each buffer, which covers all its reads, or all its writes. */
static lugra_status add_ranges(lugra_graph *graph, bool write) {
  lg_plan *plan = graph->plan;
  lg_launch_accesses *accesses = &plan->launch_accesses;
  uint64_t stamp = ++lg_graph_context(graph)->serial;
  for (int a = 0; a < plan->accesses.count; a++) {
    lg_access access = plan->accesses.at[a];
    if (access.write != write || access.widened || access.buffer->role == LG_TEMPORARY ||
        access.buffer == &plan->all_memory)
      continue;
    if (access.buffer->stamp != stamp) {
      access.buffer->stamp = stamp;
      access.buffer->slot = accesses->ranges.count;
      LG_TRY(LG_PUSH(accesses->ranges, access));
    }
    lg_access *range = &accesses->ranges.at[access.buffer->slot];
    range->begin = LG_MIN(range->begin, access.begin);
    range->end = LG_MAX(range->end, access.end);
  }
  return LUGRA_OK;
}

static lugra_status add_index(lg_launch_accesses *accesses, int params) {
  accesses->previous = malloc(accesses->ranges.count * sizeof *accesses->previous);
  accesses->of_param = calloc(params, sizeof *accesses->of_param);
  if (!accesses->previous || !accesses->of_param) return lg_no_memory();
  for (int r = 0; r < accesses->ranges.count; r++) {
    lg_access range = accesses->ranges.at[r];
    accesses->previous[r] = lg_resolve(range);
    LG_TRY(lg_table_add(&accesses->by_memory, (uintptr_t)accesses->previous[r].buffer));
    if (range.buffer->role != LG_PLACEHOLDER) continue;
    lg_param_ranges *own = &accesses->of_param[range.buffer->index];
    own->at[own->count++] = r;
  }
  return LUGRA_OK;
}

lugra_status lg_launch_accesses_make(lugra_graph *graph) {
  lg_plan *plan = graph->plan;
  lg_launch_accesses *accesses = &plan->launch_accesses;
  LG_TRY(add_ranges(graph, false));
  LG_TRY(add_ranges(graph, true));
  for (int place = 0; place < LUGRA_PLACES; place++)
    if (plan->allocations[place])
      LG_TRY(LG_PUSH(accesses->ranges, lg_touch_all(plan->allocations[place], true)));
  if (plan->words) LG_TRY(LG_PUSH(accesses->ranges, lg_touch_all(plan->words, true)));
  /* Each launch counts as writing the subgraphs, so two launches of a graph never overlap. */
  LG_TRY(LG_PUSH(accesses->ranges, lg_touch_all(plan->subgraphs, true)));
  return graph->params.count ? add_index(accesses, graph->params.count) : LUGRA_OK;
}

void lg_launch_accesses_free(lg_launch_accesses *accesses) {
  lg_table_free(&accesses->by_memory);
  free(accesses->ranges.at);
  free(accesses->moved.at);
  free(accesses->previous);
  free(accesses->of_param);
}

/* ---- Changing a parameter -------------------------------------------------------------------- */

static bool same_length(lg_access a, lg_access b) { return a.end - a.begin == b.end - b.begin; }

/* Two ranges need the same edges as before if they conflicted neither then nor now, or if they
 * conflict both times with the same lengths and the same distance between them. */
static bool same_overlap(const lg_launch_accesses *accesses, int r, int s) {
  lg_access a = lg_resolve(accesses->ranges.at[r]), b = lg_resolve(accesses->ranges.at[s]);
  lg_access old_a = accesses->previous[r], old_b = accesses->previous[s];
  if (accesses->ranges.at[r].buffer == accesses->ranges.at[s].buffer) return true;
  if (!lg_conflict(a, b)) return !lg_conflict(old_a, old_b);
  return lg_conflict(old_a, old_b) && a.begin - b.begin == old_a.begin - old_b.begin &&
         same_length(a, old_a) && same_length(b, old_b);
}

/* Comparing pairs takes quadratic time if many parameters view one buffer. So it stops after this
 * many pairs, and lg_launch_accesses_end_moves() sorts all the ranges instead. */
static bool too_many_pairs(const lg_launch_accesses *accesses) {
  return accesses->comparisons > 16384 + 16 * (int64_t)accesses->ranges.count;
}

static bool same_overlaps_in(lg_launch_accesses *accesses, int r, const lg_buffer *memory) {
  for (int s = -1; (s = lg_table_find(&accesses->by_memory, (uintptr_t)memory, s)) >= 0;
       accesses->comparisons++)
    if (!same_overlap(accesses, r, s)) return false;
  return true;
}

bool lg_launch_accesses_move(lg_launch_accesses *accesses, const lugra_param *param) {
  const lg_param_ranges *own = &accesses->of_param[param->index];
  for (int i = 0; i < own->count; i++) {
    int r = own->at[i];
    if (param->resized) accesses->ranges.at[r].end = param->placeholder->span;
    if (LG_PUSH(accesses->moved, accesses->ranges.at[r])) return false;
    if (too_many_pairs(accesses)) continue;
    const lg_buffer *memory = lg_resolve(accesses->ranges.at[r]).buffer;
    if (!same_overlaps_in(accesses, r, accesses->previous[r].buffer) ||
        !same_overlaps_in(accesses, r, memory))
      return false;
    lg_table_rekey(&accesses->by_memory, r, (uintptr_t)memory);
  }
  return true;
}

/* Where a range is on one side of a change, and where it is on the other. */
typedef struct move {
  lg_access here, there;
} move;

static int by_address(const void *left, const void *right) {
  const lg_access *a = &((const move *)left)->here, *b = &((const move *)right)->here;
  if (a->buffer != b->buffer) return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
  return (a->begin > b->begin) - (a->begin < b->begin);
}

/* Whether each run of overlapping ranges that includes a write moves as one piece. */
static bool move_together(move *moves, int count) {
  qsort(moves, count, sizeof *moves, by_address);
  for (int first = 0, next; first < count; first = next) {
    lg_access run = moves[first].here, target = moves[first].there;
    bool together = true;
    for (next = first + 1; next < count && lg_overlaps(run, moves[next].here); next++) {
      const move *other = &moves[next];
      run.end = LG_MAX(run.end, other->here.end);
      run.write |= other->here.write;
      together &= same_length(moves[first].here, target) &&
                  same_length(other->here, other->there) && other->there.buffer == target.buffer &&
                  other->there.begin - target.begin == other->here.begin - run.begin;
    }
    if (run.write && !together) return false;
  }
  return true;
}

static __attribute__((noinline)) bool same_overlaps_by_sorting(lg_launch_accesses *accesses) {
  int count = accesses->ranges.count;
  move *moves = malloc(count * sizeof *moves);
  bool same = moves;
  lg_table_free(&accesses->by_memory);
  for (int r = 0; same && r < count; r++) {
    moves[r] = (move){lg_resolve(accesses->ranges.at[r]), accesses->previous[r]};
    same = !lg_table_add(&accesses->by_memory, (uintptr_t)moves[r].here.buffer);
  }
  same = same && move_together(moves, count);
  for (int r = 0; same && r < count; r++) moves[r] = (move){moves[r].there, moves[r].here};
  same = same && move_together(moves, count);
  free(moves);
  return same;
}

bool lg_launch_accesses_end_moves(lg_launch_accesses *accesses) {
  bool all_compared = !too_many_pairs(accesses);
  accesses->comparisons = 0;
  return all_compared || same_overlaps_by_sorting(accesses);
}

void lg_launch_accesses_settle(lg_launch_accesses *accesses, const lugra_param *param) {
  const lg_param_ranges *own = &accesses->of_param[param->index];
  for (int i = 0; i < own->count; i++)
    accesses->previous[own->at[i]] = lg_resolve(accesses->ranges.at[own->at[i]]);
}
