/* Edges from byte ranges.
 *
 * Each buffer is cut into segments, which remember their last writer and the readers since. A task
 * follows those that it conflicts with. Tasks are also strung into chains as they come, which rules
 * out most needless edges at once; reduce.c removes the rest. */
#include "core/graph/graph.h"

/* A node of a treap, ordered by `begin`. It reaches to the next one. Index 0 is none. */
typedef struct segment {
  size_t begin;
  int next, left, right;
  int writer, readers;
} segment;

/* A list, newest first, whose tail may be shared with other segments. Index 0 is none. */
typedef struct reader {
  int task, next;
} reader;

typedef struct mark {
  int chain;
  int follower;       /* the first task that follows it; 0 if none yet */
  int wanted_by;      /* the task for which it is a candidate, plus one */
  int tail;           /* of the chain with this number: its last task, */
  int best, best_for; /* and its last candidate for the task `best_for` - 1 */
} mark;

typedef struct wiring {
  lugra_graph *graph;
  lg_plan *plan;
  mark *marks;
  LG_LIST(segment) segments;
  LG_LIST(reader) readers;
  lg_ints roots, links;
  uint64_t body, domain; /* stamps: of the whole body, and of its current domain */
  int task, chains;
} wiring;

/* ---- Segments ------------------------------------------------------------------------------- */

static unsigned priority(int index) {
  unsigned bits = (unsigned)index * 0x9e3779b1u;
  return (bits ^ bits >> 15) * 0x85ebca6bu;
}

/* Splits a tree into the segments before `at`, and the rest. */
static void split(segment *all, int tree, size_t at, int *before, int *rest) {
  while (tree) {
    if (all[tree].begin < at) {
      *before = tree;
      tree = *(before = &all[tree].right);
    } else {
      *rest = tree;
      tree = *(rest = &all[tree].left);
    }
  }
  *before = *rest = 0;
}

static int join(segment *all, int before, int rest) {
  if (!before || !rest) return before + rest;
  if (priority(before) > priority(rest)) {
    all[before].right = join(all, all[before].right, rest);
    return before;
  }
  all[rest].left = join(all, before, all[rest].left);
  return rest;
}

/* The segment that begins at `at`, which is cut off the one that holds it if need be. */
static int cut(wiring *w, int *root, size_t at) {
  segment *all = w->segments.at;
  int holder = 0, before, rest;
  for (int tree = *root; tree; tree = all[tree].begin <= at ? all[tree].right : all[tree].left)
    if (all[tree].begin <= at) holder = tree;
  if (holder && all[holder].begin == at) return holder;
  int made = w->segments.count++;
  all[made] = holder
                  ? (segment){at, all[holder].next, 0, 0, all[holder].writer, all[holder].readers}
                  : (segment){.writer = -1};
  if (holder) all[holder].next = made;
  split(all, *root, at, &before, &rest);
  *root = join(all, join(all, before, made), rest);
  return made;
}

/* Finds the segments of an access, from `first` up to `end`, and the root of their tree. */
static lugra_status locate(wiring *w, lg_access access, lg_span *found, int **root) {
  access = lg_identify(access);
  lg_buffer *buffer = access.buffer;
  /* What the graph makes itself is ordered even where edges are explicit. */
  uint64_t stamp = buffer->graph == w->graph->serial ? w->body : w->domain;
  LG_TRY(LG_RESERVE(w->segments, 3));
  if (buffer->stamp != stamp) {
    LG_TRY(LG_PUSH(w->roots, 0));
    buffer->stamp = stamp;
    buffer->slot = w->roots.count - 1;
    cut(w, &w->roots.at[buffer->slot], 0);
  }
  *root = &w->roots.at[buffer->slot];
  found->first = cut(w, *root, access.begin);
  found->end = cut(w, *root, access.end);
  return LUGRA_OK;
}

/* ---- Candidates ----------------------------------------------------------------------------- */

static lugra_status follow(wiring *w, int from, lg_cause cause, const char *name) {
  if (from < 0 || w->marks[from].wanted_by == w->task + 1) return LUGRA_OK;
  mark *earlier = &w->marks[from], *chain = &w->marks[earlier->chain];
  earlier->wanted_by = w->task + 1;
  if (!earlier->follower) earlier->follower = w->task;
  if (chain->best_for != w->task + 1 || chain->best < from) chain->best = from;
  chain->best_for = w->task + 1;
  return LG_PUSH(w->plan->edges, (lg_edge){from, cause, name});
}

/* Whether the task is sure to come after `earlier`, going by its candidates' chains. */
static bool follows(const wiring *w, int earlier) {
  const mark *chain = &w->marks[w->marks[earlier].chain];
  return chain->best_for == w->task + 1 && chain->best >= earlier;
}

static lugra_status follow_conflicts(wiring *w, lg_access access) {
  lg_span span;
  int *root, *hazard = &w->plan->tasks[w->task].hazard;
  LG_TRY(locate(w, access, &span, &root));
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

/* Only a span's last tasks need edges, and only to the first of the span after it. */
static lugra_status follow_link(wiring *w, const lg_link *link, lg_cause cause) {
  const lg_task *tasks = w->plan->tasks;
  for (int e = tasks[w->task].edge; e < w->plan->edges.count; e++)
    if (w->plan->edges.at[e].from >= link->to.first) return LUGRA_OK;
  for (int from = link->from.first; from < link->from.end; from = w->graph->entries.at[from].end)
    if (tasks[from].call && (!w->marks[from].follower || w->marks[from].follower >= link->from.end))
      LG_TRY(follow(w, from, cause, ""));
  return LUGRA_OK;
}

static lugra_status follow_links(wiring *w) {
  int kept = 0;
  for (int i = 0; i < w->links.count; i++) {
    const lg_link *link = &w->graph->links.at[w->links.at[i]];
    if (link->to.end <= w->task) continue;
    w->links.at[kept++] = w->links.at[i];
    LG_TRY(follow_link(w, link, LG_EXPLICIT));
  }
  w->links.count = kept;
  for (int t = w->plan->tasks[w->task].turns; t >= 0; t = w->plan->turns.at[t].next)
    LG_TRY(follow(w, w->plan->turns.at[t].from.first, LG_SHARED_MEMORY, ""));
  return LUGRA_OK;
}

/* ---- Entering a task ------------------------------------------------------------------------ */

static lugra_status enter_read(wiring *w, lg_access access) {
  lg_span span;
  int *root;
  LG_TRY(locate(w, access, &span, &root));
  for (int s = span.first; s != span.end; s = w->segments.at[s].next) {
    segment *part = &w->segments.at[s];
    int rest = part->readers, newest = w->readers.at[rest].task;
    if (rest && newest == w->task) continue;
    /* Following a reader implies its writer, and makes this task stand for that reader. */
    if (rest && follows(w, newest)) {
      if (part->writer >= 0) w->marks[part->writer].wanted_by = 0;
      rest = w->readers.at[rest].next;
    }
    const reader *last = &w->readers.at[w->readers.count - 1];
    if (last->task != w->task || last->next != rest)
      LG_TRY(LG_PUSH(w->readers, (reader){w->task, rest}));
    part->readers = w->readers.count - 1;
  }
  return LUGRA_OK;
}

static lugra_status enter_write(wiring *w, lg_access access) {
  lg_span span;
  int *root, before, inside, rest;
  LG_TRY(locate(w, access, &span, &root));
  segment *all = w->segments.at, *part = &all[span.first];
  if (part->next != span.end) {
    split(all, *root, part->begin + 1, &before, &inside);
    split(all, inside, all[span.end].begin, &inside, &rest);
    *root = join(all, before, rest);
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
    const mark *chain = &w->marks[w->marks[from].chain];
    if (chain->tail == from) extended = LG_MAX(extended, from);
    if (w->marks[from].wanted_by && chain->best == from) edges[kept++] = edges[e];
  }
  task->edges = kept - task->edge;
  w->plan->edges.count = kept;
  int chain = extended < 0 ? w->chains++ : w->marks[extended].chain;
  w->marks[w->task].chain = chain;
  w->marks[chain].tail = w->task;
}

static lugra_status wire_task(wiring *w) {
  const lg_access *accesses = w->plan->accesses.at;
  lg_span span = lg_accesses_of(w->graph, w->task);
  for (int a = span.first; a < span.end; a++)
    if (!accesses[a].write) LG_TRY(follow_conflicts(w, accesses[a]));
  for (int a = span.first; a < span.end; a++)
    if (accesses[a].write) LG_TRY(follow_conflicts(w, accesses[a]));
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
    task->hazard = -1;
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
  void *memory[] = {w.marks, w.segments.at, w.readers.at, w.roots.at, w.links.at};
  for (int i = 0; i < LG_COUNT(memory); i++) free(memory[i]);
  return status ? status : lg_reduce(graph->plan, graph->entries.count);
}
