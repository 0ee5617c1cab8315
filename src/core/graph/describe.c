/* Describes a graph's plan, as counts and as Graphviz text. */
#include "core/collective/world.h"
#include "core/graph/graph.h"

/* Returns the number of nodes on the longest path through one level. A loop or branch counts as one
 * node plus its longest body, and a join does not count. */
static int longest_path(const lugra_graph *graph, int first, int end, int *depths) {
  const lg_plan *plan = graph->plan;
  int most = 0, at_join = 0;
  for (int i = first; i < end; i = graph->calls.at[i].end) {
    const lg_task *task = &plan->tasks[i];
    if (task->call && !task->join) at_join = 0;
    for (int j = task->joined.first; j < task->joined.end; j++)
      at_join = LG_MAX(at_join, depths[plan->joined.at[j]]);
    int before = at_join;
    for (int e = task->edge; e < task->edge + task->edges; e++)
      before = LG_MAX(before, depths[plan->edges.at[e].from]);
    depths[i] =
        task->call ? before + 1 + longest_path(graph, i + 1, graph->calls.at[i].end, depths) : 0;
    most = LG_MAX(most, depths[i]);
  }
  return most;
}

lugra_status lugra_graph_describe(lugra_graph *graph, lugra_graph_info *info) {
  LG_CHECK(graph, info);
  LG_TRY(lg_ensure_plan(graph));
  const lg_plan *plan = graph->plan;
  int *depths = calloc((size_t)graph->calls.count + 1, sizeof *depths);
  if (!depths) return lg_no_memory();
  *info = (lugra_graph_info){.depth = longest_path(graph, 0, graph->calls.count, depths),
                             .edges = plan->joined.count,
                             .builds = graph->builds,
                             .bytes = graph->fixed_bytes};
  free(depths);
  for (int i = 0; i < graph->calls.count; i++) {
    info->nodes += plan->tasks[i].call != NULL;
    info->edges += plan->tasks[i].edges + lg_follows_join(&plan->tasks[i]);
    info->programmatic += plan->tasks[i].programmatic ? plan->tasks[i].edges : 0;
  }
  for (int place = 0; place < LUGRA_PLACES; place++)
    if (plan->allocations[place]) info->bytes += plan->allocations[place]->size;
  return LUGRA_OK;
}

/* ---- Graphviz ------------------------------------------------------------------------------- */

enum { MOST_COMPARED = 4096 }; /* accesses of the two ends of an edge */

static const char *const controls[] = {"loop", "when", "switch"};
static const char *const causes[] = {"read after write", "write after write", "write after read",
                                     "after", "shares memory"};

/* Writes text inside a quoted string, and escapes what Graphviz would interpret there. */
static void put_text(FILE *out, const char *text) {
  for (; *text; text++) {
    if (*text == '"' || *text == '\\') fputc('\\', out);
    if (*text == '&')
      fputs("&amp;", out);
    else
      fputc((unsigned char)*text < ' ' ? ' ' : *text, out);
  }
}

static lugra_status put_node(FILE *out, const lugra_graph *graph, int index) {
  const lg_recorded_call *recorded = &graph->calls.at[index];
  const lg_call *call = graph->plan->tasks[index].call;
  const char *shape = recorded->bodies              ? "diamond"
                      : call->type == &lg_host_type ? "ellipse"
                                                    : "box";
  fprintf(out, "  n%d [shape=%s, label=\"", index, shape);
  for (int g = recorded->user_node; g >= 0; g = graph->user_nodes.at[g].outer) {
    if (!graph->user_nodes.at[g].name) continue;
    put_text(out, graph->user_nodes.at[g].name);
    fputs("\\n", out);
  }
  if (call->type == &lg_launch_type) {
    lg_command command;
    LG_TRY(lg_lower(call, &command));
    put_text(out, ((const lugra_launcher *)call->subject)->kernel->label);
    fprintf(out, "\\n%s", lg_geometry_text(&command.op.launch.geometry).at);
    if (command.accesses.everything == LG_NOT_ANALYSED) fputs("\\nnot exact", out);
  } else if (call->type == &lg_collective_type) {
    fputs(lg_collective_text(call).at, out);
  } else if (recorded->bodies || call->type == &lg_host_type || !call->operands.count) {
    fputs(recorded->bodies ? controls[recorded->control] : call->type->name, out);
  } else {
    fprintf(out, "%s\\n%s", call->type->name,
            lg_array_text(call->operands.as.items[0].as.array).at);
  }
  if (recorded->file >= 0) {
    fputs("\\n", out);
    put_text(out, graph->files.at[recorded->file]);
    fprintf(out, ":%d", recorded->line);
  }
  fputs("\"];\n", out);
  return LUGRA_OK;
}

/* Returns the access of either task whose caution makes the two conflict, or NULL if they conflict
 * even without caution. A very large loop or branch is not searched, so that time stays linear. */
static const lg_access *caution_between(const lugra_graph *graph, int from, int to) {
  const lg_access *accesses = graph->plan->accesses.at, *cause = NULL;
  lg_span spans[] = {lg_accesses_of(graph, from), lg_accesses_of(graph, to)};
  if (spans[0].end - spans[0].first + spans[1].end - spans[1].first > MOST_COMPARED) return NULL;
  for (int side = 0; side < 2; side++)
    for (int a = spans[side].first; a < spans[side].end; a++)
      for (int b = spans[!side].first; !cause && accesses[a].caution && b < spans[!side].end; b++)
        if (lg_conflict(accesses[a], accesses[b])) cause = &accesses[a];
  for (int a = spans[0].first; cause && a < spans[0].end; a++)
    for (int b = spans[1].first; !accesses[a].caution && b < spans[1].end; b++)
      if (!accesses[b].caution && lg_conflict(accesses[a], accesses[b])) return NULL;
  return cause;
}

/* Says what lugra could not rule out, and how the user can. */
static void put_caution(FILE *out, const lg_plan *plan, const lg_access *cause, int to) {
  static const char *const texts[] = {
      [LG_MAY_LEAVE_PART] =
          "may use the rest of the array\\n remedy: a bounds test, a "
          "lugra::view, or exact = true",
      [LG_FOLLOWS_POINTERS] =
          "follows pointers in memory\\n remedy: list their arrays in reads "
          "and writes, with exact = true",
      [LG_FOLLOWS_ADDRESSES] = "follows addresses\\n remedy: list their arrays in reads and writes",
      [LG_NOT_ANALYSED] = "has code that lugra cannot read\\n remedy: exact = true"};
  bool later = cause >= plan->accesses.at + plan->tasks[to].access;
  fprintf(out, "caution: the %s kernel", later ? "later" : "earlier");
  if (cause->caution == LG_MAY_LEAVE_PART) {
    fputs("'s pointer ", out);
    put_text(out, cause->name);
  }
  fprintf(out, " %s", texts[cause->caution]);
}

static void put_edges(FILE *out, const lugra_graph *graph, int index) {
  const lg_plan *plan = graph->plan;
  const lg_task *task = &plan->tasks[index];
  for (int e = task->edge; e < task->edge + task->edges; e++) {
    const lg_edge *edge = &plan->edges.at[e];
    const lg_access *caution =
        edge->cause < LG_EXPLICIT ? caution_between(graph, edge->from, index) : NULL;
    fprintf(out, "  n%d -> n%d [%slabel=\" ", edge->from, index, caution ? "color=red, " : "");
    if (caution) {
      put_caution(out, plan, caution, index);
    } else {
      fprintf(out, "%s%s", causes[edge->cause], *edge->name ? ": " : "");
      put_text(out, edge->name);
    }
    if (task->programmatic && task->variant >= 0) fputs("\\n wait added", out);
    fputs(task->programmatic ? "\\n programmatic\", style=dashed];\n" : "\"];\n", out);
  }
}

/* Draws the join that comes just before a task, if there is one, and the task's edge from a join.
 */
static void put_join(FILE *out, const lg_plan *plan, int index) {
  const lg_task *task = &plan->tasks[index];
  if (task->joined.end) fprintf(out, "  join%d [shape=circle, label=\"join\"];\n", index);
  for (int j = task->joined.first; j < task->joined.end; j++)
    fprintf(out, "  n%d -> join%d;\n", plan->joined.at[j], index);
  if (lg_follows_join(task)) fprintf(out, "  join%d -> n%d;\n", task->join, index);
}

static lugra_status put_level(FILE *out, const lugra_graph *graph, int first, int end);

/* Draws a loop or branch as a box that contains its own node and one box for each body. */
static lugra_status put_control(FILE *out, const lugra_graph *graph, int index) {
  const lg_recorded_call *calls = graph->calls.at, *recorded = &calls[index];
  fprintf(out, "  subgraph cluster_%d {\n  label=\"%s\";\n", index,
          graph->plan->tasks[index].host_driven ? "driven by the host"
          : graph->plan->tasks[index].unrolled  ? "unrolled"
                                                : "");
  LG_TRY(put_node(out, graph, index));
  for (int first = index + 1, end; first < recorded->end; first = end) {
    int body = calls[first].scope.body;
    end = lg_body_end(graph, first);
    fprintf(out, "  subgraph cluster_%d_%d {\n  label=\"", index, body);
    if (recorded->control == LUGRA_SWITCH)
      fprintf(out, "case %d\";\n", body + 1);
    else
      fprintf(out, "%s\";\n",
              recorded->control == LUGRA_LOOP ? "each round"
              : body                          ? "otherwise"
                                              : "then");
    LG_TRY(put_level(out, graph, first, end));
    fputs("  }\n", out);
  }
  fputs("  }\n", out);
  return LUGRA_OK;
}

static lugra_status put_level(FILE *out, const lugra_graph *graph, int first, int end) {
  for (int i = first; i < end; i = graph->calls.at[i].end) {
    if (!graph->plan->tasks[i].call) continue;
    LG_TRY((graph->calls.at[i].bodies ? put_control : put_node)(out, graph, i));
    put_join(out, graph->plan, i);
    put_edges(out, graph, i);
  }
  return LUGRA_OK;
}

lugra_status lugra_graph_dot(lugra_graph *graph, const char **text) {
  LG_CHECK(graph, text);
  LG_TRY(lg_ensure_plan(graph));
  free(graph->dot);
  graph->dot = NULL;
  size_t size;
  FILE *out = open_memstream(&graph->dot, &size);
  if (!out) return lg_no_memory();
  fputs(
      "digraph lugra {\n"
      "  graph [fontname=Helvetica, fontsize=10, style=rounded, color=gray];\n"
      "  node [fontname=Helvetica, fontsize=10];\n"
      "  edge [fontname=Helvetica, fontsize=9];\n",
      out);
  lugra_status status = put_level(out, graph, 0, graph->calls.count);
  if (graph->plan->in_order)
    fputs(
        "  order [shape=note, color=red, label=\"caution: lugra does not read kernels' code on "
        "this device,\\nso the graph runs in the order recorded\\nremedy: exact = true on each "
        "launcher that is not\"];\n",
        out);
  if (graph->queue.name) {
    fputs("  label=\"", out);
    put_text(out, graph->queue.name);
    fputs("\";\n", out);
  }
  fputs("}\n", out);
  bool failed = ferror(out);
  if ((fclose(out) || failed || !graph->dot) && !status) status = lg_no_memory();
  *text = graph->dot;
  return status;
}
