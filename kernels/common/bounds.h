/* How a kernel tells the core about an index that is out of range. bounds.cuh writes the report,
 * and src/core/fault.c reads it. */
#ifndef LG_BOUNDS_H
#define LG_BOUNDS_H

/* The operations that check indices, each with its name in messages. */
#define LG_INDEXING_OPERATIONS(X) \
  X(MAP, "map") X(REDUCE, "reduce") X(TAKE, "take") X(PUT, "put") X(BINCOUNT, "bincount")

/* Each context has one report, in pinned memory. A kernel writes it with one 16-byte store, so the
 * reports of several threads do not mix, and the last one stays. */
typedef struct __attribute__((aligned(16))) lg_index_report {
  long long index;
  unsigned long long details; /* the fields below, or 0 if there is nothing to report */
} lg_index_report;

/* The lowest bit of each field of `details`. The operation is counted from 1. */
enum {
  LG_REPORT_OPERATION = 0,
  LG_REPORT_BASE = 5,
  LG_REPORT_UNSIGNED = 6, /* the index is a u64 */
  LG_REPORT_EXTENT = 7
};

/* A kernel finds the report through a __constant__ variable of this name. The variable is compiled
 * with the placeholder as its value, which the core replaces in the binary before it loads that. */
#define LG_INDEX_REPORT_VARIABLE "lugra_index_report"
#define LG_INDEX_REPORT_PLACEHOLDER 0xb7e151628aed2a60ull

#endif
