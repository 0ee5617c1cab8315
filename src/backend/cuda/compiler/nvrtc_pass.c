#ifdef LUGRA_CUDA
#include "backend/cuda/compiler/nvrtc_pass.h"

#include <pthread.h>
#include <signal.h>

#include "base/locale.h"
#include "compile/text.h"
#include "compile/tool.h"

static lugra_status check(const lg_pass *pass, nvrtcResult result) {
  if (result == NVRTC_ERROR_OUT_OF_MEMORY) return lg_no_memory();
  if (!result) return LUGRA_OK;
  return lg_fail(LUGRA_COMPILE_ERROR, "%s: %s", pass->job->desc.name,
                 pass->nvrtc->GetErrorString(result));
}

/* ---- Setting up ----------------------------------------------------------------------------- */

static void add_option(lg_pass *pass, const char *option) {
  pass->options[pass->option_count++] = option;
}

static lugra_status list_options(lg_pass *pass, bool debug) {
  enum { OWN_OPTIONS = 16 };
  const lugra_compile_desc *desc = &pass->job->desc;
  const lg_nvrtc *nvrtc = pass->nvrtc;
  int room = lg_list_length(desc->include) + OWN_OPTIONS;
  pass->options = lg_user_options(pass->arena, pass->job, false, debug, room);
  if (!pass->options) return LUGRA_OUT_OF_MEMORY;
  pass->option_count = lg_list_length(pass->options);
  const char *number = pass->arch ? pass->arch : lg_pass_arch(pass->job);
  add_option(pass, lg_format(pass->arena, "-arch=%s_%s", debug ? "compute" : "sm", number));
  if (debug) add_option(pass, "-G");
  add_option(pass, "-default-device"); /* as on the cpu device, helpers need no __device__ */
  add_option(pass, "-device-int128");
  /* NVRTC's own cache would start the driver, only to keep a second copy. */
  if (nvrtc->major * 100 + nvrtc->minor >= 1209) add_option(pass, "-no-cache");
  for (const char *const *folder = desc->include; *folder; folder++)
    add_option(pass, lg_format(pass->arena, "-I%s", *folder));
  for (int i = 0; i < LG_COUNT(nvrtc->toolkit->include); i++)
    if (*nvrtc->toolkit->include[i])
      add_option(pass, lg_format(pass->arena, "-I%s", nvrtc->toolkit->include[i]));
  return lg_arena_status(pass->arena);
}

/* CUDA 12's libcu++ includes its own files as "tuple" or "cmath", and NVRTC would take a header in
 * memory before the one beside the including file. So lugra's of such names must be on disk. */
static bool must_be_on_disk(const lg_pass *pass, const lg_file *builtin) {
  return pass->nvrtc->major == 12 && !strchr(builtin->path, '.');
}

static lugra_status write_builtin(lg_pass *pass, const lg_file *builtin) {
  if (!(pass->job->signs & LG_INCLUDES)) return LUGRA_OK; /* lugra's own headers need none */
  if (!pass->folder) {
    const char *folder;
    LG_TRY(lg_folder_create(pass->arena, &folder));
    pass->folder = folder;
    add_option(pass, lg_format(pass->arena, "-I%s", folder));
  }
  const char *path = lg_format(pass->arena, "%s/%s", pass->folder, builtin->path);
  return lg_folder_write(pass->arena, path, (lg_bytes){builtin->text, strlen(builtin->text)});
}

static lugra_status create_program(lg_pass *pass) {
  const lg_job *job = pass->job;
  int room = lg_list_length(job->desc.headers) / 2, count = 0;
  for (const lg_file *builtin = job->builtins; builtin->path; builtin++) room++;
  const char **names = lg_arena_alloc(pass->arena, sizeof *names * room);
  const char **texts = lg_arena_alloc(pass->arena, sizeof *texts * room);
  const char *source =
      lg_format(pass->arena, LG_FIRST_DEFINITION "%s%s", 0, job->desc.source, pass->ending);
  LG_TRY(lg_arena_status(pass->arena));
  for (const char *const *header = job->desc.headers; *header; count++) {
    names[count] = *header++;
    texts[count] = *header++;
  }
  for (const lg_file *builtin = job->builtins; builtin->path; builtin++) {
    if (must_be_on_disk(pass, builtin)) {
      LG_TRY(write_builtin(pass, builtin));
    } else {
      names[count] = builtin->path;
      texts[count++] = builtin->text;
    }
  }
  return check(
      pass, pass->nvrtc->CreateProgram(&pass->program, source, LG_UNIT_NAME, count, texts, names));
}

lugra_status lg_pass_create(lg_pass *pass, bool debug) {
  LG_TRY(list_options(pass, debug));
  LG_TRY(create_program(pass));
  for (const char *const *name = pass->job->desc.kernels; *name; name++)
    LG_TRY(check(pass, pass->nvrtc->AddNameExpression(pass->program, *name)));
  return LUGRA_OK;
}

/* NVRTC replaces the handlers of these signals while it compiles, and restores them without their
 * flags. So the first pass to start saves them, and the last to end restores them. */
static void guard_signals(bool starting) {
  static const int borrowed[] = {SIGINT, SIGTERM, SIGXFSZ};
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct sigaction saved[LG_COUNT(borrowed)];
  static int running;
  pthread_mutex_lock(&lock);
  bool alone = starting ? !running++ : !--running;
  for (int i = 0; alone && i < LG_COUNT(borrowed); i++)
    sigaction(borrowed[i], starting ? NULL : &saved[i], starting ? &saved[i] : NULL);
  pthread_mutex_unlock(&lock);
}

void lg_pass_run(lg_pass *pass) {
  LG_USE_C_LOCALE();
  guard_signals(true);
  pass->result = pass->nvrtc->CompileProgram(pass->program, pass->option_count, pass->options);
  guard_signals(false);
}

void lg_pass_destroy(lg_pass *pass) {
  if (pass->program) pass->nvrtc->DestroyProgram(&pass->program);
  if (pass->folder) lg_folder_remove(pass->folder);
}

/* ---- Results -------------------------------------------------------------------------------- */

static lugra_status fetch(const lg_pass *pass, nvrtcResult (*measure)(nvrtcProgram, size_t *),
                          nvrtcResult (*get)(nvrtcProgram, char *), lg_arena *arena, char **data,
                          size_t *size) {
  LG_TRY(check(pass, measure(pass->program, size)));
  *data = lg_arena_alloc(arena, *size + 1);
  if (!*data) return LUGRA_OUT_OF_MEMORY;
  return *size ? check(pass, get(pass->program, *data)) : LUGRA_OK;
}

static lugra_status fetch_log(const lg_pass *pass, char **log) {
  size_t size;
  return fetch(pass, pass->nvrtc->GetProgramLogSize, pass->nvrtc->GetProgramLog, pass->arena, log,
               &size);
}

lugra_status lg_pass_cubin(const lg_pass *pass, lg_arena *arena, lg_bytes *cubin) {
  char *data;
  LG_TRY(fetch(pass, pass->nvrtc->GetCUBINSize, pass->nvrtc->GetCUBIN, arena, &data, &cubin->size));
  cubin->data = data;
  if (cubin->size) return LUGRA_OK;
  return lg_invalid("%s: with these options NVRTC makes no machine code", pass->job->desc.name);
}

lugra_status lg_pass_status(const lg_pass *pass) {
  if (!pass->result) return LUGRA_OK;
  const lg_nvrtc *nvrtc = pass->nvrtc;
  char *log;
  LG_TRY(fetch_log(pass, &log));
  lg_list_errors(log);
  if (!*log) return check(pass, pass->result);
  if (lg_starts_with(log, LG_NAME_MAP)) {
    static const char pragma[] = "nv_mangled_name ";
    const char *name = strstr(log, pragma);
    return lg_explain_name(pass->job, name ? name + strlen(pragma) : "", log);
  }
  if (pass->result == NVRTC_ERROR_INVALID_OPTION)
    return lg_fail(LUGRA_COMPILE_ERROR, "NVRTC %d.%d cannot compile %s for %s: %s", nvrtc->major,
                   nvrtc->minor, pass->job->desc.name, pass->job->arch, log);
  bool lacks_headers = !*nvrtc->toolkit->include[0] && strstr(log, "open source file");
  return lg_fail(LUGRA_COMPILE_ERROR, "%s%s", log,
                 lacks_headers ? "\nThe CUDA toolkit's headers were not found beside NVRTC." : "");
}

/* ---- Translations --------------------------------------------------------------------------- */

static lugra_status translate(lg_pass *pass, lg_translation *t) {
  LG_TRY(lg_pass_create(pass, t->debug));
  lg_pass_run(pass);
  LG_TRY(lg_pass_status(pass));
  char *text;
  size_t size;
  LG_TRY(fetch_log(pass, &text));
  t->warnings = lg_list_warnings(text);
  LG_TRY(fetch(pass, pass->nvrtc->GetPTXSize, pass->nvrtc->GetPTX, pass->arena, &text, &size));
  LG_TRY(lg_ptx_read(text, &t->ptx));
  if (!t->debug) return lg_pass_cubin(pass, &t->arena, &t->cubin);
  const char *const *names = pass->job->desc.kernels, *symbol;
  t->symbols = lg_arena_alloc(&t->arena, sizeof *t->symbols * (lg_list_length(names) + 1));
  for (int i = 0; t->symbols && names[i]; i++) {
    bool found = !pass->nvrtc->GetLoweredName(pass->program, names[i], &symbol);
    t->symbols[i] = lg_format(&t->arena, "%s", found ? symbol : "");
  }
  return lg_arena_status(&t->arena);
}

lugra_status lg_nvrtc_translate(lg_translation *translation) {
  const lg_route *route = translation->route;
  lg_pass pass = {NULL, route->job, &translation->arena, translation->ending, .arch = route->arch};
  LG_TRY(lg_nvrtc_load(route->arch, &pass.nvrtc));
  lugra_status status = translate(&pass, translation);
  lg_pass_destroy(&pass);
  return status;
}
#endif
