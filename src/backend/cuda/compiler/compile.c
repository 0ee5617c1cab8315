/* The steps of a compile for a GPU, and the choice of its route. NVRTC is tried first, since it is
 * fast and needs nothing else installed. A failure may then lead to another route: to nvcc for host
 * code, to linking for a kernel that launches kernels, or to a target such as sm_90a. */
#ifdef LUGRA_CUDA
#include "backend/cuda/compiler/compiler.h"
#include "backend/cuda/compiler/cubin.h"
#include "backend/cuda/compiler/translation.h"
#include "backend/cuda/toolkit.h"
#include "compile/reflect/elf.h"
#include "compile/text.h"

/* ---- One route ------------------------------------------------------------------------------ */

/* Whether the variable is the toolkit's or has a mangled name, so that no script asks for it. */
static bool is_internal(const lg_global *global) {
  return lg_starts_with_any(global->name,
                            LG_ONE_OF("_Z", "cuda::", "cub::", "thrust::", "cooperative_groups::"));
}

/* CUB alone declares thousands of internal variables. One is kept only if it affects the order of
 * launches: the code refers to it, and it can be written or holds pointers. */
static void drop_internals(lg_program *program, const lg_ptx *code) {
  int kept = 0;
  for (int i = 0; i < program->globals.count; i++) {
    const lg_global *global = &program->globals.at[i];
    if (is_internal(global)) {
      if (global->constant && !global->type->has_pointers) continue;
      const char *declaration = strstr(code->text, global->symbol);
      if (!declaration || !strstr(declaration + 1, global->symbol)) continue;
    }
    program->globals.at[kept++] = *global;
  }
  program->globals.count = kept;
}

/* The optimiser may delete a variable, and asking the driver for that one would be an error. */
static lugra_status drop_deleted_globals(lg_program *program, lg_arena *scratch) {
  lg_elf cubin;
  LG_TRY(lg_elf_read(scratch, (char *)program->binary.data, program->binary.size, &cubin));
  int kept = 0;
  for (int i = 0; i < program->globals.count; i++)
    if (lg_elf_symbol_section(&cubin, program->globals.at[i].symbol))
      program->globals.at[kept++] = program->globals.at[i];
  program->globals.count = kept;
  return LUGRA_OK;
}

/* Renames each kernel in the job's `kernels` to the text that the user wrote. If two texts name the
 * same kernel, each gets a signature. */
static lugra_status name_instances(lg_program *program, lg_translation *debug) {
  const lugra_compile_desc *desc = &debug->route->job->desc;
  int count = program->kernels.count;
  bool *named = lg_arena_alloc(&debug->arena, (size_t)count);
  if (!named) return LUGRA_OUT_OF_MEMORY;
  for (const char *const *name = desc->kernels; *name; name++) {
    const char *symbol = debug->symbols[name - desc->kernels];
    int i = 0;
    while (i < count && strcmp(program->kernels.at[i].symbol, symbol) != 0) i++;
    if (i == count) return lg_fail(LUGRA_COMPILE_ERROR, "%s has no kernel '%s'", desc->name, *name);
    lg_signature kernel = program->kernels.at[i];
    kernel.name = lg_format(&program->arena, "%s", *name);
    if (!named[i])
      program->kernels.at[i] = kernel;
    else if (strcmp(program->kernels.at[i].name, *name) != 0)
      LG_TRY(LG_PUSH(program->kernels, kernel));
    named[i] = true;
  }
  return LUGRA_OK;
}

/* Adds the kernels and globals of a unit that the program lacks. Units can share a template's
 * instance or an inline variable, of which the linker keeps one. */
static lugra_status merge(lg_program *program, const lg_program *unit) {
  for (int i = 0, count = program->kernels.count; i < unit->kernels.count; i++) {
    int k = 0;
    while (k < count && strcmp(program->kernels.at[k].symbol, unit->kernels.at[i].symbol) != 0) k++;
    if (k == count) LG_TRY(LG_PUSH(program->kernels, unit->kernels.at[i]));
  }
  for (int i = 0, count = program->globals.count; i < unit->globals.count; i++) {
    int g = 0;
    while (g < count && strcmp(program->globals.at[g].symbol, unit->globals.at[i].symbol) != 0) g++;
    if (g == count) LG_TRY(LG_PUSH(program->globals, unit->globals.at[i]));
    /* An extern array may have been declared with no length. */
    if (g < count && !program->globals.at[g].type->size)
      program->globals.at[g] = unit->globals.at[i];
  }
  return LUGRA_OK;
}

typedef struct unit {
  lg_translation optimised, debug;
} unit;

static lugra_status add_unit(lg_program *program, unit *u) {
  lg_program own = {0};
  lugra_status status = lg_describe_unit(&u->optimised, &u->debug, &own);
  if (!status) status = merge(program, &own);
  lg_arena_take(&program->arena, &own.arena);
  lg_program_free(&own);
  return status ? status : lg_arena_status(&program->arena);
}

static const char *join_lines(lg_arena *arena, const char *first, const char *second) {
  return lg_format(arena, "%s%s%s", first, *first && *second ? "\n" : "", second);
}

/* These warnings point to a bug. In order: a missing return or value to return, a variable that is
 * used before it is set, a subscript or shift that is out of range, a division by zero, a returned
 * pointer or reference to a local, = for ==, a call from the device to the host, and an extern
 * variable that nothing defines. */
static const char *const bugs[] = {"#940-D", "#117-D",   "#549-D",   "#175-D",   "#62-D",
                                   "#63-D",  "#39-D",    "#179-D",   "#1056-D",  "#836-D",
                                   "#187-D", "#20011-D", "#20014-D", "#20044-D", NULL};

static lugra_status set_log(const lg_route *route, lg_program *program, const char *warnings) {
  const lg_toolkit *toolkit;
  LG_TRY(lg_toolkit_find(route->arch, &toolkit));
  lg_arena *arena = &program->arena;
  const char *compiler = route->nvcc ? lg_format(arena, "nvcc (%s)", route->nvcc)
                                     : lg_format(arena, "NVRTC (%s)", toolkit->library);
  lg_set_log(program,
             lg_format(arena, "%s for sm_%s%s", compiler, route->arch,
                       route->relocatable ? ", and linked" : ""),
             warnings, bugs);
  return LUGRA_OK;
}

/* Makes the binary, and the program's PTX and log. */
static lugra_status assemble(const lg_route *route, unit *units, int count, lg_program *program) {
  lg_arena *scratch = &units->debug.arena;
  const char **texts = lg_arena_alloc(scratch, sizeof *texts * (count + 1));
  if (!texts) return LUGRA_OUT_OF_MEMORY;
  const char *ptx = "", *warnings = "", *more = "";
  for (int i = 0; i < count; i++) {
    texts[i] = units[i].optimised.ptx.text;
    ptx = join_lines(i + 1 < count ? scratch : &program->arena, ptx, texts[i]);
    warnings = join_lines(scratch, warnings, units[i].optimised.warnings);
  }
  program->ptx = ptx;
  program->linked = route->relocatable;
  program->launches_kernels = program->linked && strstr(ptx, "__cudaCDP");
  lg_bytes cubin = units->optimised.cubin;
  if (route->nvcc)
    LG_TRY(lg_nvcc_assemble(route, texts, program, &more));
  else
    program->binary =
        (lg_bytes){lg_arena_copy(&program->arena, cubin.data, cubin.size), cubin.size};
  LG_TRY(set_log(route, program, join_lines(scratch, warnings, more)));
  return scratch->failed ? lg_no_memory() : lg_arena_status(&program->arena);
}

/* `code` has the PTX of all the units, so the analyses follow a call from one into another. */
static lugra_status analyse(const lg_job *job, lg_program *program, lg_ptx *code,
                            lg_arena *scratch) {
  LG_TRY(lg_ptx_read(program->ptx, code));
  drop_internals(program, code);
  LG_TRY(lg_ptx_find_globals(code, program));
  LG_TRY(drop_deleted_globals(program, scratch));
  return lg_ptx_find_stores(code, program, job->checked);
}

/* The bounds come from the pass with -G, so they hold only if both passes see the same code. */
static bool wants_bounds(const lugra_compile_desc *desc) {
  static const char macro[] = "__CUDACC_DEBUG__";
  bool differs = strstr(desc->source, macro);
  for (const char *const *header = desc->headers; *header; header += 2)
    differs |= strstr(header[1], macro) != NULL;
  return !differs && !lg_is_operation(desc->source);
}

static lugra_status build(const lg_route *route, lg_program *program) {
  int count = 1 + lg_list_length(route->job->linked);
  unit *units = calloc((size_t)count, sizeof *units);
  if (!units) return lg_no_memory();
  lugra_status status = LUGRA_OK;
  for (int i = 0; !status && i < count; i++) {
    units[i] = (unit){{route, i, .ending = "", .inputs = program},
                      {route, i, .debug = true, .ending = ""}};
    status = add_unit(program, &units[i]);
  }
  lg_ptx code = {0};
  if (!status) status = assemble(route, units, count, program);
  if (!status) status = analyse(route->job, program, &code, &units->debug.arena);
  if (!status && wants_bounds(&route->job->desc))
    status = lg_ptx_find_bounds(&units->debug.ptx, program);
  if (!status) status = name_instances(program, &units->debug);
  lg_ptx_free(&code);
  for (int i = 0; i < count; i++) {
    lg_translation_free(&units[i].optimised);
    lg_translation_free(&units[i].debug);
  }
  free(units);
  return status;
}

/* ---- The choice of route -------------------------------------------------------------------- */

static bool says(const char *message, const char *const *parts) {
  while (*parts && !strstr(message, *parts)) parts++;
  return *parts;
}

/* From sm_90 on, each architecture has a target such as sm_90a, with instructions of its own. This
 * moves the route to that target, unless there is none or the route has one. */
static bool specialise(lg_route *route, lg_arena *arena) {
  char *suffix;
  if (strtol(route->arch, &suffix, 10) < 90 || *suffix) return false;
  route->arch = lg_format(arena, "%sa", route->arch);
  return true;
}

/* Builds the program, again as long as the error names something that the route can change. */
static lugra_status follow(lg_route route, lg_arena *arena, lg_program *program) {
  for (;;) {
    lugra_status status = build(&route, program);
    if (status != LUGRA_COMPILE_ERROR) return status;
    lg_program_free(program);
    const char *const *special = LG_ONE_OF("not supported on .target", "not_supported_before_SM_");
    if (route.nvcc && !route.relocatable && strstr(lugra_error(), "separate compilation"))
      route.relocatable = true;
    else if (!says(lugra_error(), special) || !specialise(&route, arena))
      return status;
  }
}

/* Whether nvcc might compile what NVRTC has refused with this message. Trying takes half a second,
 * which is spared for a bare kernel in a script, and for one that is written on lugra's headers. */
static bool is_worth_nvcc(const lg_job *job, const char *message) {
  if (strstr(message, " has no kernel '")) return false; /* the source itself has compiled */
  if (job->signs & LG_HOST_CODE) return true;
  const char *extension = strrchr(job->desc.name, '.');
  bool is_file = extension && !strncasecmp(extension, ".cu", strlen(".cu"));
  return !(job->signs & LG_OWN_INCLUDES) && (is_file || job->signs & LG_INCLUDES);
}

#define INSTALL_NVCC                                                                    \
  "Install nvcc, which is in the CUDA toolkit (conda's cuda-nvcc, or NVIDIA's package " \
  "cuda-compiler), and g++. If you have nvcc, put it on PATH or set LUGRA_NVCC to its path"

static lugra_status compile(const lg_job *job, lg_program *program) {
  LG_LOCAL_ARENA arena = {0};
  lg_route route = {job, .arch = lg_pass_arch(job)};
  /* Such code tests for the target, and may compile to a stub or to slower code without it. */
  if (job->signs & LG_ARCH_FEATURES) specialise(&route, &arena);
  LG_TRY(lg_arena_status(&arena));
  const lg_toolkit *toolkit;
  LG_TRY(lg_toolkit_find(route.arch, &toolkit));
  char nvcc[PATH_MAX];
  lg_route by_nvcc = {job, route.arch, nvcc, *job->linked || lg_wants_relocatable(job)};
  if (by_nvcc.relocatable && lg_toolkit_nvcc(toolkit, nvcc))
    return follow(by_nvcc, &arena, program);
  if (*job->linked || (by_nvcc.relocatable && job->signs & LG_HOST_CODE))
    return lg_fail(LUGRA_UNAVAILABLE, "%s must be linked, which NVRTC cannot do. " INSTALL_NVCC,
                   job->desc.name);

  lugra_status status = follow(route, &arena, program);
  if (status != LUGRA_COMPILE_ERROR || !is_worth_nvcc(job, lugra_error())) return status;
  const char *first = lg_format(&arena, "%s", lugra_error());
  LG_TRY(lg_arena_status(&arena));
  bool has_host_code = job->signs & LG_HOST_CODE;
  if (!lg_toolkit_nvcc(toolkit, nvcc))
    return !has_host_code ? status
                          : lg_fail(status,
                                    "%s has host code, which NVRTC cannot compile. " INSTALL_NVCC
                                    ". NVRTC's first error is:\n%.*s",
                                    job->desc.name, (int)strcspn(first, "\n"), first);
  status = follow(by_nvcc, &arena, program);
  if (!status || status == LUGRA_OUT_OF_MEMORY || has_host_code) return status;
  /* Both have failed. NVRTC's errors are the ones to mend, unless it only lacked a system header:
   * nvcc's may include a complaint about each helper that has no __device__. */
  bool got_further = strstr(first, "open source file") && !strstr(lugra_error(), "No such file");
  return got_further ? status : lg_fail(LUGRA_COMPILE_ERROR, "%s", first);
}

/* The files of nvcc are among its programs' inputs, so the key needs only what chooses them. */
static lugra_status identify(const lg_job *job, char *text, size_t size) {
  const lg_toolkit *toolkit;
  LG_TRY(job ? lg_toolkit_find(lg_pass_arch(job), &toolkit) : lg_toolkit_for_gpu(0, &toolkit));
  lg_toolkit_identify(toolkit, text, size);
  const char *const *names =
      LG_ONE_OF("LUGRA_NVCC", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS");
  for (; *names; names++) {
    size_t used = strlen(text);
    const char *value = getenv(*names);
    if (value) snprintf(text + used, size - used, "\n%s=%s", *names, value);
  }
  return LUGRA_OK;
}

/* Only PTX can be read. As text, a cubin or fatbin ends within its header, and has no kernels. */
static lugra_status find_untested(lg_bytes binary, lg_program *program) {
  lg_ptx ptx = {0};
  lugra_status status = lg_ptx_read(binary.data, &ptx);
  if (!status) status = lg_ptx_find_bounds(&ptx, program);
  lg_ptx_free(&ptx);
  return status == LUGRA_OUT_OF_MEMORY ? status : LUGRA_OK;
}

const lg_compiler lg_nvrtc_compiler = {identify, compile, lg_nvrtc_compile_variant,
                                       .bind_file = lg_cubin_bind, .find_untested = find_untested};
#endif
