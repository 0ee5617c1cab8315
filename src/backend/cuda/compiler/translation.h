/* A translation turns one of a job's sources into PTX, with NVRTC or with nvcc. The rest of this
 * folder works on translations, and so does the same whichever of the two made them. */
#ifndef LG_TRANSLATION_H
#define LG_TRANSLATION_H

#include "backend/cuda/ptx/ptx.h"
#include "compile/compile.h"

/* A way to compile a job. compile.c tries one route after another. */
typedef struct lg_route {
  const lg_job *job;
  const char *arch; /* such as "90a" */
  const char *nvcc; /* its path, or NULL for NVRTC */
  bool relocatable; /* the code is compiled to be linked, which only nvcc does */
} lg_route;

/* The caller sets the first five fields. A translation owns its results. */
typedef struct lg_translation {
  const lg_route *route;
  int unit;           /* 0 for the job's own source, and N for the Nth that is linked with it */
  bool debug;         /* the PTX has DWARF in it, and is not optimised */
  const char *ending; /* text that is appended to the source */
  lg_program *inputs; /* without `debug`: nvcc adds the files that it read to this program */
  lg_arena arena;
  lg_ptx ptx;
  const char *warnings; /* a line for each */
  lg_bytes cubin;       /* only NVRTC makes it, and only if `debug` is false */
  const char **symbols; /* with `debug`: the symbol of each of the job's `kernels`, or "" */
} lg_translation;

static inline const char *lg_unit_source(const lg_job *job, int unit) {
  return unit ? job->linked[unit - 1] : job->desc.source;
}

/* The symbols of an anonymous namespace contain a hash of the source's path and its first external
 * definition or, with no such definition, of the time. All translations of a unit must agree on
 * them, so each is given this path and starts with this definition. */
#define LG_UNIT_NAME "source.cu"
#define LG_FIRST_DEFINITION "__device__ void lugra_first_definition_%d() {}\n"

/* NVRTC reports an error in one of the job's `kernels` as if it were in a file of this name. */
#define LG_NAME_MAP "__nv_name_map"

/* nvrtc_pass.c and nvcc.c. These fill in a translation, which is freed even after a failure. */
lugra_status lg_nvrtc_translate(lg_translation *translation);
lugra_status lg_nvcc_translate(lg_translation *translation);

/* nvcc.c. Sets the program's binary from the PTX of all the units, which it links if the route is
 * relocatable. `*warnings` gets the assembler's, in the program's arena. */
lugra_status lg_nvcc_assemble(const lg_route *route, const char *const *texts, lg_program *program,
                              const char **warnings);

/* describe.c. Translates a unit into `optimised`, and adds its kernels and globals to the program.
 * `debug` gets the translation that they were read from. */
lugra_status lg_describe_unit(lg_translation *optimised, lg_translation *debug,
                              lg_program *program);
void lg_translation_free(lg_translation *translation);

/* ---- options.c ------------------------------------------------------------------------------ */

/* Returns a job's architecture, such as "90a". An -arch option overrides the device's. */
const char *lg_pass_arch(const lg_job *job);
/* Whether the job's options ask for relocatable code. */
bool lg_wants_relocatable(const lg_job *job);
/* Returns the job's options as one of the compilers takes them, with a language standard and no
 * architecture. The list ends with NULL, and has room for `extra` more. */
const char **lg_user_options(lg_arena *arena, const lg_job *job, bool nvcc, bool debug, int extra);

/* ---- messages.c ----------------------------------------------------------------------------- */

/* Returns a line for each warning in the log of a run that succeeded. It overwrites the log. */
const char *lg_list_warnings(char *log);
/* Rewrites the log of a run that failed, so that it has only the errors. */
void lg_list_errors(char *log);
/* Fails with the reason why `name`, one of the job's `kernels`, does not compile. */
lugra_status lg_explain_name(const lg_job *job, const char *name, const char *errors);

#endif
