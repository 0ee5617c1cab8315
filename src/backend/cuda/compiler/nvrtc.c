/* The steps of a compile for a GPU. NVRTC runs twice: an optimised pass makes the cubin, and a pass
 * with -G makes the DWARF that describes the kernels. Two more passes run only where that DWARF
 * lacks something: the layout of a struct, or its alignment. */
#ifdef LUGRA_CUDA
#include <pthread.h>

#include "backend/cuda/compiler/compiler.h"
#include "backend/cuda/compiler/cubin.h"
#include "backend/cuda/compiler/nvrtc_pass.h"
#include "backend/cuda/ptx/ptx.h"
#include "compile/reflect/elf.h"
#include "compile/text.h"

/* NVRTC's front end recurses deeply on templates, and a thread's default stack can be small. */
enum { STACK_SIZE = 64 << 20 };

/* NVRTC runs one front end at a time, but that can overlap the other pass's optimiser. */
static void run_both(lg_pass *optimised, lg_pass *debug) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_SIZE);
  bool threaded = !pthread_create(&thread, &attributes, lg_pass_run, debug);
  pthread_attr_destroy(&attributes);
  lg_pass_run(optimised);
  if (threaded)
    pthread_join(thread, NULL);
  else
    lg_pass_run(debug);
}

static lugra_status reflect(lg_program *program, const lg_ptx *code, const lg_ptx *debug,
                            lg_arena *scratch) {
  const char **kernels = lg_arena_alloc(scratch, sizeof *kernels * (code->functions.count + 1));
  if (!kernels) return LUGRA_OUT_OF_MEMORY;
  int count = 0;
  for (int i = 0; i < code->functions.count; i++) {
    const lg_ptx_function *function = &code->functions.at[i];
    if (function->is_kernel && function->body)
      kernels[count++] = lg_format(scratch, "%.*s", function->name.size, function->name.at);
  }
  lg_dwarf dwarf;
  LG_TRY(lg_ptx_dwarf(debug, scratch, &dwarf));
  if (dwarf.info.size) LG_TRY(lg_reflect(program, &dwarf, kernels));
  if (program->kernels.count == count) return LUGRA_OK;
  return lg_fail(LUGRA_COMPILE_ERROR, "NVRTC described %d of %d kernels", program->kernels.count,
                 count);
}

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

/* Returns the symbol of the kernel that one of the job's `kernels` names, or "". */
static const char *symbol_of(const lg_pass *pass, const char *name) {
  const char *symbol;
  return pass->nvrtc->GetLoweredName(pass->program, name, &symbol) ? "" : symbol;
}

/* Renames each kernel in the job's `kernels` to the text that the user wrote. If two texts name the
 * same kernel, each gets a signature. */
static lugra_status name_instances(lg_program *program, const lg_pass *pass) {
  int count = program->kernels.count;
  bool *named = lg_arena_alloc(pass->arena, (size_t)count);
  if (!named) return LUGRA_OUT_OF_MEMORY;
  for (const char *const *name = pass->job->desc.kernels; *name; name++) {
    const char *symbol = symbol_of(pass, *name);
    int i = 0;
    while (i < count && strcmp(program->kernels.at[i].symbol, symbol) != 0) i++;
    if (i == count)
      return lg_fail(LUGRA_COMPILE_ERROR, "%s has no kernel '%s'", pass->job->desc.name, *name);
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

static lugra_status read_ptx(const lg_pass *pass, lg_ptx *ptx) {
  char *text;
  LG_TRY(lg_pass_status(pass));
  LG_TRY(lg_pass_ptx(pass, &text));
  return lg_ptx_read(text, ptx);
}

/* ---- What NVRTC's DWARF leaves out ---------------------------------------------------------- */

enum { OPTIMISED, DEBUG, LAYOUT, ALIGNMENT, PASSES };

#define INCLUDE_PROBE "\n\n#include <lugra/common/probe.cuh>\n"

/* Returns a C++ expression for a kernel. An overload has one only if the job lists it in `kernels`,
 * but it cannot be launched otherwise. For any other overload the result is NULL. */
static const char *expression_for(const lg_program *program, const lg_pass *optimised,
                                  const lg_signature *kernel) {
  for (const char *const *name = optimised->job->desc.kernels; *name; name++)
    if (!strcmp(symbol_of(optimised, *name), kernel->symbol)) return *name;
  for (int i = 0; i < program->kernels.count; i++)
    if (&program->kernels.at[i] != kernel && !strcmp(program->kernels.at[i].name, kernel->name))
      return NULL;
  return kernel->name;
}

/* Compiles the source with the pass's `ending`. If that fails, as it does for a kernel whose name
 * is not valid C++, `ptx` stays empty and the types keep what is known of them. */
static lugra_status run_extra_pass(lg_pass *pass, lg_ptx *ptx) {
  LG_TRY(lg_pass_create(pass, true));
  lg_pass_run(pass);
  return pass->result == NVRTC_ERROR_COMPILATION ? LUGRA_OK : read_ptx(pass, ptx);
}

static bool points_to_incomplete(const lg_signature *kernel) {
  for (int i = 0; i < kernel->count; i++) {
    const lg_type *type = kernel->params[i].type;
    if (type->form == LG_POINTER && !type->item->size && type->item->has_pointers) return true;
  }
  return false;
}

/* NVRTC describes a struct only if some code uses its layout. If a kernel points to a struct that
 * it never looks into, this appends code that does, and reflects the program again. */
static lugra_status find_layouts(lg_program *program, lg_pass passes[PASSES], lg_ptx ptx[PASSES]) {
  lg_pass *pass = &passes[LAYOUT];
  const char *calls = "";
  for (int i = 0; i < program->kernels.count; i++) {
    if (!points_to_incomplete(&program->kernels.at[i])) continue;
    const char *kernel = expression_for(program, &passes[OPTIMISED], &program->kernels.at[i]);
    if (kernel) calls = lg_format(pass->arena, "%slugra_probe(%s);", calls, kernel);
  }
  if (!*calls) return LUGRA_OK;
  pass->ending = lg_format(pass->arena, INCLUDE_PROBE "__device__ void lugra_probes() {%s}", calls);
  LG_TRY(run_extra_pass(pass, &ptx[LAYOUT]));
  if (!ptx[LAYOUT].text) return LUGRA_OK;
  program->kernels.count = program->globals.count = 0;
  return reflect(program, &ptx[OPTIMISED], &ptx[LAYOUT], pass->arena);
}

/* Whether the job's text could declare or use a type that is aligned to more than 16 bytes. This
 * test spares an ordinary struct of 32 bytes the extra pass. */
static bool may_be_overaligned(const lg_job *job) {
  static const char *const signs[] = {"align", "_32a", "<lugra/", "<cuda/", "<cuda.h", "<cub/"};
  bool found = *job->desc.include; /* the compiler reads files that the job does not hold */
  for (int i = 0; i < LG_COUNT(signs); i++) {
    found |= strstr(strstr(job->desc.source, LG_DEFINES_LINE), signs[i]) != NULL;
    for (const char *const *header = job->desc.headers; *header; header += 2)
      found |= strstr(header[1], signs[i]) != NULL;
  }
  return found;
}

typedef LG_LIST(lg_type *) pointers;

/* Finds each pointer in `value` whose target could be aligned to more than 16 bytes. It adds the
 * pointer to `asked`, and appends to the source a variable whose size is that alignment. `value` is
 * a C++ expression for the kernel's parameter number `index`, or for a part of it. It is put in a
 * template, so that an invalid one (a private field) gives 1 and does not fail the whole pass. */
static lugra_status ask_alignments(lg_pass *pass, const lg_type *type, const char *value, int index,
                                   pointers *asked) {
  lg_arena *arena = pass->arena;
  if (!type->has_pointers) return LUGRA_OK;
  if (type->form == LG_ITEMS)
    return ask_alignments(pass, type->item, lg_format(arena, "%s[0]", value), index, asked);
  for (int i = 0; type->form == LG_STRUCT && i < type->count; i++) {
    const char *field = lg_format(arena, "%s.%s", value, type->members[i].name);
    LG_TRY(ask_alignments(pass, type->members[i].type, field, index, asked));
  }
  if (type->form != LG_POINTER || type->item->size % 32) return LUGRA_OK;
  if (!type->item->size && !type->item->has_pointers) return LUGRA_OK; /* a pointer to void */
  pass->ending = lg_format(
      arena,
      "%1$stemplate <int LugraIndex> decltype(lugra_alignment(&*%2$s, 0)) lugra_ask_%3$d(int);\n"
      "template <int> lugra_bytes<1> lugra_ask_%3$d(long);\n"
      "__device__ decltype(lugra_ask_%3$d<%4$d>(0)) lugra_aligned_%3$d;\n",
      pass->ending, value, asked->count, index);
  return LG_PUSH(*asked, (lg_type *)type);
}

static lugra_status read_alignments(lg_program *program, const lg_ptx *ptx, const pointers *asked) {
  static const char prefix[] = "lugra_aligned_";
  for (int i = 0; i < ptx->variables.count; i++) {
    const lg_ptx_variable *variable = &ptx->variables.at[i];
    if (!lg_token_starts(variable->name, prefix)) continue;
    size_t index = strtoul(variable->name.at + strlen(prefix), NULL, 10);
    if (index >= (size_t)asked->count) continue;
    lg_type item = *asked->at[index]->item; /* parameters of one type share it */
    item.alignment = LG_MAX(item.alignment, variable->size);
    const void *copy = lg_arena_copy(&program->arena, &item, sizeof item);
    if (!copy) return LUGRA_OUT_OF_MEMORY;
    asked->at[index]->item = copy;
  }
  return LUGRA_OK;
}

/* NVRTC's DWARF has no alignments. Up to 16 bytes, the launch assumes the most that a type's size
 * allows, so only larger alignments have to be asked of the compiler. */
static lugra_status find_alignments(lg_program *program, lg_pass passes[PASSES], lg_ptx *ptx) {
  lg_pass *pass = &passes[ALIGNMENT];
  if (!may_be_overaligned(pass->job)) return LUGRA_OK;
  pointers asked = {0};
  lugra_status status = LUGRA_OK;
  pass->ending = INCLUDE_PROBE;
  for (int k = 0; k < program->kernels.count; k++) {
    const lg_signature *kernel = &program->kernels.at[k];
    const char *expression = expression_for(program, &passes[OPTIMISED], kernel);
    if (!expression) continue;
    const char *value = lg_format(pass->arena, "lugra_parameter<LugraIndex>(%s)", expression);
    for (int i = 0; !status && i < kernel->count; i++)
      status = ask_alignments(pass, kernel->params[i].type, value, i, &asked);
  }
  if (!status && asked.count) status = run_extra_pass(pass, ptx);
  if (!status && asked.count) status = read_alignments(program, ptx, &asked);
  free(asked.at);
  return status;
}

/* ---- The compile ---------------------------------------------------------------------------- */

static lugra_status build(lg_program *program, lg_pass passes[PASSES], lg_ptx ptx[PASSES]) {
  for (int i = 0; i <= DEBUG; i++) LG_TRY(lg_pass_create(&passes[i], i == DEBUG));
  run_both(&passes[OPTIMISED], &passes[DEBUG]);
  for (int i = 0; i <= DEBUG; i++) LG_TRY(read_ptx(&passes[i], &ptx[i]));
  LG_TRY(lg_pass_cubin(&passes[OPTIMISED], &program->arena, &program->binary));
  program->ptx = lg_format(&program->arena, "%s", ptx[OPTIMISED].text);
  LG_TRY(reflect(program, &ptx[OPTIMISED], &ptx[DEBUG], passes[DEBUG].arena));
  LG_TRY(find_layouts(program, passes, ptx));
  LG_TRY(find_alignments(program, passes, &ptx[ALIGNMENT]));
  drop_internals(program, &ptx[OPTIMISED]);
  LG_TRY(lg_ptx_find_globals(&ptx[OPTIMISED], program));
  LG_TRY(drop_deleted_globals(program, passes[DEBUG].arena));
  LG_TRY(lg_ptx_find_waits(&ptx[OPTIMISED], program));
  /* The checker holds a kernel to its signature, and reports any other access. */
  if (!passes[OPTIMISED].job->checked) LG_TRY(lg_ptx_find_stores(&ptx[OPTIMISED], program));
  return name_instances(program, &passes[OPTIMISED]);
}

static lugra_status compile(const lg_job *job, lg_program *program) {
  const lg_nvrtc *nvrtc;
  LG_TRY(lg_nvrtc_load(lg_pass_arch(job), &nvrtc));
  LG_LOCAL_ARENA scratch = {0};
  lg_pass passes[PASSES];
  for (int i = 0; i < PASSES; i++) passes[i] = (lg_pass){nvrtc, job, &scratch, .ending = ""};
  lg_ptx ptx[PASSES] = {0};
  lugra_status status = build(program, passes, ptx);
  if (scratch.failed) status = lg_no_memory();
  for (int i = 0; i < PASSES; i++) {
    lg_ptx_free(&ptx[i]);
    lg_pass_destroy(&passes[i]);
  }
  return status;
}

static lugra_status identify(const lg_job *job, char *text, size_t size) {
  const lg_toolkit *toolkit;
  LG_TRY(job ? lg_toolkit_find(lg_pass_arch(job), &toolkit) : lg_toolkit_for_gpu(0, &toolkit));
  lg_toolkit_identify(toolkit, text, size);
  return LUGRA_OK;
}

const lg_compiler lg_nvrtc_compiler = {identify, compile, .bind_file = lg_cubin_bind};
#endif
