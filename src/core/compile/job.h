/* Turns what the user asked for into what a compiler is handed. */
#ifndef LG_JOB_H
#define LG_JOB_H

#include "core/program.h"

typedef struct lg_prepared {
  lg_job job;
  /* The job's source, less its name and line where those can only show in messages. NULL if the
   * job may read files that it does not hold, and so cannot be cached. */
  const char *essence;
} lg_prepared;

/* The result points into `arena` and `desc`. */
lugra_status lg_prepare(lg_arena *arena, const char *arch, const lugra_compile_desc *desc,
                        lg_prepared *prepared);

#endif
