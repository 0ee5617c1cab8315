/* What a whole launch touches, and whether a parameter's new array changes what overlaps. */
#include "core/graph/graph.h"

/* ---- Making --------------------------------------------------------------------------------- */

/* For each buffer, one range for its reads and one for its writes. */
static lugra_status add_ranges(lugra_graph *graph, bool write) {
  lg_plan *plan = graph->plan;
  lg_summary *summary = &plan->summary;
  uint64_t stamp = ++lg_graph_context(graph)->serial;
  for (int a = 0; a < plan->accesses.count; a++) {
    lg_access access = plan->accesses.at[a];
    if (access.write != write || access.buffer->role == LG_TEMPORARY ||
        access.buffer == &plan->world)
      continue;
    if (access.buffer->stamp != stamp) {
      access.buffer->stamp = stamp;
      access.buffer->slot = summary->ranges.count;
      LG_TRY(LG_PUSH(summary->ranges, access));
    }
    lg_access *range = &summary->ranges.at[access.buffer->slot];
    range->begin = LG_MIN(range->begin, access.begin);
    range->end = LG_MAX(range->end, access.end);
  }
  return LUGRA_OK;
}

static lugra_status add_index(lg_summary *summary, int params) {
  summary->placed = malloc(summary->ranges.count * sizeof *summary->placed);
  summary->of_param = calloc(params, sizeof *summary->of_param);
  if (!summary->placed || !summary->of_param) return lg_no_memory();
  for (int r = 0; r < summary->ranges.count; r++) {
    lg_access range = summary->ranges.at[r];
    summary->placed[r] = lg_resolve(range);
    LG_TRY(lg_table_add(&summary->by_memory, (uintptr_t)summary->placed[r].buffer));
    if (range.buffer->role != LG_PLACEHOLDER) continue;
    lg_param_ranges *own = &summary->of_param[range.buffer->index];
    own->at[own->count++] = r;
  }
  return LUGRA_OK;
}

lugra_status lg_summarise(lugra_graph *graph) {
  lg_plan *plan = graph->plan;
  lg_summary *summary = &plan->summary;
  LG_TRY(add_ranges(graph, false));
  LG_TRY(add_ranges(graph, true));
  for (int place = 0; place < LUGRA_PLACES; place++)
    if (plan->arenas[place]) LG_TRY(LG_PUSH(summary->ranges, lg_whole(plan->arenas[place], true)));
  /* Writing its own pieces keeps a graph from overlapping itself. */
  LG_TRY(LG_PUSH(summary->ranges, lg_whole(plan->pieces, true)));
  return graph->params.count ? add_index(summary, graph->params.count) : LUGRA_OK;
}

void lg_summary_free(lg_summary *summary) {
  lg_table_free(&summary->by_memory);
  free(summary->ranges.at);
  free(summary->moved.at);
  free(summary->placed);
  free(summary->of_param);
}

/* ---- Following a parameter ------------------------------------------------------------------ */

/* Two ranges need the same edges as before if they clash neither then nor now, or do both times at
 * the same distance. */
static bool same_overlap(const lg_summary *summary, int r, int s) {
  lg_access a = lg_resolve(summary->ranges.at[r]), b = lg_resolve(summary->ranges.at[s]);
  lg_access old_a = summary->placed[r], old_b = summary->placed[s];
  if (!lg_clash(a, b)) return !lg_clash(old_a, old_b);
  return lg_clash(old_a, old_b) && a.begin - b.begin == old_a.begin - old_b.begin;
}

static bool same_overlaps_in(const lg_summary *summary, int r, const lg_buffer *memory) {
  for (int s = -1; (s = lg_table_find(&summary->by_memory, (uintptr_t)memory, s)) >= 0;)
    if (!same_overlap(summary, r, s)) return false;
  return true;
}

bool lg_summary_move(lg_summary *summary, const lugra_param *param) {
  const lg_param_ranges *own = &summary->of_param[param->index];
  for (int i = 0; i < own->count; i++) {
    int r = own->at[i];
    const lg_buffer *memory = lg_resolve(summary->ranges.at[r]).buffer;
    if (!same_overlaps_in(summary, r, summary->placed[r].buffer) ||
        !same_overlaps_in(summary, r, memory) || LG_PUSH(summary->moved, summary->ranges.at[r]))
      return false;
    lg_table_rekey(&summary->by_memory, r, (uintptr_t)memory);
  }
  return true;
}

void lg_summary_settle(lg_summary *summary, const lugra_param *param) {
  const lg_param_ranges *own = &summary->of_param[param->index];
  for (int i = 0; i < own->count; i++)
    summary->placed[own->at[i]] = lg_resolve(summary->ranges.at[own->at[i]]);
}
