/* Turns the compiler's output into an error, which says so if the source needs a GPU. */
#include "backend/cpu/compiler/compiler.h"

#define OUTSIDE "is outside the cpu device's subset and needs a GPU"

/* How the toolkit's headers and names start. The quote after cub keeps "cube" from matching. */
static const char *const toolkit_headers[] = {"cooperative_groups",
                                              "cub/",
                                              "cuda",
                                              "cuComplex",
                                              "curand",
                                              "cublas",
                                              "cufft",
                                              "cutlass/",
                                              "cute/",
                                              "mma.h",
                                              "nv/",
                                              "sm_",
                                              "surface_",
                                              "texture_",
                                              "thrust/",
                                              "crt/",
                                              NULL};
static const char *const toolkit_names[] = {
    "__",   "tex1D",  "tex2D", "tex3D", "texCubemap",         "surf1D", "surf2D", "surf3D",
    "cuda", "nvcuda", "cub'",  "wmma",  "cooperative_groups", NULL};

/* A message of g++'s or clang's: the text before and after what it is about. */
typedef struct pattern {
  const char *before, *after;
  const char *const *starts; /* of those subjects that are the toolkit's */
} pattern;

static const pattern patterns[] = {
    {"fatal error: ", ": No such file", toolkit_headers},
    {"fatal error: '", "' file not found", toolkit_headers},
    {"error: '", "' was not declared", toolkit_names},
    {"error: '", "' has not been declared", toolkit_names},
    {"error: '", "' does not name a type", toolkit_names},
    {"error: '", "' is not a namespace-name", toolkit_names},
    {"error: there are no arguments to '", "' that depend", toolkit_names},
    {"error: use of undeclared identifier '", "'", toolkit_names},
    {"error: unknown type name '", "'", toolkit_names},
};

/* Returns the thing that needs a GPU if this line of the log is about one, or else NULL. */
static const char *gpu_only(lg_arena *arena, const char *line) {
  if (!strstr(line, "error: ")) return NULL;
  if (strstr(line, "inline PTX") || strstr(line, "' in asm")) return "inline PTX";
  for (int i = 0; i < LG_COUNT(patterns); i++) {
    const char *subject = strstr(line, patterns[i].before);
    if (!subject) continue;
    subject += strlen(patterns[i].before);
    const char *end = strstr(subject, patterns[i].after);
    if (end && lg_starts_with_any(subject, patterns[i].starts))
      return lg_format(arena, "'%.*s'", (int)(end - subject), subject);
  }
  return NULL;
}

static void erase(char *text, const char *part) {
  size_t length = strlen(part);
  for (char *at = text; length && (at = strstr(at, part));)
    memmove(at, at + length, strlen(at + length) + 1);
}

static lugra_status diagnose_link(const char *name, const char *message) {
  const char *symbol = message + strcspn(message, "`:") + 1;
  symbol += *symbol == ' ';
  return lg_fail(LUGRA_COMPILE_ERROR,
                 "%s: error: '%.*s' is used but not defined; if CUDA provides it, it " OUTSIDE,
                 name, (int)strcspn(symbol, "'\n"), symbol);
}

lugra_status lg_diagnose(lg_arena *arena, const char *name, const char *folder, char *log) {
  static const char *const unresolved[] = {"undefined reference to `", "undefined symbol: "};
  for (int i = 0; i < LG_COUNT(unresolved); i++)
    if (strstr(log, unresolved[i])) return diagnose_link(name, strstr(log, unresolved[i]));

  erase(log, lg_format(arena, "%s/include/", folder));
  erase(log, lg_format(arena, "%s/", folder));
  lg_drop_warnings(log);
  const char *message = "";
  for (char *rest, *line = strtok_r(log, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
    const char *subject = gpu_only(arena, line);
    if (subject) {
      const char *place = lg_format(arena, "%.*s", (int)(strstr(line, ": ") - line), line);
      LG_TRY(lg_arena_status(arena));
      return lg_fail(LUGRA_COMPILE_ERROR, "%s%s: error: %s " OUTSIDE, message, place, subject);
    }
    bool noise = strstr(line, "from unit.cpp") || !strcmp(line, "compilation terminated.");
    if (!noise && strlen(message) < 8192) message = lg_format(arena, "%s%s\n", message, line);
  }
  LG_TRY(lg_arena_status(arena));
  if (!*message) return lg_fail(LUGRA_COMPILE_ERROR, "%s: the compiler failed in silence", name);
  return lg_fail(LUGRA_COMPILE_ERROR, "%.*s", (int)strlen(message) - 1, message);
}

void lg_keep_warnings(lg_program *program, const lg_toolchain *toolchain, const char *folder,
                      char *log) {
  lg_arena *arena = &program->arena;
  const char *own = lg_format(arena, "%s/", folder), *kept = "";
  for (char *rest, *line = strtok_r(log, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
    /* lugra's headers are in the folder, and mark each kernel as noreturn. */
    if (strstr(line, ": warning: ") && !lg_starts_with(line, own) && !strstr(line, "noreturn") &&
        strlen(kept) < 8192)
      kept = lg_format(arena, "%s\n%s", kept, line);
  lg_set_log(program, basename(toolchain->real), kept + (*kept != '\0'),
             LG_ONE_OF("[-Wreturn-type", "[-Wuninitialized", "[-Wdiv", "[-Wshift-count-",
                       "[-Wreturn-local-addr", "[-Wreturn-stack-address", "[-Warray-bounds"));
}
