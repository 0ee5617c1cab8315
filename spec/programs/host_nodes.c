/* Host nodes, as a C program uses them. Takes a device, and prints "ok" or the check that failed.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lugra.h"

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check((call) == LUGRA_OK, #call, __LINE__)

static void check(bool holds, const char *text, int line) {
  if (holds) return;
  printf("line %d: %s (last error: %s)\n", line, text, lugra_error());
  fflush(stdout);
  _Exit(1);
}

static lugra_context *context;
static lugra_queue *stream;
static lugra_launcher *add;

/* One pinned i32, and what a host node does to it. */
typedef struct cell {
  lugra_array *array;
  int32_t *value;
  int runs, releases, code;
} cell;

static cell new_cell(int32_t value) {
  cell made = {0};
  lugra_array_desc desc = {LUGRA_I32, 1, {1}, .place = LUGRA_PLACE_PINNED};
  OK(lugra_array_create(stream, &desc, &made.array));
  OK(lugra_write(stream, made.array, &value, sizeof value));
  OK(lugra_array_address(made.array, (void **)&made.value));
  return made;
}

static int32_t value_of(const cell *c) {
  int32_t value;
  OK(lugra_read(c->array, &value, sizeof value));
  return value;
}

static int double_it(void *data, void *caller) {
  cell *c = data;
  (void)caller;
  *c->value *= 2;
  c->runs++;
  return c->code;
}

static void count_release(void *data) { ((cell *)data)->releases++; }

static lugra_host_desc doubling(cell *c) {
  return (lugra_host_desc){double_it, c, count_release, .writes = lugra_operand(c->array)};
}

static void record_doubling(lugra_graph *graph, cell *c) {
  lugra_host_desc desc = doubling(c);
  OK(lugra_graph_host(graph, &desc));
}

static void record_adding(lugra_graph *graph, const cell *c, int amount) {
  lugra_value arguments[] = {lugra_operand(c->array), lugra_integer(amount)};
  OK(lugra_launch(lugra_graph_queue(graph), add, arguments, 2));
}

static lugra_graph *new_graph(void) {
  lugra_graph *graph;
  OK(lugra_graph_create(context, NULL, &graph));
  return graph;
}

static void launch(lugra_graph *graph) { OK(lugra_graph_launch(stream, graph, NULL, 0, NULL)); }

static void runs_in_order_with_kernels_and_is_released_after_the_last_launch(void) {
  cell x = new_cell(0);
  lugra_graph *graph = new_graph();
  record_adding(graph, &x, 1);
  record_doubling(graph, &x);
  record_adding(graph, &x, 3);
  OK(lugra_graph_finish(graph, true));
  OK(lugra_context_sync(context));
  CHECK(x.runs == 0 && x.releases == 0);
  for (int i = 0; i < 3; i++) launch(graph);
  lugra_release(graph);
  CHECK(value_of(&x) == 35);
  OK(lugra_context_sync(context));
  CHECK(x.runs == 3 && x.releases == 1);
  lugra_release(x.array);
}

static void fails_the_next_wait_and_no_later_one(void) {
  cell x = new_cell(1);
  lugra_graph *graph = new_graph();
  record_doubling(graph, &x);
  OK(lugra_graph_finish(graph, true));
  x.code = 42;
  launch(graph);
  CHECK(lugra_context_sync(context) == LUGRA_HOST_ERROR && strstr(lugra_error(), "42"));
  OK(lugra_context_sync(context));
  x.code = 0;
  launch(graph);
  CHECK(value_of(&x) == 4);
  lugra_release(graph);
  OK(lugra_context_sync(context));
  lugra_release(x.array);
}

static void runs_in_a_child_in_a_loop_and_is_released_with_the_last_graph(void) {
  cell x = new_cell(0), left = new_cell(3);
  lugra_graph *child = new_graph(), *parent = new_graph();
  record_adding(child, &x, 1);
  record_doubling(child, &x);
  OK(lugra_graph_finish(child, true));
  OK(lugra_graph_control(parent, LUGRA_LOOP, left.array));
  OK(lugra_graph_launch(lugra_graph_queue(parent), child, NULL, 0, NULL));
  record_adding(parent, &left, -1);
  OK(lugra_graph_end(parent));
  OK(lugra_graph_launch(lugra_graph_queue(parent), child, NULL, 0, NULL));
  OK(lugra_graph_finish(parent, true));
  lugra_release(child);
  launch(parent);
  CHECK(value_of(&x) == 30 && x.runs == 4 && x.releases == 0);
  lugra_release(parent);
  OK(lugra_context_sync(context));
  CHECK(x.releases == 1);
  lugra_release(x.array);
  lugra_release(left.array);
}

static void on_the_caller_needs_one_and_fails_the_launch(void) {
  cell x = new_cell(0);
  lugra_graph *graph = new_graph();
  lugra_host_desc desc = doubling(&x);
  desc.on_caller = true;
  record_adding(graph, &x, 5);
  OK(lugra_graph_host(graph, &desc));
  OK(lugra_graph_finish(graph, true));
  CHECK(lugra_graph_launch(stream, graph, NULL, 0, NULL) == LUGRA_INVALID);
  x.code = 7;
  CHECK(lugra_graph_launch(stream, graph, NULL, 0, &x) == LUGRA_HOST_ERROR && *x.value == 10);
  lugra_release(graph);
  OK(lugra_context_sync(context));
  lugra_release(x.array);
}

static void is_released_with_an_unfinished_graph_but_not_if_it_was_refused(void) {
  cell x = new_cell(0);
  lugra_graph *graph = new_graph();
  lugra_host_desc wrong = doubling(&x);
  wrong.reads = lugra_integer(1);
  CHECK(lugra_graph_host(graph, &wrong) == LUGRA_INVALID);
  record_doubling(graph, &x);
  lugra_release(graph);
  OK(lugra_context_sync(context));
  CHECK(x.runs == 0 && x.releases == 1);
  lugra_release(x.array);
}

int main(int count, char **arguments) {
  lugra_module *module;
  lugra_kernel *kernel;
  lugra_compile_desc source = {.source =
                                   "__global__ void add(int *x, int amount) { *x += amount; }"};
  OK(lugra_context_open(&(lugra_context_desc){count > 1 ? arguments[1] : NULL, .shuffle = 1},
                        &context));
  stream = lugra_stream_queue(lugra_context_stream(context));
  OK(lugra_module_compile(context, &source, &module));
  OK(lugra_module_kernel(module, NULL, NULL, &kernel));
  OK(lugra_launcher_create(kernel, &(lugra_launch_desc){.threads = lugra_integer(1), .exact = true},
                           &add));

  runs_in_order_with_kernels_and_is_released_after_the_last_launch();
  fails_the_next_wait_and_no_later_one();
  runs_in_a_child_in_a_loop_and_is_released_with_the_last_graph();
  on_the_caller_needs_one_and_fails_the_launch();
  is_released_with_an_unfinished_graph_but_not_if_it_was_refused();
  CHECK(lugra_context_used(context) == 0);

  void *objects[] = {add, kernel, module, context};
  for (size_t i = 0; i < sizeof objects / sizeof *objects; i++) lugra_release(objects[i]);
  puts("ok");
  return 0;
}
