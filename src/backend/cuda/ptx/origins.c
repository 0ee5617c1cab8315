/* Finds the origin of the value in each register: see lg_origin.
 *
 * The analysis is flow-insensitive. It ignores branches and the order of instructions, and gives a
 * register the merge of all its definitions. That loses little, because the compiler seldom reuses
 * a PTX register for another value. For a kernel k(lugra::early<float> w, int i):
 *
 *   ld.param.u64 %rd1, [k_param_0];   early, by the parameter's type
 *   ld.param.u32 %r1, [k_param_1];    a number, as 32 bits cannot hold an address
 *   mul.wide.s32 %rd2, %r1, 4;        a number, as it is made of numbers alone
 *   add.s64 %rd3, %rd1, %rd2;         early, as it is an early address plus a number
 *   ld.global.u64 %rd4, [%rd3];       unknown, as memory may hold any address
 *
 * origin_of_result() has these rules. solve() applies them to every instruction, and then again to
 * the users of each register whose origin has changed, until none changes. An origin only gains
 * bits, so it changes at most twice, and the time is linear in the size of the code. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/code.h"

/* An instruction is evaluated again whenever one of its words changes, which is quadratic in its
 * length. So the result of an instruction with more words than this is simply unknown. */
enum { MOST_WORDS = 64 };

/* Where a name is defined and used. */
typedef struct name {
  int definitions, definition; /* how many instructions define it, and the index of the last */
  int first_use;               /* an index in `uses` plus 1, or 0 if it has no use */
} name;

/* A node in the linked list of the instructions that read a name. */
typedef struct use {
  int instruction;
  int next; /* an index in `uses` plus 1, or 0 at the end */
} use;

typedef struct analysis {
  const lg_code *code;
  const lg_signature *kernel;
  lg_origin *origins; /* by name */
  name *names;
  use *uses;       /* one for each word of the code */
  lg_ints changed; /* the worklist: names whose users must be evaluated again */
} analysis;

static lg_token text_of(const analysis *a, int name) { return a->code->names.tokens.at[name]; }

/* Whether the instruction writes this word. The first operand is taken for the result unless it is
 * an address. Where that is wrong, as in "bar.sync %r1", the extra definition only loses precision.
 */
static bool is_result(const lg_instruction *instruction, const lg_word *word) {
  return instruction->opcode.size && word->operand == 0 && !word->address;
}

/* ---- Parameters ----------------------------------------------------------------------------- */

/* Returns the origin of the 8 bytes at `offset` in an argument of this type. */
static lg_origin origin_in(const lg_type *type, size_t offset) {
  if (offset >= type->size) return LG_UNKNOWN;
  if (!type->has_pointers) return LG_NUMBER;
  if (type->form == LG_POINTER) return type->early && !offset ? LG_EARLY : LG_UNKNOWN;
  if (type->form == LG_VIEW) return offset >= sizeof(void *) ? LG_NUMBER : LG_UNKNOWN;
  if (type->form == LG_ITEMS) return origin_in(type->item, offset % type->item->size);
  for (int i = 0; type->members && i < type->count; i++) {
    const lg_member *member = &type->members[i];
    if (offset - member->offset < member->type->size)
      return origin_in(member->type, offset - member->offset);
  }
  return LG_UNKNOWN;
}

/* Returns the type of the parameter that a load's base address refers to, or NULL. The base is the
 * symbol KERNEL_param_N, or a register whose only definition is a move of that symbol. */
static const lg_type *parameter_type(const analysis *a, int base) {
  if (!a->kernel) return NULL;
  if (a->names[base].definitions == 1) {
    const lg_instruction *move = &a->code->instructions.at[a->names[base].definition];
    if (!lg_opcode_in(move->opcode, "mov") || move->count != 2) return NULL;
    base = a->code->words.at[move->first + 1].name;
  }
  lg_token token = text_of(a, base);
  if (!lg_token_starts(token, a->kernel->symbol)) return NULL;
  const char *rest = token.at + strlen(a->kernel->symbol);
  if (strncmp(rest, "_param_", 7) != 0) return NULL;
  size_t index = strtoul(rest + 7, NULL, 10);
  return index < (size_t)a->kernel->count ? a->kernel->params[index].type : NULL;
}

/* Returns the origin of a value that an instruction reads from memory. `index` picks an element of
 * a vector load. Only a 64-bit value can be an address, and only parameters have known types. */
static lg_origin origin_of_load(const analysis *a, const lg_instruction *load, int index) {
  if (!lg_opcode_has(load->opcode, "b64 u64 s64 f64 b128")) return LG_NUMBER;
  if (!lg_opcode_in(load->opcode, "ld") || !lg_opcode_has(load->opcode, "param param::entry") ||
      lg_opcode_has(load->opcode, "b128"))
    return LG_UNKNOWN;
  const lg_word *word = &a->code->words.at[load->first], *end = word + load->count;
  while (!word->address) word++;
  const lg_type *type = parameter_type(a, word->name);
  if (!type || end - word > 2) return LG_UNKNOWN;
  size_t offset = end - word == 2 ? strtoul(text_of(a, word[1].name).at, NULL, 0) : 0;
  return origin_in(type, offset + sizeof(void *) * (size_t)index);
}

/* ---- Arithmetic ----------------------------------------------------------------------------- */

static lg_origin sum(lg_origin left, lg_origin right) {
  return left == LG_NUMBER ? right : right == LG_NUMBER ? left : LG_UNKNOWN;
}

static bool is_literal(lg_token token) { return *token.at >= '0' && *token.at <= '9'; }

/* Whether the instruction is an "and" with a mask of at most two digits. Code does that to test an
 * address's alignment, and the result is a number. */
static bool keeps_low_bits(const analysis *a, const lg_instruction *instruction) {
  if (!lg_opcode_in(instruction->opcode, "and") || instruction->count != 3) return false;
  const lg_word *word = &a->code->words.at[instruction->first + 2];
  lg_token mask = text_of(a, word->name);
  return word->bare && is_literal(mask) && mask.size <= 2;
}

/* Returns the origin of the instruction's result `index`, given those of its inputs so far. */
static lg_origin origin_of_result(const analysis *a, const lg_instruction *instruction, int index) {
  lg_token opcode = instruction->opcode;
  if (instruction->count > MOST_WORDS) return LG_UNKNOWN;
  if (lg_opcode_in(opcode, "setp") || keeps_low_bits(a, instruction)) return LG_NUMBER;
  lg_origin in[3] = {LG_UNKNOWN, LG_UNKNOWN, LG_UNKNOWN}, all = LG_NUMBER;
  int count = 0;
  bool unset = false;
  for (int i = 0; i < instruction->count; i++) {
    const lg_word *word = &a->code->words.at[instruction->first + i];
    if (word->address) return origin_of_load(a, instruction, index);
    if (is_result(instruction, word)) continue;
    lg_origin from = a->origins[word->name];
    if (count < LG_COUNT(in)) in[count] = from;
    count++;
    unset |= from == LG_UNSET;
    all |= from;
  }
  if (lg_opcode_in(opcode, "call")) return LG_UNKNOWN;
  if (unset) return LG_UNSET; /* it is evaluated again once that input is known */
  if (all == LG_NUMBER) return LG_NUMBER;
  /* An input may be an address. Its origin survives only in 64-bit pointer arithmetic. */
  if (instruction->count != count + 1 || !lg_opcode_has(opcode, "b64 u64 s64 wide"))
    return LG_UNKNOWN;
  if (count == 1 && lg_opcode_in(opcode, "mov")) return in[0];
  if (count == 1 && lg_opcode_in(opcode, "cvta") && lg_opcode_has(opcode, "global")) return in[0];
  if (count == 2 && lg_opcode_in(opcode, "add")) return sum(in[0], in[1]);
  if (count == 2 && lg_opcode_in(opcode, "sub") && in[1] == LG_NUMBER) return in[0];
  if (count == 3 && lg_opcode_in(opcode, "mad") && (in[0] | in[1]) == LG_NUMBER) return in[2];
  if (count == 3 && lg_opcode_in(opcode, "selp")) return in[0] | in[1];
  return LG_UNKNOWN;
}

/* ---- The fixed point ------------------------------------------------------------------------ */

static lugra_status evaluate(analysis *a, const lg_instruction *instruction) {
  for (int i = 0; i < instruction->count; i++) {
    const lg_word *word = &a->code->words.at[instruction->first + i];
    if (!is_result(instruction, word)) break;
    lg_origin before = a->origins[word->name];
    a->origins[word->name] |= origin_of_result(a, instruction, i);
    if (a->origins[word->name] != before) LG_TRY(LG_PUSH(a->changed, word->name));
  }
  return LUGRA_OK;
}

/* A name that no instruction defines is a literal, a special register or a symbol's address. */
static lg_origin origin_of_undefined(lg_token token) {
  if (is_literal(token) || *token.at == '%' || lg_token_is(token, "WARP_SZ")) return LG_NUMBER;
  bool fixed = lg_token_starts(token, "__cudart_") || lg_token_is(token, LG_INDEX_REPORT_VARIABLE);
  return fixed ? LG_EARLY : LG_UNKNOWN;
}

/* Lists the definitions and uses of each name, and gives the undefined names their origins. */
static void index_names(analysis *a) {
  const lg_code *code = a->code;
  for (int i = 0; i < code->instructions.count; i++) {
    const lg_instruction *instruction = &code->instructions.at[i];
    for (int w = instruction->first; w < instruction->first + instruction->count; w++) {
      name *name = &a->names[code->words.at[w].name];
      if (!is_result(instruction, &code->words.at[w])) {
        if (instruction->count > MOST_WORDS) continue;
        a->uses[w] = (use){i, name->first_use};
        name->first_use = w + 1;
      } else if (!is_literal(text_of(a, code->words.at[w].name))) { /* as in "bar.sync 0" */
        name->definitions++;
        name->definition = i;
      }
    }
  }
  for (int i = 0; i < code->names.tokens.count; i++)
    if (!a->names[i].definitions) a->origins[i] = origin_of_undefined(text_of(a, i));
}

static lugra_status solve(analysis *a) {
  const lg_instruction *instructions = a->code->instructions.at;
  index_names(a);
  for (int i = 0; i < a->code->instructions.count; i++) LG_TRY(evaluate(a, &instructions[i]));
  while (a->changed.count) {
    int next = a->names[a->changed.at[--a->changed.count]].first_use;
    for (; next; next = a->uses[next - 1].next)
      LG_TRY(evaluate(a, &instructions[a->uses[next - 1].instruction]));
  }
  return LUGRA_OK;
}

lugra_status lg_code_find_origins(const lg_code *code, const lg_signature *kernel,
                                  lg_origin *origins) {
  int count = code->names.tokens.count;
  analysis a = {code, kernel, origins, .names = calloc((size_t)count + 1, sizeof *a.names),
                .uses = calloc((size_t)code->words.count + 1, sizeof *a.uses)};
  lugra_status status = a.names && a.uses ? solve(&a) : lg_no_memory();
  free(a.names);
  free(a.uses);
  free(a.changed.at);
  return status;
}
#endif
