/* Gives each temporary an offset in the one allocation that a graph has for them.
 *
 * This works like a compiler's sharing of stack slots. The allocation is a row of slots, and a
 * temporary is a live range: the tasks that use it. A live range takes over a slot if the edges
 * already put all its uses after all the uses of the slot's last occupant, so sharing memory
 * serializes nothing. Edges are added for the sake of reuse only where they make no path longer, or
 * once the memory budget is spent.
 *
 * The bodies of a loop or branch are packed by themselves. In the level around them, all their
 * temporaries count as one live range.
 *
 * A temporary that a kernel may reach through a stored pointer has uses that no task names. It
 * shares with no other, and lies after the slots. */
#include "core/graph/graph.h"

enum {
  ALIGNMENT = 256,
  SIZE_RATIO = 4, /* a live range takes only a slot within this factor of its size */
  /* To keep planning linear, searches may follow only this many edges: a first allowance, and an
   * addition for each live range. */
  FIRST_STEPS = 1 << 16,
  RANGE_STEPS = 64,
  LARGE = 1 << 20 /* the least size for which an edge is added to save memory */
};

typedef struct live_range {
  size_t size, *offset;
  int first_use, last_use;
  int roots, sinks;  /* the numbers of uses that no other use precedes, or follows */
  int since_join;    /* its first use that no join separates from its last */
  int next_ended;    /* in its list in the level's `ended` */
  int slot;          /* -1 before it has one, and -2 once another range has taken it */
  int search, found; /* how many of its sinks that search has found */
} live_range;

typedef struct use {
  int task, range, next;
  bool root, sink;
} use;

typedef struct slot {
  size_t size, offset;
  int range; /* its latest occupant */
} slot;

/* The state of one task. */
typedef struct visit {
  int use, uses;     /* the task's own uses */
  int walk;          /* the last walk that came here */
  int search, roots; /* how many of the range's roots the task precedes, in that search */
} visit;

/* The state that all levels share. */
typedef struct packing_state {
  lugra_graph *graph;
  lugra_place place;
  size_t budget;
  size_t *bases; /* for each loop or branch: the offset of its bodies' temporaries */
  visit *visits;
  lg_ints queue;
  int walks, searches, steps;
} packing_state;

/* The state of one level: the top of the graph, or one body. */
typedef struct level_state {
  packing_state *packing;
  LG_LIST(live_range) ranges;
  LG_LIST(use) uses;
  LG_LIST(slot) slots;
  size_t size;
  int vacant; /* the number of slots whose occupant's last use has gone by */
  /* The ranges that ended before the last join, in one list for each size class of slot. A link is
   * a range's index plus one, and 0 ends a list. */
  int ended[64];
  int listed; /* the number of uses before that join */
} level_state;

static lugra_status pack_body(packing_state *packing, int first, int end, size_t *size);

/* ---- Finding the uses ------------------------------------------------------------------------ */

static lugra_status add_range(level_state *level, size_t size, size_t *offset) {
  return LG_PUSH(level->ranges,
                 (live_range){lg_round_up(size, ALIGNMENT), offset, -1, -1, .slot = -1});
}

/* Notes that one use of a range is sure to come before another. So the earlier is no sink, and the
 * later is no root. */
static void put_in_order(live_range *range, use *earlier, use *later) {
  range->sinks -= earlier->sink;
  range->roots -= later->root;
  earlier->sink = later->root = false;
}

/* Notes that a range's uses before a join come before the newest use, which is after the join. */
static void order_by_join(level_state *level, live_range *range, int join) {
  use *uses = level->uses.at, *newest = &uses[level->uses.count - 1];
  put_in_order(range, &uses[range->first_use], newest);
  for (; uses[range->since_join].task < join; range->since_join = uses[range->since_join].next)
    put_in_order(range, &uses[range->since_join], newest);
}

static lugra_status add_use(level_state *level, int task, int index) {
  live_range *range = &level->ranges.at[index];
  if (range->last_use >= 0 && level->uses.at[range->last_use].task == task) return LUGRA_OK;
  LG_TRY(LG_PUSH(level->uses, (use){task, index, -1, true, true}));
  range->roots++;
  range->sinks++;
  if (range->last_use < 0) {
    range->first_use = range->since_join = level->uses.count - 1;
  } else {
    const lg_task *tasks = level->packing->graph->plan->tasks;
    use *last = &level->uses.at[range->last_use];
    last->next = level->uses.count - 1;
    if (tasks[last->task].chain == tasks[task].chain)
      put_in_order(range, last, &level->uses.at[last->next]);
    if (level->uses.at[range->first_use].task < tasks[task].join)
      order_by_join(level, range, tasks[task].join);
  }
  range->last_use = level->uses.count - 1;
  return LUGRA_OK;
}

/* Only one body of a branch runs, so they all start at one offset. */
static lugra_status add_bodies(level_state *level, int task) {
  const lg_recorded_call *calls = level->packing->graph->calls.at;
  size_t most = 0, size;
  for (int first = task + 1, end; first < calls[task].end; first = end) {
    end = lg_body_end(level->packing->graph, first);
    LG_TRY(pack_body(level->packing, first, end, &size));
    most = LG_MAX(most, size);
  }
  if (!most) return LUGRA_OK;
  LG_TRY(add_range(level, most, &level->packing->bases[task]));
  return add_use(level, task, level->ranges.count - 1);
}

static lugra_status add_temporaries(level_state *level, int task, uint64_t stamp) {
  const lugra_graph *graph = level->packing->graph;
  lg_span span = lg_accesses_of(graph, task);
  for (int a = span.first; a < span.end; a++) {
    lg_buffer *buffer = graph->plan->accesses.at[a].buffer;
    if (buffer->role != LG_TEMPORARY || buffer->place != level->packing->place ||
        graph->temporaries.at[buffer->index].unshared ||
        !lg_same_scope(graph->temporaries.at[buffer->index].scope, graph->calls.at[task].scope))
      continue;
    if (buffer->stamp != stamp) {
      LG_TRY(add_range(level, buffer->size, &buffer->offset));
      buffer->stamp = stamp;
      buffer->slot = level->ranges.count - 1;
    }
    LG_TRY(add_use(level, task, buffer->slot));
  }
  return LUGRA_OK;
}

static void order_by_edges(level_state *level, int task) {
  const lg_plan *plan = level->packing->graph->plan;
  for (int e = 0; e < plan->tasks[task].edges; e++) {
    const visit *from = &level->packing->visits[plan->edges.at[plan->tasks[task].edge + e].from];
    for (int u = from->use; u < from->use + from->uses; u++) {
      use *earlier = &level->uses.at[u];
      live_range *range = &level->ranges.at[earlier->range];
      use *later = &level->uses.at[range->last_use];
      if (later->task == task) put_in_order(range, earlier, later);
    }
  }
}

/* ---- Choosing a slot ------------------------------------------------------------------------ */

/* Notes that `task` precedes all uses of `range`. Returns a slot of a suitable size whose occupant
 * is now known to end before `range` begins, or -1. */
static int freed_by(level_state *level, int task, const live_range *range) {
  const visit *at = &level->packing->visits[task];
  for (int u = at->use; u < at->use + at->uses; u++) {
    live_range *other = &level->ranges.at[level->uses.at[u].range];
    if (!level->uses.at[u].sink || other->slot < 0) continue;
    other->found = other->search == level->packing->searches ? other->found + 1 : 1;
    other->search = level->packing->searches;
    size_t size = level->slots.at[other->slot].size;
    if (other->found == other->sinks && size <= range->size * SIZE_RATIO &&
        range->size <= size * SIZE_RATIO)
      return other->slot;
  }
  return -1;
}

/* Searches the ancestors of task `start`, nearest first, for a slot that is free. A task counts
 * once the walks from all the roots of `range` have reached it. */
static lugra_status walk(level_state *level, int start, bool with_parents, const live_range *range,
                         int *found) {
  packing_state *packing = level->packing;
  const lg_plan *plan = packing->graph->plan;
  int steps = LG_MAX(packing->steps / 2 / range->roots, RANGE_STEPS / 4);
  int now = level->uses.at[range->first_use].task;
  packing->walks++;
  packing->queue.count = 0;
  LG_TRY(LG_PUSH(packing->queue, start));
  for (int next = 0; next < packing->queue.count && steps; next++) {
    const lg_task *task = &plan->tasks[packing->queue.at[next]];
    for (int e = 0; e < task->edges && steps; e++, steps--) {
      int from = plan->edges.at[task->edge + e].from;
      visit *at = &packing->visits[from];
      packing->steps -= packing->steps > 0;
      if (at->walk == packing->walks) continue;
      at->walk = packing->walks;
      at->roots = at->search == packing->searches ? at->roots + 1 : 1;
      at->search = packing->searches;
      if (at->roots == range->roots && from < now && (next || with_parents) &&
          (*found = freed_by(level, from, range)) >= 0)
        return LUGRA_OK;
      LG_TRY(LG_PUSH(packing->queue, from));
    }
  }
  return LUGRA_OK;
}

/* Finds a slot that the existing edges leave free for `range`. `*found` stays -1 if there is
 * none. */
static lugra_status find_free(level_state *level, const live_range *range, int *found) {
  level->packing->searches++;
  for (int u = range->first_use; *found < 0 && u >= 0; u = level->uses.at[u].next)
    if (level->uses.at[u].root) LG_TRY(walk(level, level->uses.at[u].task, true, range, found));
  return LUGRA_OK;
}

/* The fill that clears a new array has no incoming edge, so find_free() never finds a slot for it.
 * But the fill delays nothing if it waits for a slot that becomes free one task before the array's
 * next use. */
static lugra_status find_free_for_fill(level_state *level, const live_range *range, int *found) {
  const use *first = &level->uses.at[range->first_use];
  if (range->size < LARGE || range->roots > 1 || first->next < 0 ||
      level->packing->graph->plan->tasks[first->task].call->type != &lg_fill_type)
    return LUGRA_OK;
  level->packing->searches++;
  return walk(level, level->uses.at[first->next].task, false, range, found);
}

/* The sizes of one class are within a factor of 2. */
static int size_class(size_t size) { return 63 - __builtin_clzll(size | ALIGNMENT); }

/* Lists the ranges that end at the uses from the previous join up to `end`, where a join is. */
static void list_ended(level_state *level, int end) {
  for (; level->listed < end; level->listed++) {
    const use *last = &level->uses.at[level->listed];
    live_range *range = &level->ranges.at[last->range];
    if (last->next >= 0 || range->slot < 0) continue;
    int *head = &level->ended[size_class(level->slots.at[range->slot].size)];
    range->next_ended = *head;
    *head = last->range + 1;
  }
}

/* Returns a slot of a suitable size whose occupant ended before a join, or -1. */
static int freed_by_join(level_state *level, const live_range *range) {
  static const int nearby[] = {0, 1, -1};
  for (int i = 0; level->listed && i < LG_COUNT(nearby); i++) {
    int *head = &level->ended[LG_MIN(size_class(range->size) + nearby[i], 63)];
    while (*head) {
      const live_range *other = &level->ranges.at[*head - 1];
      *head = other->next_ended;
      if (other->slot >= 0) return other->slot;
    }
  }
  return -1;
}

/* Returns the vacant slot that would grow least, and among those the one that wastes least; or
 * -1. */
static int best_vacant(const level_state *level, const live_range *range) {
  int best = -1, now = level->uses.at[range->first_use].task;
  for (int s = 0; s < level->slots.count; s++) {
    const slot *candidate = &level->slots.at[s];
    if (level->uses.at[level->ranges.at[candidate->range].last_use].task >= now) continue;
    size_t size = best < 0 ? 0 : level->slots.at[best].size;
    if (size < range->size ? candidate->size > size
                           : candidate->size >= range->size && candidate->size < size)
      best = s;
  }
  return best;
}

static lugra_status add_reuse_edges(level_state *level, const live_range *earlier,
                                    const live_range *later) {
  lg_plan *plan = level->packing->graph->plan;
  for (int u = later->first_use; u >= 0; u = level->uses.at[u].next) {
    int to = level->uses.at[u].task;
    for (int v = earlier->first_use; level->uses.at[u].root && v >= 0; v = level->uses.at[v].next) {
      int from = level->uses.at[v].task;
      if (!level->uses.at[v].sink) continue;
      LG_TRY(LG_PUSH(plan->reuses,
                     (lg_constraint){{from, from + 1}, {to, to + 1}, plan->tasks[to].reuses}));
      plan->tasks[to].reuses = plan->reuses.count - 1;
    }
  }
  return LUGRA_OK;
}

/* Finds a slot to reuse, and adds the edges that this needs. `*found` stays -1 if there is none. */
static lugra_status find_slot(level_state *level, const live_range *range, int *found) {
  LG_TRY(find_free(level, range, found));
  if (*found < 0) *found = freed_by_join(level, range);
  if (*found >= 0) return LUGRA_OK;
  LG_TRY(find_free_for_fill(level, range, found));
  if (*found < 0 && level->size + range->size > level->packing->budget)
    *found = best_vacant(level, range);
  return *found < 0
             ? LUGRA_OK
             : add_reuse_edges(level, &level->ranges.at[level->slots.at[*found].range], range);
}

static lugra_status assign_slot(level_state *level, int index) {
  live_range *range = &level->ranges.at[index];
  int found = -1;
  level->packing->steps = LG_MIN(level->packing->steps + RANGE_STEPS, FIRST_STEPS);
  if (level->vacant) LG_TRY(find_slot(level, range, &found));
  if (found < 0) {
    LG_TRY(LG_PUSH(level->slots, (slot){0}));
    found = level->slots.count - 1;
  } else {
    level->ranges.at[level->slots.at[found].range].slot = -2;
    level->vacant--;
  }
  slot *home = &level->slots.at[found];
  level->size += LG_MAX(home->size, range->size) - home->size;
  *home = (slot){LG_MAX(home->size, range->size), 0, index};
  range->slot = found;
  *range->offset = (size_t)found; /* the slot's number, until the slots' sizes are final */
  return level->size > SIZE_MAX / 4 ? lg_no_memory() : LUGRA_OK;
}

static lugra_status pack_level(level_state *level, int first, int end) {
  packing_state *packing = level->packing;
  uint64_t stamp = ++lg_graph_context(packing->graph)->serial;
  LG_TRY(LG_RESERVE(level->ranges, 1));
  LG_TRY(LG_RESERVE(level->uses, 1));
  for (int task = first; task < end; task = packing->graph->calls.at[task].end) {
    int start = level->uses.count;
    LG_TRY(add_bodies(level, task));
    LG_TRY(add_temporaries(level, task, stamp));
    packing->visits[task] = (visit){.use = start, .uses = level->uses.count - start};
    order_by_edges(level, task);
  }
  for (int task = first; task < end; task = packing->graph->calls.at[task].end) {
    lg_span own = {packing->visits[task].use,
                   packing->visits[task].use + packing->visits[task].uses};
    if (packing->graph->plan->tasks[task].join == task) list_ended(level, own.first);
    for (int u = own.first; u < own.end; u++)
      if (level->ranges.at[level->uses.at[u].range].first_use == u)
        LG_TRY(assign_slot(level, level->uses.at[u].range));
    for (int u = own.first; u < own.end; u++) level->vacant += level->uses.at[u].next < 0;
  }
  for (int s = 1; s < level->slots.count; s++)
    level->slots.at[s].offset = level->slots.at[s - 1].offset + level->slots.at[s - 1].size;
  for (int i = 0; i < level->ranges.count; i++)
    *level->ranges.at[i].offset = level->slots.at[*level->ranges.at[i].offset].offset;
  return LUGRA_OK;
}

static lugra_status pack_body(packing_state *packing, int first, int end, size_t *size) {
  level_state level = {.packing = packing};
  lugra_status status = pack_level(&level, first, end);
  *size = level.size;
  free(level.ranges.at);
  free(level.uses.at);
  free(level.slots.at);
  return status;
}

lugra_status lg_pack_temporaries(lugra_graph *graph, lugra_place place, size_t budget,
                                 size_t *size) {
  size_t count = (size_t)graph->calls.count + 1;
  packing_state packing = {graph,
                           place,
                           budget,
                           calloc(count, sizeof(size_t)),
                           calloc(count, sizeof(visit)),
                           .steps = FIRST_STEPS};
  lugra_status status = packing.bases && packing.visits
                            ? pack_body(&packing, 0, graph->calls.count, size)
                            : lg_no_memory();
  for (int i = 0; !status && i < graph->temporaries.count; i++) {
    const lg_temporary *temporary = &graph->temporaries.at[i];
    if (temporary->buffer->role != LG_TEMPORARY || temporary->buffer->place != place) continue;
    if (temporary->unshared) {
      temporary->buffer->offset = *size;
      *size += lg_round_up(temporary->buffer->size, ALIGNMENT);
      if (*size > SIZE_MAX / 4) status = lg_no_memory();
      continue;
    }
    for (int owner = temporary->scope.owner; owner >= 0; owner = graph->calls.at[owner].scope.owner)
      temporary->buffer->offset += packing.bases[owner];
  }
  free(packing.bases);
  free(packing.visits);
  free(packing.queue.at);
  return status;
}
