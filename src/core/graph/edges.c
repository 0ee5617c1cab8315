/* Edges from byte ranges.
 *
 * Each buffer is cut into segments, which remember their last writer and the readers since. A task
 * follows those that it conflicts with. Tasks are also strung into chains as they come, which rules
 * out most needless edges at once; reduce.c removes the rest. */
#include "core/graph/graph.h"

enum { BEFORE, AFTER };

/* A node of a splay tree, ordered by `begin`. It reaches to the next one. Index 0 is none. */
typedef struct segment {
  size_t begin;
  int next, child[2];
  int writer, readers;
} segment;

/* A list, newest first, whose tail may be shared with other segments. Index 0 is none. */
typedef struct reader {
  int task, next;
} reader;

/* The segments of one buffer. */
typedef struct tree {
  int root;
  /* Where its last access was a read that gave many segments one list: that list, and the range. */
  int readers, first, end;
} tree;

typedef struct mark {
  int follower;       /* the first task that follows it; 0 if none yet */
  int wanted_by;      /* the task for which it is a candidate, plus one */
  lg_span lasts;      /* in wiring.lasts: those of the span from here */
  int lasts_until;    /* to here */
  int tail;           /* of the chain with this number: its last task, */
  int best, best_for; /* and its last candidate for the task `best_for` - 1 */
} mark;

typedef struct wiring {
  lugra_graph *graph;
  lg_plan *plan;
  mark *marks;
  LG_LIST(segment) segments;
  LG_LIST(reader) readers;
  LG_LIST(tree) trees;
  lg_ints links, lasts;
  uint64_t body, domain; /* stamps: of the whole body, and of its current domain */
  int task, latest;      /* the one being wired, and its latest candidate */
  int chains;
} wiring;

/* ---- Segments ------------------------------------------------------------------------------- */

/* Makes the segment that begins at `at`, or else a neighbour, the root, and returns it. Scripts go
 * through an array in order, which this makes as cheap for many slices as for few. */
static int splay(segment *all, int tree, size_t at) {
  int before = 0, after = 0, *last_before = &before, *first_after = &after;
  while (all[tree].begin != at) {
    int side = all[tree].begin < at, child = all[tree].child[side];
    if (child && all[child].begin != at && (all[child].begin < at) == side) {
      all[tree].child[side] = all[child].child[!side];
      all[child].child[!side] = tree;
      tree = child;
    }
    if (!all[tree].child[side]) break;
    int **link = side ? &last_before : &first_after;
    **link = tree;
    *link = &all[tree].child[side];
    tree = **link;
  }
  *last_before = all[tree].child[BEFORE];
  *first_after = all[tree].child[AFTER];
  all[tree].child[BEFORE] = before;
  all[tree].child[AFTER] = after;
  return tree;
}

/* The segment that begins at `at`, which is cut off the one that holds it if need be. */
static int cut(wiring *w, int *root, size_t at) {
  segment *all = w->segments.at;
  int holder = *root = splay(all, *root, at);
  if (all[holder].begin == at) return holder;
  if (all[holder].begin > at)
    holder = all[*root].child[BEFORE] = splay(all, all[*root].child[BEFORE], at);
  int made = w->segments.count++;
  all[made] = all[holder];
  all[made].begin = at;
  all[made].child[BEFORE] = 0;
  all[holder].next = all[holder].child[AFTER] = made;
  return made;
}

/* An access in terms of segments: those from `first` up to `end`. */
typedef struct range {
  tree *tree;
  int first, end;
  bool again; /* it is the range of its tree's `readers` */
} range;

static lugra_status locate(wiring *w, lg_access access, range *found) {
  access = lg_identify(access);
  lg_buffer *buffer = access.buffer;
  /* What the graph makes itself is ordered even where edges are explicit. */
  uint64_t stamp =
      buffer->graph == w->graph->serial || buffer->always_ordered ? w->body : w->domain;
  LG_TRY(LG_RESERVE(w->segments, 3));
  if (buffer->stamp != stamp) {
    LG_TRY(LG_PUSH(w->trees, (tree){.root = w->segments.count}));
    w->segments.at[w->segments.count++] = (segment){.writer = -1};
    buffer->stamp = stamp;
    buffer->slot = w->trees.count - 1;
  }
  tree *tree = found->tree = &w->trees.at[buffer->slot];
  found->first = cut(w, &tree->root, access.begin);
  found->end = cut(w, &tree->root, access.end);
  found->again = tree->readers && tree->first == found->first && tree->end == found->end;
  return LUGRA_OK;
}

/* ---- Candidates ----------------------------------------------------------------------------- */

static mark *chain_of(const wiring *w, int task) { return &w->marks[w->plan->tasks[task].chain]; }

static lugra_status follow(wiring *w, int from, lg_cause cause, const char *name) {
  if (from < 0 || w->marks[from].wanted_by == w->task + 1) return LUGRA_OK;
  mark *earlier = &w->marks[from], *chain = chain_of(w, from);
  earlier->wanted_by = w->task + 1;
  w->latest = LG_MAX(w->latest, from);
  if (!earlier->follower) earlier->follower = w->task;
  if (chain->best_for != w->task + 1 || chain->best < from) chain->best = from;
  chain->best_for = w->task + 1;
  return LG_PUSH(w->plan->edges, (lg_edge){from, cause, name});
}

/* Whether the task is sure to come after `earlier`, going by its candidates' chains. */
static bool follows(const wiring *w, int earlier) {
  const mark *chain = chain_of(w, earlier);
  return chain->best_for == w->task + 1 && chain->best >= earlier;
}

/* Whether a read need not look at its segments, as it follows a read of just the same ones. */
static bool takes_over(const wiring *w, range span) {
  return span.again && follows(w, w->readers.at[span.tree->readers].task);
}

/* The order in which a task's accesses are followed. The first to give an edge names its cause. A
 * repeated read comes last, since the others may make it needless. */
typedef enum turn { READS, WRITES, REPEATED_READS, TURNS } turn;

static lugra_status follow_conflicts(wiring *w, lg_access access, turn now) {
  if (access.write != (now == WRITES)) return LUGRA_OK;
  range span;
  int *hazard = &w->plan->tasks[w->task].hazard;
  LG_TRY(locate(w, access, &span));
  bool repeated = span.again && !access.write && !access.early;
  if (repeated != (now == REPEATED_READS) || (repeated && takes_over(w, span))) return LUGRA_OK;
  for (int s = span.first; s != span.end; s = w->segments.at[s].next) {
    const segment *part = &w->segments.at[s];
    if (access.early) *hazard = w->graph->explicit_edges ? w->task : LG_MAX(*hazard, part->writer);
    if (!access.write || !part->readers)
      LG_TRY(follow(w, part->writer, access.write ? LG_WRITE_AFTER_WRITE : LG_READ_AFTER_WRITE,
                    access.name));
    for (int r = access.write ? part->readers : 0; r; r = w->readers.at[r].next)
      LG_TRY(follow(w, w->readers.at[r].task, LG_WRITE_AFTER_READ, access.name));
  }
  return LUGRA_OK;
}

/* Lists the tasks of a span that no other in it follows, once for all the links from it. */
static lugra_status find_lasts(wiring *w, lg_span span) {
  mark *head = &w->marks[span.first];
  if (head->lasts_until == span.end) return LUGRA_OK;
  head->lasts_until = span.end;
  head->lasts.first = w->lasts.count;
  for (int task = span.first; task < span.end; task = w->graph->entries.at[task].end) {
    int follower = w->marks[task].follower;
    if (w->plan->tasks[task].call && (!follower || follower >= span.end))
      LG_TRY(LG_PUSH(w->lasts, task));
  }
  head->lasts.end = w->lasts.count;
  return LUGRA_OK;
}

/* Only a span's last tasks need edges, and only to the first of the span after it. */
static lugra_status follow_link(wiring *w, const lg_link *link) {
  if (w->latest >= link->to.first) return LUGRA_OK;
  LG_TRY(find_lasts(w, link->from));
  lg_span lasts = w->marks[link->from.first].lasts;
  for (int i = lasts.first; i < lasts.end; i++) LG_TRY(follow(w, w->lasts.at[i], LG_EXPLICIT, ""));
  return LUGRA_OK;
}

static lugra_status follow_links(wiring *w) {
  int kept = 0;
  for (int i = 0; i < w->links.count; i++) {
    const lg_link *link = &w->graph->links.at[w->links.at[i]];
    if (link->to.end <= w->task) continue;
    w->links.at[kept++] = w->links.at[i];
    LG_TRY(follow_link(w, link));
  }
  w->links.count = kept;
  for (int t = w->plan->tasks[w->task].turns; t >= 0; t = w->plan->turns.at[t].next)
    LG_TRY(follow(w, w->plan->turns.at[t].from.first, LG_SHARED_MEMORY, ""));
  return LUGRA_OK;
}

/* ---- Entering a task ------------------------------------------------------------------------ */

static lugra_status enter_read(wiring *w, lg_access access) {
  range span;
  LG_TRY(locate(w, access, &span));
  if (takes_over(w, span)) {
    w->readers.at[span.tree->readers].task = w->task;
    return LUGRA_OK;
  }
  int own = w->readers.count, alike = 0, parts = 0;
  for (int s = span.first; s != span.end; s = w->segments.at[s].next) {
    segment *part = &w->segments.at[s];
    int rest = part->readers, newest = w->readers.at[rest].task;
    parts++;
    if (rest && newest == w->task) continue;
    /* Following a reader implies its writer, and makes this task stand for that reader. */
    if (rest && follows(w, newest)) {
      if (part->writer >= 0) w->marks[part->writer].wanted_by = 0;
      rest = w->readers.at[rest].next;
    }
    const reader *last = &w->readers.at[w->readers.count - 1];
    if (w->readers.count == own || last->next != rest)
      LG_TRY(LG_PUSH(w->readers, (reader){w->task, rest}));
    part->readers = w->readers.count - 1;
    alike += part->readers == own;
  }
  *span.tree = (tree){span.tree->root, parts > 1 && alike == parts ? own : 0, span.first, span.end};
  return LUGRA_OK;
}

static lugra_status enter_write(wiring *w, lg_access access) {
  range span;
  LG_TRY(locate(w, access, &span));
  span.tree->readers = 0;
  segment *all = w->segments.at, *part = &all[span.first];
  if (part->next != span.end) {
    span.tree->root = splay(all, span.tree->root, part->begin);
    part->child[AFTER] = splay(all, part->child[AFTER], all[span.end].begin);
    all[span.end].child[BEFORE] = 0;
    part->next = span.end;
  }
  part->writer = w->task;
  part->readers = 0;
  return LUGRA_OK;
}

/* Keeps the last candidate of each chain, and extends the latest chain that ends in one. */
static void settle(wiring *w) {
  lg_task *task = &w->plan->tasks[w->task];
  lg_edge *edges = w->plan->edges.at;
  int extended = -1, kept = task->edge;
  for (int e = task->edge; e < w->plan->edges.count; e++) {
    int from = edges[e].from;
    const mark *chain = chain_of(w, from);
    if (chain->tail == from) extended = LG_MAX(extended, from);
    if (w->marks[from].wanted_by && chain->best == from) edges[kept++] = edges[e];
  }
  task->edges = kept - task->edge;
  w->plan->edges.count = kept;
  task->chain = extended < 0 ? w->chains++ : w->plan->tasks[extended].chain;
  chain_of(w, w->task)->tail = w->task;
}

static lugra_status wire_task(wiring *w) {
  const lg_access *accesses = w->plan->accesses.at;
  lg_span span = lg_accesses_of(w->graph, w->task);
  for (turn now = 0; now < TURNS; now++)
    for (int a = span.first; a < span.end; a++) LG_TRY(follow_conflicts(w, accesses[a], now));
  LG_TRY(follow_links(w));
  for (int a = span.first; a < span.end; a++)
    if (!accesses[a].write) LG_TRY(enter_read(w, accesses[a]));
  for (int a = span.first; a < span.end; a++)
    if (accesses[a].write) LG_TRY(enter_write(w, accesses[a]));
  settle(w);
  return LUGRA_OK;
}

/* Wires the tasks of one level: the top, or the bodies of one loop or branch. */
static lugra_status wire_level(wiring *w, int first, int end) {
  const lg_entry *entries = w->graph->entries.at, *last = NULL;
  uint64_t *serial = &lg_graph_context(w->graph)->serial;
  for (w->task = first; w->task < end; last = &entries[w->task], w->task = last->end) {
    const lg_entry *entry = &entries[w->task];
    if (!last || last->scope.body != entry->scope.body) {
      w->body = w->domain = ++*serial;
      w->links.count = 0;
    }
    if (w->graph->explicit_edges && last && last->domain != entry->domain) w->domain = ++*serial;
    for (int l = entry->links; l >= 0; l = w->graph->links.at[l].next) LG_TRY(LG_PUSH(w->links, l));
    lg_task *task = &w->plan->tasks[w->task];
    task->edge = w->plan->edges.count;
    task->hazard = w->latest = -1;
    if (task->call) LG_TRY(wire_task(w));
  }
  return LUGRA_OK;
}

static lugra_status wire_all(wiring *w) {
  const lugra_graph *graph = w->graph;
  if (!w->marks) return lg_no_memory();
  LG_TRY(LG_PUSH(w->segments, (segment){0}));
  LG_TRY(LG_PUSH(w->readers, (reader){-1, 0}));
  w->plan->edges.count = 0;
  LG_TRY(wire_level(w, 0, graph->entries.count));
  for (int i = 0; i < graph->entries.count; i++)
    LG_TRY(wire_level(w, i + 1, graph->entries.at[i].end));
  return LUGRA_OK;
}

lugra_status lg_wire(lugra_graph *graph) {
  wiring w = {graph, graph->plan, .marks = calloc((size_t)graph->entries.count + 1, sizeof(mark))};
  lugra_status status = wire_all(&w);
  void *memory[] = {w.marks, w.segments.at, w.readers.at, w.trees.at, w.links.at, w.lasts.at};
  for (int i = 0; i < LG_COUNT(memory); i++) free(memory[i]);
  return status ? status : lg_reduce(graph->plan, graph->entries.count);
}
