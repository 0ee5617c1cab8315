/* A pass is one run of NVRTC over a job. The caller creates it, runs it, reads its status and
 * results, and destroys it. The pass owns its nvrtcProgram; all else lives in the caller's arena.
 */
#ifndef LG_NVRTC_PASS_H
#define LG_NVRTC_PASS_H

#include "backend/cuda/compiler/nvrtc_library.h"
#include "backend/cuda/compiler/translation.h"

typedef struct lg_pass {
  const lg_nvrtc *nvrtc;
  const lg_job *job;
  lg_arena *arena;
  const char *ending; /* text that is appended to the job's source */
  const char *arch;   /* such as "90a", or NULL for the job's own */
  nvrtcProgram program;
  const char *folder; /* a temporary one for headers, or NULL */
  const char **options;
  int option_count;
  nvrtcResult result;
} lg_pass;

/* The caller sets the first five fields. A `debug` pass stops at PTX, with DWARF in it; any other
 * goes on to an optimised cubin. The pass must be destroyed even after a failure. */
lugra_status lg_pass_create(lg_pass *pass, bool debug);
void lg_pass_run(lg_pass *pass);
/* Returns the status of the run. After a failure, the error message holds the compiler's log. */
lugra_status lg_pass_status(const lg_pass *pass);
void lg_pass_destroy(lg_pass *pass);

/* Copies the cubin that the run made. */
lugra_status lg_pass_cubin(const lg_pass *pass, lg_arena *arena, lg_bytes *cubin);

#endif
