/* A subgraph is the list of nodes that the back end gets for a run of tasks. build.c makes it,
 * overlap.c lets its kernels start early, and unroll.c repeats the bodies of its small loops. */
#ifndef LG_SUBGRAPH_H
#define LG_SUBGRAPH_H

#include "core/graph/graph.h"

typedef struct lg_subgraph {
  lugra_graph *graph;
  int first;              /* its first task */
  LG_LIST(lg_node) nodes; /* their `after` is set last */
  /* The edges of all nodes, in order. Those from `pending` on are for the next node. */
  lg_ints after;
  int pending;
  lg_ints
      oldest; /* for each node: the first task that may be running if a successor starts early */
  lg_arena arguments;
} lg_subgraph;

/* ---- build.c -------------------------------------------------------------------------------- */

/* Adds a node with the pending edges, for the task `index`. The owner of `scope` is a node. */
lugra_status lg_add_node(lg_subgraph *sub, int index, lg_scope scope, const lg_op *op);
/* Copies an op's data out of the context's scratch space. */
lugra_status lg_keep_op(lg_subgraph *sub, lg_op *op);
/* Gives the word of device memory that the task `index` may use as it likes. */
lugra_status lg_word_of(const lugra_graph *graph, int index, void **word);

/* ---- overlap.c ------------------------------------------------------------------------------ */

/* Returns how many of a launch's blocks each multiprocessor gets, on average. A block of more than
 * 256 threads counts as several. */
double lg_blocks_per_sm(const lugra_context *context, const lg_launch_op *launch);
/* Whether an op is a launch that gains from a variant of this kind. */
bool lg_suits_variant(const lugra_context *context, const lg_op *op, lg_variant_kind kind);
/* Whether the pending edges could be programmatic, if the next node is a kernel that waits. */
bool lg_follows_kernels(const lg_subgraph *sub);
/* Turns a task's command into the launch of a guarded variant or, if the guard is zeros, of a
 * waiting one. It clears `*done` if there is none, and the command then still does the same work.
 */
lugra_status lg_use_variant(const lugra_graph *graph, int index, lg_guard guard,
                            lg_command *command, bool *done);
/* Decides whether the task may start before its pending edges' kernels have ended. It sets the
 * task's `programmatic` and `*oldest`, and may turn the command into a variant's launch. */
lugra_status lg_start_early(lg_subgraph *sub, int index, lg_command *command, int *oldest);

/* ---- unroll.c ------------------------------------------------------------------------------- */

/* Adds the nodes for a loop and its body, and sets the task's `unrolled`, if unrolling pays. */
lugra_status lg_unroll(lg_subgraph *sub, int loop, lg_scope scope);

#endif
