/* The rules for programmatic dependent launch, which lets a kernel start before the kernels ahead
 * of it have ended. The instruction griddepcontrol.wait blocks until they have. A kernel is safe,
 * and has lg_signature.waits set, if it keeps two rules:
 *
 * 1. On every path it runs the wait before it touches global memory, calls a function or exits.
 *    lg_waits_first() checks that by walking the control flow from the first instruction.
 * 2. Neither it nor any function that it calls has a non-coherent load, such as ld.global.nc. The
 *    assembler may move such a load above the wait, where it would read stale data.
 *
 * A load through a lugra::early parameter, or from memory that never changes, is exempt from both
 * rules. stores.c traces the address of each load that needs to be exempt. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/code.h"

/* These opcodes touch only registers and the block's own threads, so may precede the wait. */
static const char harmless[] =
    "mov add mad mul setp cvt cvta shl shr and or xor not sub fma selp min max neg abs div rem "
    "addc subc madc mul24 mad24 sad popc clz bfind fns brev bfe bfi bmsk szext dp4a dp2a testp "
    "copysign rcp sqrt rsqrt sin cos lg2 ex2 tanh set slct cnot lop3 shf prmt isspacep mapa "
    "getctarank shfl vote match redux activemask elect bar barrier fence membar nanosleep mma "
    "movmatrix griddepcontrol";

/* The state of the walk over a kernel's code. Labels in different scopes can share a name, so each
 * name has a linked list of them. A link is an instruction's index plus 1, or 0. */
typedef struct walk {
  const lg_code *code;
  int *label;      /* by name: the link to its last label, or -1 once a branch has gone there */
  int *same_label; /* by instruction: the link to the previous label of the same name */
  bool *visited;   /* by instruction */
  lg_ints pending; /* the instructions still to visit */
} walk;

/* Rule 2. These loads use caches that the wait does not refresh, and may be moved above it. */
bool lg_is_non_coherent(lg_token opcode) {
  return lg_opcode_in(opcode, "ldu tex tld4 suld ?") ||
         (lg_opcode_in(opcode, "ld") && lg_opcode_has(opcode, "nc const")) ||
         (lg_opcode_in(opcode, "cvta") && lg_opcode_has(opcode, "const"));
}

static bool is_plain_load(lg_token opcode) {
  return lg_opcode_in(opcode, "ld ldu prefetch prefetchu") &&
         !lg_opcode_has(opcode, "volatile relaxed acquire mmio");
}

static bool may_precede_wait(lg_token opcode) {
  if (!opcode.size || lg_opcode_in(opcode, harmless)) return true;
  /* Every write passes through L2, so what is fetched into it cannot go stale. */
  if (lg_token_starts(opcode, "prefetch.global.L2") ||
      lg_token_starts(opcode, "cp.async.bulk.prefetch.L2"))
    return true;
  return lg_opcode_in(opcode, "ld st atom red mbarrier ldmatrix stmatrix") &&
         lg_opcode_has(opcode, "param param::entry param::func local shared shared::cta");
}

/* Queues every label of this name, and clears `*known` if there is none. */
static lugra_status follow_branch(walk *w, int name, bool *known) {
  *known = w->label[name];
  if (!*known || w->label[name] < 0) return LUGRA_OK;
  for (int next = w->label[name]; next; next = w->same_label[next - 1])
    LG_TRY(LG_PUSH(w->pending, next - 1));
  w->label[name] = -1;
  return LUGRA_OK;
}

/* Rule 1. Visits each instruction that can run before an unpredicated wait. */
static lugra_status visit_all(walk *w, bool *unwaited, bool *waits) {
  const lg_instruction *instructions = w->code->instructions.at;
  const lg_word *words = w->code->words.at;
  for (int i = 0; i < w->code->instructions.count; i++) {
    if (instructions[i].opcode.size) continue;
    int *label = &w->label[words[instructions[i].first].name];
    w->same_label[i] = *label;
    *label = i + 1;
  }
  *waits = true;
  LG_TRY(LG_PUSH(w->pending, 0));
  while (*waits && w->pending.count) {
    int i = w->pending.at[--w->pending.count];
    *waits = i < w->code->instructions.count; /* to run off the end is to exit */
    if (!*waits || w->visited[i]) continue;
    w->visited[i] = true;
    const lg_instruction *instruction = &instructions[i];
    bool branch = lg_opcode_in(instruction->opcode, "bra") && instruction->count == 1;
    if (branch)
      LG_TRY(follow_branch(w, words[instruction->first].name, waits));
    else if (!may_precede_wait(instruction->opcode))
      *waits = unwaited[i] = is_plain_load(instruction->opcode);
    bool stops = branch || lg_token_is(instruction->opcode, "griddepcontrol.wait");
    if (!stops || instruction->predicated) LG_TRY(LG_PUSH(w->pending, i + 1));
  }
  return LUGRA_OK;
}

lugra_status lg_waits_first(const lg_code *code, bool *unwaited, bool *waits) {
  LG_LOCAL_ARENA arena = {0};
  size_t names = (size_t)code->names.tokens.count, count = (size_t)code->instructions.count;
  walk w = {code, lg_arena_alloc(&arena, names * sizeof *w.label),
            lg_arena_alloc(&arena, count * sizeof *w.same_label),
            .visited = lg_arena_alloc(&arena, count * sizeof *w.visited)};
  LG_TRY(lg_arena_status(&arena));
  lugra_status status = visit_all(&w, unwaited, waits);
  free(w.pending.at);
  return status;
}
#endif
