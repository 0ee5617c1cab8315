/* Runs nvcc, for sources that NVRTC cannot compile. Only the device's half of a source is compiled,
 * but nvcc parses the host code, and so instantiates the templates that it launches.
 *
 * lugra starts nvcc with no shell, but nvcc itself gives its arguments to one. So the command holds
 * no text of the user's except options, which are checked. Defines are in the source, headers are
 * written to the temporary folder, and include folders go to the preprocessor in a file. */
#ifdef LUGRA_CUDA
#include <time.h>

#include "backend/cuda/compiler/translation.h"
#include "compile/cache/cache.h"
#include "compile/text.h"
#include "compile/tool.h"

#define INSTANCE "lugra_instance_"

/* One run of nvcc, in a folder of its own. */
typedef struct run {
  const lg_route *route;
  lg_arena *arena;
  const char *folder;
  lg_argv command;
  char *log;
} run;

static lugra_status write_file(const run *r, const char *name, const char *text) {
  const char *path = lg_format(r->arena, "%s/%s", r->folder, name);
  LG_TRY(lg_arena_status(r->arena));
  return lg_folder_write(r->arena, path, (lg_bytes){text, strlen(text)});
}

static lugra_status read_file(const run *r, const char *name, char **data, size_t *size) {
  return lg_folder_read(r->arena, lg_format(r->arena, "%s/%s", r->folder, name), data, size);
}

static lugra_status add_words(run *r, const char *const *words) {
  for (; *words; words++) LG_TRY(LG_PUSH(r->command, *words));
  return LUGRA_OK;
}

static lugra_status check_option(const char *option) {
  const char *at = option;
  while (lg_is_name_char(*at) || (*at && strchr("-=+,./:", *at))) at++;
  if (!*at) return LUGRA_OK;
  return lg_invalid("the option '%s' has the character '%c', which nvcc would give to a shell",
                    option, *at);
}

static lugra_status start(run *r, bool debug) {
  const lg_route *route = r->route;
  const char **options = lg_user_options(r->arena, route->job, true, debug, 0);
  if (!options) return LUGRA_OUT_OF_MEMORY;
  const char *arch = lg_format(r->arena, "-arch=sm_%s", route->arch);
  LG_TRY(check_option(arch));
  for (const char **option = options; *option; option++) LG_TRY(check_option(*option));
  LG_TRY(add_words(r, LG_ONE_OF(route->nvcc, arch, "-Wno-deprecated-gpu-targets",
                                route->relocatable ? "-rdc=true" : "-rdc=false")));
  LG_TRY(add_words(r, options));
  return lg_folder_create(r->arena, &r->folder);
}

static lugra_status execute(run *r) {
  bool succeeded;
  LG_TRY(LG_PUSH(r->command, NULL));
  LG_TRY(lg_tool_run(r->arena, r->command.at, r->folder, &r->log, &succeeded));
  if (succeeded) return LUGRA_OK;
  lg_list_errors(r->log);
  const lg_job *job = r->route->job;
  if (lg_starts_with(r->log, LG_NAME_MAP ":")) {
    long line = strtol(r->log + strlen(LG_NAME_MAP ":"), NULL, 10);
    if (line >= 1 && line <= lg_list_length(job->desc.kernels))
      return lg_explain_name(job, job->desc.kernels[line - 1], r->log);
  }
  if (strstr(r->log, "Failed to preprocess host compiler properties"))
    return lg_fail(LUGRA_UNAVAILABLE, "%s needs nvcc, which cannot run g++, so install that: %s",
                   job->desc.name, r->log);
  if (!*r->log)
    return lg_fail(LUGRA_COMPILE_ERROR, "%s: nvcc failed with no message", job->desc.name);
  return lg_fail(LUGRA_COMPILE_ERROR, "%s", r->log);
}

static void finish(run *r) {
  if (r->folder) lg_folder_remove(r->folder);
  free(r->command.at);
}

/* ---- Translating ---------------------------------------------------------------------------- */

/* nvcc has the system's standard headers, so it gets none of lugra's stand-ins for them. */
static lugra_status write_headers(const run *r) {
  const lg_job *job = r->route->job;
  for (const lg_file *file = job->builtins; file->path; file++)
    if (lg_starts_with(file->path, "lugra/"))
      LG_TRY(write_file(r, lg_format(r->arena, "include/%s", file->path), file->text));
  for (const char *const *header = job->desc.headers; *header; header += 2)
    LG_TRY(write_file(r, lg_format(r->arena, "include/%s", header[0]), header[1]));
  return LUGRA_OK;
}

/* Writes the preprocessor's options. In such a file, a backslash makes any character plain. */
static lugra_status write_folders(const run *r) {
  const char *text = "-MD -MF inputs -Iinclude";
  for (const char *const *folder = r->route->job->desc.include; *folder; folder++) {
    char *escaped = lg_arena_alloc(r->arena, 2 * strlen(*folder) + 1), *to = escaped;
    if (!escaped) return LUGRA_OUT_OF_MEMORY;
    for (const char *at = *folder; *at; *to++ = *at++) *to++ = '\\';
    text = lg_format(r->arena, "%s -I%s", text, escaped);
  }
  return write_file(r, "preprocessor", text);
}

/* Taking a kernel's address instantiates it. In a debug translation the variable is the device's,
 * so that the PTX shows the kernel's symbol as its value. */
static const char *name_instances(lg_translation *t) {
  const char *const *names = t->route->job->desc.kernels, *text = "";
  for (int i = 0; !t->unit && names[i]; i++)
    text = lg_format(&t->arena,
                     "%s#line %d \"" LG_NAME_MAP "\"\n%s void *" INSTANCE "%d = (void *)(%s);\n",
                     text, i + 1, t->debug ? "__device__" : "", i, names[i]);
  return text;
}

static lugra_status find_symbols(lg_translation *t) {
  int count = lg_list_length(t->route->job->desc.kernels);
  t->symbols = lg_arena_alloc(&t->arena, sizeof *t->symbols * (count + 1));
  for (int i = 0; t->symbols && i < count; i++) {
    const char *name = lg_format(&t->arena, INSTANCE "%d", i), *value = "";
    for (int v = 0; v < t->ptx.variables.count; v++)
      if (lg_token_is(t->ptx.variables.at[v].name, name) && t->ptx.variables.at[v].value)
        value = t->ptx.variables.at[v].value;
    lg_token symbol = lg_ptx_next(&value);
    t->symbols[i] = lg_format(&t->arena, "%.*s", symbol.size, symbol.at);
  }
  return lg_arena_status(&t->arena);
}

static lugra_status translate(run *r, lg_translation *t) {
  lg_arena *arena = r->arena;
  LG_TRY(start(r, t->debug));
  LG_TRY(write_headers(r));
  LG_TRY(write_folders(r));
  /* The blank line ends the source's last line, even if that has a trailing backslash. */
  LG_TRY(
      write_file(r, LG_UNIT_NAME,
                 lg_format(arena, LG_FIRST_DEFINITION "%s\n\n%s%s", t->unit,
                           lg_unit_source(r->route->job, t->unit), name_instances(t), t->ending)));
  static const char fixed_path[] = "-Xcicc=--orig_src_path_name," LG_UNIT_NAME;
  LG_TRY(add_words(
      r, LG_ONE_OF("--expt-relaxed-constexpr", "--extended-lambda", "-Xcompiler=@preprocessor",
                   fixed_path, "-ptx", LG_UNIT_NAME, "-o", "output")));
  if (t->debug) LG_TRY(LG_PUSH(r->command, "-G"));
  struct timespec started;
  clock_gettime(CLOCK_REALTIME_COARSE, &started);
  LG_TRY(execute(r));
  t->warnings = lg_list_warnings(r->log);
  char *text;
  size_t size;
  LG_TRY(read_file(r, "output", &text, &size));
  LG_TRY(lg_ptx_read(text, &t->ptx));
  if (t->debug) return find_symbols(t);
  LG_TRY(read_file(r, "inputs", &text, &size));
  LG_TRY(lg_note_input(t->inputs, r->route->nvcc, &started));
  return lg_note_inputs(t->inputs, text, r->folder, &started);
}

lugra_status lg_nvcc_translate(lg_translation *translation) {
  run r = {translation->route, .arena = &translation->arena};
  lugra_status status = translate(&r, translation);
  finish(&r);
  return status;
}

/* ---- Assembling ----------------------------------------------------------------------------- */

static lugra_status assemble(run *r, const char *const *texts, lg_program *program) {
  LG_TRY(start(r, false));
  for (int i = 0; texts[i]; i++) {
    const char *name = lg_format(r->arena, "%d.ptx", i);
    LG_TRY(write_file(r, name, texts[i]));
    LG_TRY(LG_PUSH(r->command, name));
  }
  if (r->route->relocatable) LG_TRY(LG_PUSH(r->command, "-dlink"));
  LG_TRY(add_words(r, LG_ONE_OF("-cubin", "-o", "output")));
  lugra_status status = execute(r);
  if (status == LUGRA_COMPILE_ERROR) {
    bool undefined = strstr(r->log, "Unresolved extern") || strstr(r->log, "Undefined reference");
    return lg_fail(status, "%s: %s%s", r->route->job->desc.name, lugra_error(),
                   undefined ? "\nList the file that defines it in the option `link`." : "");
  }
  LG_TRY(status);
  r->arena = &program->arena;
  return read_file(r, "output", (char **)&program->binary.data, &program->binary.size);
}

lugra_status lg_nvcc_assemble(const lg_route *route, const char *const *texts, lg_program *program,
                              const char **warnings) {
  LG_LOCAL_ARENA scratch = {0};
  run r = {route, .arena = &scratch};
  lugra_status status = assemble(&r, texts, program);
  if (!status) *warnings = lg_format(&program->arena, "%s", lg_list_warnings(r.log));
  finish(&r);
  return status;
}
#endif
