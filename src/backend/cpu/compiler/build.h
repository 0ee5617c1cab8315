/* The state of one compile, which compile.c, command.c and headers.c share. */
#ifndef LG_CPU_BUILD_H
#define LG_CPU_BUILD_H

#include "backend/cpu/compiler/compiler.h"

/* The paths of the cpu device's own headers in lg_files start with this. */
#define LG_CPU_HEADERS "src/backend/cpu/include/"

/* Only a whole file has the first and the last as steps of their own. */
typedef enum lg_cpu_pass {
  LG_PREPROCESSING,
  LG_REFLECTION_PASS,
  LG_FINAL_PASS,
  LG_LINKING
} lg_cpu_pass;

typedef struct lg_cpu_build {
  const lg_job *job;
  bool whole_file; /* the source is compiled as a whole file */
  lg_arena arena;
  lg_toolchain toolchain;
  char toolkit[PATH_MAX]; /* the folder of the CUDA toolkit's headers, or "" */
  const char *folder;     /* the temporary one, in which the compiler works */
  lg_argv options, command;
  char *log; /* what the latest pass printed */
  lg_unit unit;
  lg_reflection reflection;
  bool wraps; /* signed integers wrap around */
} lg_cpu_build;

static inline const char *lg_build_path(lg_cpu_build *build, const char *name) {
  return lg_format(&build->arena, "%s/%s", build->folder, name);
}

/* command.c. Sets `command` to make the folder's file `output` from its unit.cpp, or for linking
 * from its unit.o. */
lugra_status lg_write_command(lg_cpu_build *build, lg_cpu_pass pass);

/* headers.c. Writes the built-in headers and the user's into the folder. */
lugra_status lg_write_headers(lg_cpu_build *build);

#endif
