/* Rewrites a kernel's PTX as a variant for graphs: see lg_variant_kind in compile/program.h.
 *
 * A variant starts with a prologue, and is otherwise the same text. So it does the same arithmetic,
 * and keeps its source lines. */
#ifdef LUGRA_CUDA
#include <assert.h>

#include "backend/cuda/ptx/code.h"

static const char waiting[] = "griddepcontrol.wait;\n";

/* The assembler may move a non-coherent load, such as __ldg(), above the wait. But it cannot move
 * one above an exit that depends on something after the wait. Here that is the clock, which never
 * has this value, and in a guarded variant it is the guard. */
static const char waiting_before_loads[] =
    "{\n"
    ".reg .b64 %now;\n"
    ".reg .pred %never;\n"
    "griddepcontrol.wait;\n"
    "mov.u64 %now, %clock64;\n"
    "setp.eq.u64 %never, %now, -1;\n"
    "@%never exit;\n"
    "}\n";

static_assert(sizeof(lg_guard) == 24, "the text below gives its size and offsets");

static const char guard_parameter[] = ".param .align 8 .b8 lugra_guard[24]";

static const char guarded[] =
    "{\n"
    ".reg .b64 %from, %copy;\n"
    ".reg .b32 %word, %mask, %trigger, %thread, %block;\n"
    ".reg .pred %copies, %triggers, %ended;\n"
    "ld.param.u64 %from, [lugra_guard];\n"
    "ld.param.u64 %copy, [lugra_guard+8];\n"
    "ld.param.u32 %mask, [lugra_guard+16];\n"
    "ld.param.u32 %trigger, [lugra_guard+20];\n"
    "setp.ne.u32 %triggers, %trigger, 0;\n"
    "mov.u32 %thread, %tid.x;\n"
    "mov.u32 %block, %ctaid.x;\n"
    "or.b32 %thread, %thread, %block;\n"
    "setp.ne.u64 %copies, %copy, 0;\n"
    "setp.eq.and.u32 %copies, %thread, 0, %copies;\n"
    "griddepcontrol.wait;\n"
    "@%triggers griddepcontrol.launch_dependents;\n"
    "ld.global.u32 %word, [%from];\n"
    "@%copies st.global.u32 [%copy], %word;\n"
    "and.b32 %word, %word, %mask;\n"
    "setp.eq.u32 %ended, %word, 0;\n"
    "@%ended exit;\n"
    "}\n";

/* Whether the text has an opcode or a directive with one of these parts. */
static bool mentions(const char *text, const char *parts) {
  for (lg_token token; (token = lg_ptx_next(&text)).size;)
    if (memchr(token.at, '.', (size_t)token.size) && *token.at != '"' &&
        (lg_opcode_in(token, parts) || lg_opcode_has(token, parts)))
      return true;
  return false;
}

const char *lg_ptx_variant(const lg_ptx *ptx, const char *symbol, lg_variant_kind kind,
                           lg_arena *arena) {
  const lg_ptx_function *kernel = ptx->functions.at, *end = kernel + ptx->functions.count;
  while (kernel < end && !(kernel->body && lg_token_is(kernel->name, symbol))) kernel++;
  /* A variant is loaded as an image of its own, so it cannot call through the function pointers of
   * the first image. And CUDA does not say that the wait refreshes the caches of textures. */
  if (kernel == end || mentions(ptx->text, "callprototype calltargets tex tld4 suld")) return "";
  if (kind == LG_WAITING)
    return lg_format(arena, "%.*s%s%s", (int)(kernel->body - ptx->text), ptx->text,
                     mentions(ptx->text, "nc ldu") ? waiting_before_loads : waiting, kernel->body);
  const char *at = kernel->name.at + kernel->name.size;
  if (!lg_token_is(lg_ptx_next(&at), "(")) return "";
  const char *comma = "";
  lg_token close;
  while ((close = lg_ptx_next(&at)).size && *close.at != ')') comma = ",";
  if (close.at >= kernel->body) return "";
  return lg_format(arena, "%.*s%s%s%.*s%s%s", (int)(close.at - ptx->text), ptx->text, comma,
                   guard_parameter, (int)(kernel->body - close.at), close.at, guarded,
                   kernel->body);
}
#endif
