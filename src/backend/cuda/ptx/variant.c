/* Rewrites a kernel's PTX as its variant for graphs: see lg_guard in compile/program.h.
 *
 * The variant has one more parameter and a prologue, and is otherwise the same text. So it does the
 * same arithmetic, and keeps its source lines. */
#ifdef LUGRA_CUDA
#include <assert.h>

#include "backend/cuda/ptx/code.h"

static_assert(sizeof(lg_guard) == 32, "the text below gives its size and offsets");

static const char parameter[] = ".param .align 8 .b8 lugra_guard[32]";

/* The assembler may move a non-coherent load, such as __ldg(), above griddepcontrol.wait. But it
 * cannot move one above an exit, which here depends on a load that follows the wait. */
static const char prologue[] =
    "{\n"
    ".reg .b64 %early, %late, %copy;\n"
    ".reg .b32 %word, %mask, %trigger, %thread, %block;\n"
    ".reg .pred %if;\n"
    "ld.param.u64 %early, [lugra_guard];\n"
    "ld.param.u64 %late, [lugra_guard+8];\n"
    "ld.param.u64 %copy, [lugra_guard+16];\n"
    "ld.param.u32 %mask, [lugra_guard+24];\n"
    "ld.param.u32 %trigger, [lugra_guard+28];\n"
    "mov.u32 %word, %mask;\n"
    "setp.ne.u64 %if, %early, 0;\n"
    "@%if ld.relaxed.gpu.global.u32 %word, [%early];\n"
    "griddepcontrol.wait;\n"
    "setp.ne.u64 %if, %late, 0;\n"
    "@%if ld.global.u32 %word, [%late];\n"
    "setp.ne.u32 %if, %trigger, 0;\n"
    "@%if griddepcontrol.launch_dependents;\n"
    "mov.u32 %thread, %tid.x;\n"
    "mov.u32 %block, %ctaid.x;\n"
    "or.b32 %thread, %thread, %block;\n"
    "setp.ne.u64 %if, %copy, 0;\n"
    "setp.eq.and.u32 %if, %thread, 0, %if;\n"
    "@%if st.global.u32 [%copy], %word;\n"
    "and.b32 %word, %word, %mask;\n"
    "setp.eq.u32 %if, %word, 0;\n"
    "@%if exit;\n"
    "}\n";

/* A variant is loaded as an image of its own, so it cannot call through the function pointers of
 * the first image. And CUDA does not say that the wait refreshes the caches of textures. */
static bool allows_variants(const char *text) {
  for (lg_token token; (token = lg_ptx_next(&text)).size;) {
    if (lg_token_is(token, ".callprototype") || lg_token_is(token, ".calltargets")) return false;
    if (lg_opcode_in(token, "tex tld4 suld") && memchr(token.at, '.', (size_t)token.size))
      return false;
  }
  return true;
}

const char *lg_ptx_variant(const lg_ptx *ptx, const char *symbol, lg_arena *arena) {
  const lg_ptx_function *kernel = ptx->functions.at, *end = kernel + ptx->functions.count;
  while (kernel < end && !(kernel->body && lg_token_is(kernel->name, symbol))) kernel++;
  if (kernel == end || !allows_variants(ptx->text)) return "";
  const char *at = kernel->name.at + kernel->name.size;
  if (!lg_token_is(lg_ptx_next(&at), "(")) return "";
  const char *comma = "";
  lg_token close;
  while ((close = lg_ptx_next(&at)).size && *close.at != ')') comma = ",";
  if (close.at >= kernel->body) return "";
  return lg_format(arena, "%.*s%s%s%.*s%s%s", (int)(close.at - ptx->text), ptx->text, comma,
                   parameter, (int)(kernel->body - close.at), close.at, prologue, kernel->body);
}
#endif
