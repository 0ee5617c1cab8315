/* Compiles a kernel's variant for graphs from the PTX of its program.
 *
 * NVRTC takes no PTX, but it contains the assembler, and passes it the text of an asm statement
 * unchanged. So the rewritten module becomes one such statement. The text first closes the function
 * that the statement is in, and ends by opening another. No other library is needed then. */
#ifdef LUGRA_CUDA
#include "backend/cuda/compiler/compiler.h"
#include "backend/cuda/compiler/nvrtc_pass.h"
#include "backend/cuda/ptx/ptx.h"
#include "compile/text.h"

#define AS_SOURCE \
  "__global__ void lugra_before() { asm(R\"lugra(ret; }\n%s\n.func lugra_after() {)lugra\"); }"

/* Returns the value of a directive in the header, and advances `*text` past it. */
static lg_token read_header(const char **text, const char *directive) {
  lg_token token;
  while ((token = lg_ptx_next(text)).size && !lg_token_is(token, directive)) continue;
  return lg_ptx_next(text);
}

/* The assembler gets the user's options, since some affect rounding. NVRTC must add no line
 * information, which would clash with any that the PTX has. */
static const char *const *options_for(const lg_pass *pass) {
  const lugra_compile_desc *desc = &pass->job->desc;
  const char **options =
      lg_arena_alloc(pass->arena, sizeof *options * ((size_t)lg_list_length(desc->options) + 3));
  if (!options) return NULL;
  const char **at = options;
  for (const char *const *option = desc->options; *option; option++)
    if (!strstr(*option, "lineinfo") && !strstr(*option, "line-info")) *at++ = *option;
  *at++ = lg_format(pass->arena, "-Xptxas=--entry=%s", desc->kernels[0]);
  if (pass->nvrtc->major * 100 + pass->nvrtc->minor >= 1204) *at = "-minimal"; /* starts sooner */
  return options;
}

static lugra_status assemble(lg_pass *pass, lg_job *job, lg_ptx *ptx, lg_program *program) {
  /* An nvcc of another release may have fused other multiplications and additions than NVRTC's
   * assembler will. The comment that opens the PTX names its release. */
  char release[32];
  snprintf(release, sizeof release, "tools, release %d.%d,", pass->nvrtc->major,
           pass->nvrtc->minor);
  if (!strstr(job->desc.source, release)) return LUGRA_OK;
  LG_TRY(lg_ptx_read(job->desc.source, ptx));
  const char *variant = lg_ptx_variant(ptx, job->desc.kernels[0], job->variant, pass->arena);
  /* NVRTC writes the header again. The target may be more specific than the device's, as sm_90a. */
  lg_token target = read_header(&variant, ".target");
  read_header(&variant, ".address_size");
  job->arch = lg_format(pass->arena, "%.*s", target.size, target.at);
  job->desc.source = lg_format(pass->arena, AS_SOURCE, variant);
  job->desc.options = options_for(pass);
  job->desc.kernels++; /* now empty: its symbol is no C++ name */
  LG_TRY(lg_arena_status(pass->arena));
  if (!*variant) return LUGRA_OK;
  LG_TRY(lg_pass_create(pass, false));
  lg_pass_run(pass);
  /* There is no variant after -G, or after an option that only nvcc knows. */
  if (pass->result == NVRTC_ERROR_COMPILATION || pass->result == NVRTC_ERROR_INVALID_OPTION)
    return LUGRA_OK;
  LG_TRY(lg_pass_status(pass));
  return lg_pass_cubin(pass, &program->arena, &program->binary);
}

lugra_status lg_nvrtc_compile_variant(const lg_job *job, lg_program *program) {
  LG_LOCAL_ARENA scratch = {0};
  lg_job own = *job;
  lg_pass pass = {.job = &own, .arena = &scratch, .ending = ""};
  LG_TRY(lg_nvrtc_load(lg_pass_arch(job), &pass.nvrtc));
  lg_ptx ptx = {0};
  lugra_status status = assemble(&pass, &own, &ptx, program);
  lg_ptx_free(&ptx);
  lg_pass_destroy(&pass);
  return status;
}
#endif
