/* Transitive reduction.
 *
 * An edge can be needless only if its task has a later one, and its source an earlier. The sources
 * of such edges are taken a batch at a time, and one sweep, from the first of them to their last
 * follower, finds which tasks each one reaches. Memory is linear, and so is time where edges are
 * short. */
#include "core/graph/graph.h"

enum { WORDS = 8, BATCH = 64 * WORDS };

typedef struct set {
  uint64_t words[WORDS];
} set;

typedef struct suspect {
  bool followed;
  int until; /* the last follower whose edge may be needless; 0 if it has none */
  int bit;   /* in the current batch, plus one */
} suspect;

static void find_suspects(const lg_plan *plan, int count, suspect *suspects) {
  for (int t = 0; t < count; t++) {
    const lg_edge *edges = plan->edges.at + plan->tasks[t].edge;
    int latest = 0;
    for (int e = 0; e < plan->tasks[t].edges; e++) latest = LG_MAX(latest, edges[e].from);
    for (int e = 0; e < plan->tasks[t].edges; e++) {
      suspect *source = &suspects[edges[e].from];
      if (source->followed && edges[e].from != latest) source->until = t;
      source->followed = true;
    }
  }
}

static void sweep(lg_plan *plan, const suspect *suspects, set *ancestors, int first, int last) {
  for (int t = first; t <= last; t++) {
    lg_task *task = &plan->tasks[t];
    lg_edge *edges = plan->edges.at + task->edge;
    set reached = {0};
    for (int e = 0; e < task->edges; e++)
      for (int word = 0; edges[e].from >= first && word < WORDS; word++)
        reached.words[word] |= ancestors[edges[e].from].words[word];
    int kept = 0;
    for (int e = 0; e < task->edges; e++) {
      int bit = edges[e].from >= first ? suspects[edges[e].from].bit - 1 : -1;
      if (bit >= 0 && reached.words[bit / 64] >> bit % 64 & 1) continue;
      if (bit >= 0) reached.words[bit / 64] |= (uint64_t)1 << bit % 64;
      edges[kept++] = edges[e];
    }
    task->edges = kept;
    ancestors[t] = reached;
  }
}

lugra_status lg_reduce(lg_plan *plan, int count) {
  if (!plan->edges.count) return LUGRA_OK;
  suspect *suspects = calloc(count, sizeof *suspects);
  set *ancestors = calloc(count, sizeof *ancestors);
  lugra_status status = suspects && ancestors ? LUGRA_OK : lg_no_memory();
  if (!status) find_suspects(plan, count, suspects);
  for (int t = 0; !status && t < count;) {
    int first = -1, last = 0;
    for (int bits = 0; t < count && bits < BATCH; t++) {
      if (!suspects[t].until) continue;
      if (first < 0) first = t;
      last = LG_MAX(last, suspects[t].until);
      suspects[t].bit = ++bits;
    }
    if (first >= 0) sweep(plan, suspects, ancestors, first, last);
  }
  free(suspects);
  free(ancestors);
  return status;
}
