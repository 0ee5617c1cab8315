/* Describes the kernels and globals of one source. It is translated twice: an optimised translation
 * gives the code, and one with -G gives the DWARF. Two more are made only where that DWARF lacks
 * something: the layout of a struct, or its alignment. */
#ifdef LUGRA_CUDA
#include <pthread.h>

#include "backend/cuda/compiler/translation.h"
#include "compile/text.h"

/* NVRTC's front end recurses deeply on templates, and a thread's default stack can be small. */
enum { STACK_SIZE = 64 << 20 };

static lugra_status translate(lg_translation *translation) {
  return (translation->route->nvcc ? lg_nvcc_translate : lg_nvrtc_translate)(translation);
}

void lg_translation_free(lg_translation *translation) {
  lg_ptx_free(&translation->ptx);
  lg_arena_free(&translation->arena);
}

/* A translation on another thread, which has an error message of its own. */
typedef struct task {
  lg_translation *translation;
  lugra_status status;
  const char *message;
} task;

static void *run_task(void *data) {
  task *t = data;
  t->status = translate(t->translation);
  if (t->status) t->message = lg_format(&t->translation->arena, "%s", lugra_error());
  return NULL;
}

/* NVRTC runs one front end at a time, but that can overlap the other translation's optimiser. It
 * will probably fail on host code, though, and would then take twice as long to do so. */
static lugra_status translate_both(lg_translation *optimised, lg_translation *debug) {
  task other = {.translation = debug};
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_SIZE);
  bool doubtful = !debug->route->nvcc && debug->route->job->signs & LG_HOST_CODE;
  bool threaded = !doubtful && !pthread_create(&thread, &attributes, run_task, &other);
  pthread_attr_destroy(&attributes);
  lugra_status status = translate(optimised);
  if (!threaded) return status ? status : translate(debug);
  pthread_join(thread, NULL);
  return status || !other.status ? status : lg_fail(other.status, "%s", other.message);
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
  return lg_fail(LUGRA_COMPILE_ERROR, "the compiler described %d of %d kernels",
                 program->kernels.count, count);
}

/* ---- What the DWARF leaves out ------------------------------------------------------------------
 */

#define INCLUDE_PROBE "\n\n#include <lugra/common/probe.cuh>\n"

/* Returns a C++ expression for a kernel, or NULL if there is none, as for an instance of a lambda.
 */
static const char *expression_for(const lg_program *program, lg_translation *debug,
                                  const lg_signature *kernel) {
  const char *const *names = debug->route->job->desc.kernels;
  for (int i = 0; names[i]; i++)
    if (!strcmp(debug->symbols[i], kernel->symbol)) return names[i];
  const char *name = lg_unique_name(&debug->arena, program, kernel);
  bool invalid = strstr(name, "lambda") || strstr(name, "unnamed") || strstr(name, "<...>") ||
                 (name == kernel->symbol && name != kernel->name);
  return invalid ? NULL : name;
}

/* If the translation's `ending` does not compile, as for a kernel whose name is not valid C++, its
 * PTX stays empty and the types keep what is known of them. */
static lugra_status try_translating(lg_translation *extra) {
  lugra_status status = translate(extra);
  return status == LUGRA_COMPILE_ERROR ? LUGRA_OK : status;
}

static bool points_to_incomplete(const lg_signature *kernel) {
  for (int i = 0; i < kernel->count; i++) {
    const lg_type *type = kernel->params[i].type;
    if (type->form == LG_POINTER && !type->item->size && type->item->has_pointers) return true;
  }
  return false;
}

/* The DWARF describes a struct only if some code uses its layout. If a kernel points to a struct
 * that it never looks into, this appends code that does, and reflects the program again. */
static lugra_status find_layouts(lg_program *program, const lg_ptx *code, lg_translation *debug,
                                 lg_translation *extra) {
  const char *calls = "";
  for (int i = 0; i < program->kernels.count; i++) {
    if (!points_to_incomplete(&program->kernels.at[i])) continue;
    const char *kernel = expression_for(program, debug, &program->kernels.at[i]);
    if (kernel) calls = lg_format(&extra->arena, "%slugra_probe(%s);", calls, kernel);
  }
  if (!*calls) return LUGRA_OK;
  extra->ending =
      lg_format(&extra->arena, INCLUDE_PROBE "__device__ void lugra_probes() {%s}", calls);
  LG_TRY(try_translating(extra));
  if (!extra->ptx.text) return LUGRA_OK;
  program->kernels.count = program->globals.count = 0;
  return reflect(program, code, &extra->ptx, &extra->arena);
}

/* Whether the job's text could declare or use a type that is aligned to more than 16 bytes. This
 * test spares an ordinary struct of 32 bytes the extra translation. */
static bool may_be_overaligned(const lg_job *job, int unit) {
  static const char *const signs[] = {"align", "_32a", "<lugra/", "<cuda/", "<cuda.h", "<cub/"};
  bool found = *job->desc.include; /* the compiler reads files that the job does not hold */
  for (int i = 0; i < LG_COUNT(signs); i++) {
    found |= strstr(strstr(lg_unit_source(job, unit), LG_DEFINES_LINE), signs[i]) != NULL;
    for (const char *const *header = job->desc.headers; *header; header += 2)
      found |= strstr(header[1], signs[i]) != NULL;
  }
  return found;
}

typedef LG_LIST(lg_type *) pointers;

/* Finds each pointer in `value` whose target could be aligned to more than 16 bytes. It adds the
 * pointer to `asked`, and appends to the source a variable whose size is that alignment. `value` is
 * a C++ expression for the kernel's parameter number `index`, or for a part of it. It is put in a
 * template, so that an invalid one (a private field) gives 1 and does not fail the rest. */
static lugra_status ask_alignments(lg_translation *extra, const lg_type *type, const char *value,
                                   int index, pointers *asked) {
  lg_arena *arena = &extra->arena;
  if (!type->has_pointers) return LUGRA_OK;
  if (type->form == LG_ITEMS)
    return ask_alignments(extra, type->item, lg_format(arena, "%s[0]", value), index, asked);
  for (int i = 0; type->form == LG_STRUCT && i < type->count; i++) {
    const char *field = lg_format(arena, "%s.%s", value, type->members[i].name);
    LG_TRY(ask_alignments(extra, type->members[i].type, field, index, asked));
  }
  if (type->form != LG_POINTER || type->item->size % 32) return LUGRA_OK;
  if (!type->item->size && !type->item->has_pointers) return LUGRA_OK; /* a pointer to void */
  extra->ending = lg_format(
      arena,
      "%1$stemplate <int LugraIndex> decltype(lugra_alignment(&*%2$s, 0)) lugra_ask_%3$d(int);\n"
      "template <int> lugra_bytes<1> lugra_ask_%3$d(long);\n"
      "__device__ decltype(lugra_ask_%3$d<%4$d>(0)) lugra_aligned_%3$d;\n",
      extra->ending, value, asked->count, index);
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

/* The DWARF has no alignments. Up to 16 bytes, the launch assumes the most that a type's size
 * allows, so only larger alignments have to be asked of the compiler. */
static lugra_status find_alignments(lg_program *program, lg_translation *debug,
                                    lg_translation *extra) {
  if (!may_be_overaligned(debug->route->job, debug->unit)) return LUGRA_OK;
  pointers asked = {0};
  lugra_status status = LUGRA_OK;
  extra->ending = INCLUDE_PROBE;
  for (int k = 0; k < program->kernels.count; k++) {
    const lg_signature *kernel = &program->kernels.at[k];
    const char *expression = expression_for(program, debug, kernel);
    if (!expression) continue;
    const char *value = lg_format(&extra->arena, "lugra_parameter<LugraIndex>(%s)", expression);
    for (int i = 0; !status && i < kernel->count; i++)
      status = ask_alignments(extra, kernel->params[i].type, value, i, &asked);
  }
  if (!status && asked.count) status = try_translating(extra);
  if (!status && asked.count) status = read_alignments(program, &extra->ptx, &asked);
  free(asked.at);
  return status;
}

/* ---- The unit ------------------------------------------------------------------------------- */

lugra_status lg_describe_unit(lg_translation *optimised, lg_translation *debug,
                              lg_program *program) {
  LG_TRY(translate_both(optimised, debug));
  LG_TRY(reflect(program, &optimised->ptx, &debug->ptx, &debug->arena));
  lg_translation layouts = {debug->route, debug->unit, .debug = true}, alignments = layouts;
  lugra_status status = find_layouts(program, &optimised->ptx, debug, &layouts);
  if (!status) status = find_alignments(program, debug, &alignments);
  if (layouts.arena.failed || alignments.arena.failed || debug->arena.failed)
    status = lg_no_memory();
  lg_translation_free(&layouts);
  lg_translation_free(&alignments);
  return status;
}
#endif
