/* The profiler. It records which source line issued each command, and when the device ran it. */
#include <errno.h>
#include <unistd.h>

#include "debug/timeline.h"

static lg_timeline timeline;
static bool running;
static int graphs;                              /* built so far */
static _Atomic(const lg_timer *) started_timer; /* the one that was started */

/* Takes the lock if the profile is running. */
static bool enter(void) {
  lg_tools_lock();
  if (running) return true;
  lg_tools_unlock();
  return false;
}

static int label_of(const char *text) { return lg_label_of(&timeline, text); }

/* ---- The host's events ----------------------------------------------------------------------- */

/* Starts a host event and returns its tag. The caller holds the lock, and this releases it. */
static int begin(lg_trace_event event, const lg_text *location) {
  event.location = label_of(location->at);
  event.start = lg_nanoseconds();
  if (event.kind == LG_MARK) event.end = event.start;
  int tag = lg_add_event(&timeline, event);
  lg_tools_unlock();
  return tag;
}

static uint64_t begin_named(lg_event_kind kind, const char *name) {
  lg_text location = lg_caller_location();
  return enter() ? (uint64_t)begin((lg_trace_event){kind, .name = label_of(name)}, &location) : 0;
}

static void end(uint64_t tag) {
  int64_t now = lg_nanoseconds();
  if (!tag || !enter()) return;
  if (tag <= (uint64_t)timeline.events.count && !timeline.events.at[tag - 1].end)
    timeline.events.at[tag - 1].end = now;
  lg_tools_unlock();
}

static void mark(const char *text, uint32_t color) {
  (void)color;
  begin_named(LG_MARK, text);
}

static uint64_t start_range(const char *text, uint32_t color) {
  (void)color;
  return begin_named(LG_RANGE, text);
}

static void name_stream(void *stream, const char *name) {
  if (!enter()) return;
  int track = lg_track_of(&timeline, stream);
  timeline.tracks.at[track].name = label_of(name);
  lg_tools_unlock();
}

static void stream_destroy(lg_device *device, void *stream) {
  if (enter()) {
    int track = lg_track_of(&timeline, stream);
    timeline.tracks.at[track].stream = NULL;
    lg_tools_unlock();
  }
  lg_wrapper_of(device)->inner->stream_destroy(device, stream);
}

static lugra_status wait_by(lugra_status (*wait)(lg_device *, void *), lg_device *device,
                            void *awaited) {
  uint64_t tag = begin_named(LG_WAIT, "wait");
  lugra_status status = wait(device, awaited);
  end(tag);
  return status;
}

static lugra_status stream_sync(lg_device *device, void *stream) {
  return wait_by(lg_wrapper_of(device)->inner->stream_sync, device, stream);
}

static lugra_status event_sync(lg_device *device, void *event) {
  return wait_by(lg_wrapper_of(device)->inner->event_sync, device, event);
}

/* ---- A device with a timer ------------------------------------------------------------------- */

static void ran(const lg_activity *activity) {
  if (!enter()) return;
  int name = label_of(activity->symbol ? activity->symbol : lg_kind_name(activity->kind));
  if (timeline.labels.at[name].name) name = timeline.labels.at[name].name;
  lg_add_event(&timeline, (lg_trace_event){LG_WORK, name, .call = activity->call,
                                           .start = activity->start, .end = activity->end});
  lg_tools_unlock();
}

static void tagged(uint32_t call, uint64_t tag) {
  if (!enter()) return;
  if (tag <= (uint64_t)timeline.events.count) lg_note_tag(&timeline, call, (int)tag);
  lg_tools_unlock();
}

/* ---- A device with no timer ------------------------------------------------------------------ */

/* A host op before and another after each op take the time, on the stream's thread. Their `data`
 * pointers hold plain numbers. */
static _Thread_local int current_issue;
static _Thread_local int64_t work_start;

static void start_work(void *issue) {
  if (issue) current_issue = (int)(intptr_t)issue - 1;
  work_start = lg_nanoseconds();
}

static void end_work(void *site) {
  int64_t now = lg_nanoseconds();
  if (!enter()) return;
  lg_add_event(&timeline,
               (lg_trace_event){LG_WORK, (int)((uintptr_t)site >> 32), (int)(uintptr_t)site,
                                .issue = current_issue, .start = work_start, .end = now});
  lg_tools_unlock();
}

static lg_op start_op(intptr_t data) {
  return (lg_op){LG_HOST, .host = {start_work, (void *)data}};
}

static lg_op stop_op(int name, int location) {
  return (lg_op){LG_HOST, .host = {end_work, (void *)((uintptr_t)name << 32 | (unsigned)location)}};
}

/* ---- Commands -------------------------------------------------------------------------------- */

/* Labels an op, and links a kernel's symbol to its name for ran(). The caller holds the lock. */
static int name_of(const lg_wrapper *wrapper, const lg_op *op) {
  int name = label_of(lg_op_name(wrapper, op));
  int symbol =
      op->kind == LG_LAUNCH ? label_of(lg_find_kernel(wrapper, op->launch.function)->symbol) : 0;
  if (symbol) timeline.labels.at[symbol].name = name;
  return name;
}

typedef struct timed_graph {
  void *native;
  int number;
  int nodes[]; /* where each of the core's nodes is in `native` */
} timed_graph;

/* Launches `graph` or, if that is NULL, runs `op`, and records that it was issued. */
static lugra_status issue(lg_device *device, void *stream, const lg_op *op,
                          const timed_graph *graph) {
  const lg_wrapper *wrapper = lg_wrapper_of(device);
  const lg_backend *inner = wrapper->inner;
  lg_text location = lg_caller_location();
  int name = 0, tag = 0;
  if (enter()) {
    int track = lg_track_of(&timeline, stream);
    timeline.tracks.at[track].device = label_of(wrapper->context->info.id);
    name = graph ? label_of("(graph)") : name_of(wrapper, op);
    tag =
        begin((lg_trace_event){LG_ISSUE, name, .track = track, .graph = graph ? graph->number : 0},
              &location);
  }
  lg_op before = start_op(tag + 1), after = stop_op(name, 0);
  lugra_status status = inner->timer ? LUGRA_OK : inner->run(device, stream, &before);
  if (inner->timer) inner->timer->enter((uint64_t)tag);
  if (!status)
    status =
        graph ? inner->graph_launch(device, graph->native, stream) : inner->run(device, stream, op);
  if (inner->timer) inner->timer->leave();
  if (!status && !graph && !inner->timer) status = inner->run(device, stream, &after);
  end((uint64_t)tag);
  return status;
}

static lugra_status run(lg_device *device, void *stream, const lg_op *op) {
  return issue(device, stream, op, NULL);
}

static lugra_status graph_launch(lg_device *device, void *graph, void *stream) {
  return issue(device, stream, &(lg_op){.kind = LG_NOTHING}, graph);
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

static bool does_work(const lg_node *node) {
  return node->op.kind != LG_CONTROL && node->op.kind != LG_NOTHING;
}

/* Records where a node came from, and returns the op that ends its timing. */
static lg_op note_node(const lg_wrapper *wrapper, const timed_graph *graph, const lg_node *node) {
  lg_text text = {""};
  if (node->file) snprintf(text.at, sizeof text.at, "%s:%d", node->file, node->line);
  if (!enter()) return stop_op(0, 0);
  int name = name_of(wrapper, &node->op), location = label_of(text.at);
  if (wrapper->inner->timer) lg_note_location(&timeline, graph->number, name, location);
  lg_tools_unlock();
  return stop_op(name, location);
}

static lugra_status build_unchanged(const lg_wrapper *wrapper, timed_graph *graph,
                                    const lg_node *nodes, int count) {
  for (int i = 0; i < count; i++) {
    graph->nodes[i] = i;
    if (does_work(&nodes[i])) note_node(wrapper, graph, &nodes[i]);
    if (nodes[i].op.kind != LG_CONTROL) continue;
    lg_node decision = nodes[i];
    decision.op = (lg_op){LG_LAUNCH, .launch = {.function = nodes[i].op.control.helper}};
    if (decision.op.launch.function) note_node(wrapper, graph, &decision);
  }
  return wrapper->inner->graph_build(wrapper->device, nodes, count, &graph->native);
}

/* Turns each node that does work into a chain of three: start the timer, work, stop the timer. */
static void add_timers(const lg_wrapper *wrapper, timed_graph *graph, const lg_node *nodes,
                       int count, lg_node *made, int *after) {
  for (int i = 0, next = 0; i < count; i++) {
    lg_node node = nodes[i];
    if (node.owner >= 0) node.owner = graph->nodes[node.owner];
    for (int e = 0; e < node.after_count; e++)
      after[e] = graph->nodes[node.after[e]] + does_work(&nodes[node.after[e]]);
    node.after = after;
    after += node.after_count;
    graph->nodes[i] = next + does_work(&node);
    made[next++] = node;
    if (!does_work(&node)) continue;
    made[next - 1].op = start_op(0);
    const lg_op ops[] = {node.op, note_node(wrapper, graph, &node)};
    for (int step = 0; step < LG_COUNT(ops); step++, next++) {
      *after = next - 1;
      made[next] = (lg_node){ops[step], node.owner, node.body, after++, .after_count = 1};
    }
  }
}

static lugra_status build_timed(const lg_wrapper *wrapper, timed_graph *graph, const lg_node *nodes,
                                int count) {
  size_t edges = 1;
  int total = 0;
  for (int i = 0; i < count; i++) {
    edges += (size_t)nodes[i].after_count + 2;
    total += does_work(&nodes[i]) ? 3 : 1;
  }
  lg_node *made = malloc(((size_t)total + 1) * sizeof *made);
  int *after = malloc(edges * sizeof *after);
  lugra_status status = made && after ? LUGRA_OK : lg_no_memory();
  if (!status) add_timers(wrapper, graph, nodes, count, made, after);
  if (!status) status = wrapper->inner->graph_build(wrapper->device, made, total, &graph->native);
  free(made);
  free(after);
  return status;
}

static lugra_status graph_build(lg_device *device, const lg_node *nodes, int count, void **built) {
  const lg_wrapper *wrapper = lg_wrapper_of(device);
  timed_graph *graph = calloc(1, sizeof *graph + (size_t)count * sizeof *graph->nodes);
  if (!graph) return lg_no_memory();
  lg_tools_lock();
  graph->number = ++graphs;
  lg_tools_unlock();
  lugra_status status =
      (wrapper->inner->timer ? build_unchanged : build_timed)(wrapper, graph, nodes, count);
  if (status)
    free(graph);
  else
    *built = graph;
  return status;
}

static bool graph_update(lg_device *device, void *handle, int node, const lg_op *op) {
  const timed_graph *graph = handle;
  return lg_wrapper_of(device)->inner->graph_update(device, graph->native, graph->nodes[node], op);
}

static void graph_destroy(lg_device *device, void *graph) {
  lg_wrapper_of(device)->inner->graph_destroy(device, ((timed_graph *)graph)->native);
  free(graph);
}

/* ---- Starting and ending --------------------------------------------------------------------- */

static lugra_status find_tracer(const lg_tracer **tracer) {
  *tracer = lg_profiler.tracer;
  return LUGRA_OK;
}

static lugra_status install(lg_wrapper *wrapper) {
  static const lg_listener listener = {ran, tagged};
  wrapper->table.run = run;
  wrapper->table.tracer = find_tracer; /* only a back end with one has its streams named */
  wrapper->table.stream_sync = stream_sync;
  wrapper->table.stream_destroy = stream_destroy;
  wrapper->table.event_sync = event_sync;
  wrapper->table.graph_build = graph_build;
  wrapper->table.counts_launches = true;
  wrapper->table.graph_update = graph_update;
  wrapper->table.graph_launch = graph_launch;
  wrapper->table.graph_destroy = graph_destroy;
  if (!wrapper->inner->timer) return LUGRA_OK;
  LG_TRY(wrapper->inner->timer->start(&listener));
  started_timer = wrapper->inner->timer;
  return LUGRA_OK;
}

const lg_tool lg_profiler = {install, &(const lg_tracer){mark, start_range, end, name_stream}};

lugra_status lugra_profile_start(const lugra_tool_desc *desc) {
  LG_TRY(lg_tool_start(&lg_profiler, desc));
  timeline.origin = lg_nanoseconds();
  label_of("");
  for (int i = 0; i < LG_FIXED_TRACKS; i++) LG_TRY(LG_PUSH(timeline.tracks, (lg_track){0}));
  running = !timeline.out_of_memory;
  return running ? LUGRA_OK : lg_no_memory();
}

static lugra_status write_to(int descriptor, const char *what,
                             lugra_status (*write)(const lg_timeline *, FILE *)) {
  int own = dup(descriptor);
  FILE *out = own < 0 ? NULL : fdopen(own, "w");
  lugra_status status = out ? write(&timeline, out) : LUGRA_OK;
  bool written = out && !fflush(out) && !ferror(out);
  if (!written) status = lg_invalid("cannot write the %s: %s", what, strerror(errno));
  if (out)
    fclose(out);
  else if (own >= 0)
    close(own);
  return status;
}

lugra_status lugra_profile_end(int trace, int table) {
  if (!running) return lg_invalid("no profile is running");
  lg_drain_wrapped();
  if (started_timer) started_timer->stop();
  lg_tools_lock();
  running = false;
  lg_tools_unlock();
  lugra_status status = write_to(table, "table", lg_write_table);
  lugra_status traced = lg_timeline_finish(&timeline);
  if (!traced) traced = write_to(trace, "trace", lg_write_trace);
  lg_timeline_free(&timeline);
  return traced ? traced : status;
}
