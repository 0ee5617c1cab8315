/* Finds the accesses that a kernel's signature does not show: the pointers to const that it stores
 * through, and whether it follows addresses that come from none of its pointers or variables.
 * The same rules show whether the loads that waits.c objects to all go through early pointers.
 *
 * This file turns a kernel's instructions into the rules of flow.h. The result of an instruction
 * with no rule is a number, so an access through it counts as following an address. The same holds
 * for a pointer that is loaded from global or shared memory.
 *
 * Each call gets its own copy of the callee's rules, so that a helper that is called with two
 * pointers does not mix them up. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/code.h"
#include "backend/cuda/ptx/flow.h"

/* Past this many nodes, calls share a callee's last copy. Past this depth, a callee is unknown. */
enum { MOST_NODES = 1 << 17, MOST_DEPTH = 64 };
enum { MOST_BYTES = 1 << 15 }; /* of a parameter; no GPU launches a larger one */
enum { NUMBER_NODE };          /* the first node is a number */

/* These functions of the driver write no array, and load none non-coherently. */
static const char runtime[] = "vprintf malloc free __assertfail cudaGraphSetConditional";

typedef struct function {
  const char *body; /* NULL if the module only declares it */
  lg_code code;     /* read at its first use */
  int kernel, base; /* its last copy: the kernel's index plus 1, and the node of its first name */
  bool active;      /* its rules are being made, so a call to it is recursive */
} function;

typedef struct analysis {
  lg_names names;
  function *functions; /* by name */
  lg_program *program;
  int kernel, depth, const_pointers;
  bool checked;
  const bool *unwaited; /* by instruction of the kernel: see lg_waits_first() */
  uint64_t early;       /* the bits of the kernel's lugra::early pointers */
  lg_flow flow;
} analysis;

/* One instruction of one copy of a function. */
typedef struct site {
  analysis *a;
  const function *f;
  lg_token opcode;
  const lg_word *words;
  int count;
  int results, first_result; /* its first words that have new nodes, and the first of those nodes */
  int *latest;               /* by name: the node of its latest definition, or 0 */
  lg_ints defined;           /* the names that have been given such a node, in order */
  /* By the name of a label: how many nodes there were at the first branch to it, or 0 if there has
   * been none. It is -1 if a later instruction may go there. */
  int *first_branch;
  int inverse, inverted; /* the nodes of the latest "not": its result, or 0, and its input */
} site;

static lg_token text_of(const site *s, int word) {
  return s->f->code.names.tokens.at[s->words[word].name];
}

static int node_of(const site *s, int word) {
  if (word < s->results) return s->first_result + word;
  int name = s->words[word].name, latest = s->latest[name];
  return latest ? latest : s->f->base + name;
}

static lg_node *value_of(const site *s, int word) { return &s->a->flow.nodes.at[node_of(s, word)]; }

/* The first operand is taken for the result, unless it is an address or a literal. */
static bool is_result(const function *f, const lg_word *word) {
  return !word->operand && !word->address &&
         !lg_token_is_number(f->code.names.tokens.at[word->name]);
}

static int64_t literal_at(const site *s, int word) {
  uint64_t size = strtoull(text_of(s, word).at, NULL, 0);
  return (int64_t)(s->words[word].negative ? -size : size);
}

static bool is_wide(const site *s) { return lg_opcode_has(s->opcode, "b64 u64 s64 wide"); }

static lugra_status add_rule(const site *s, lg_rule rule) {
  return LG_PUSH(s->a->flow.rules, rule);
}

/* Gives the instruction's results a fixed source. */
static lugra_status set_results(const site *s, uint64_t from) {
  for (int i = 0; i < s->count && is_result(s->f, &s->words[i]); i++) value_of(s, i)->from |= from;
  return LUGRA_OK;
}

/* ---- Arithmetic ----------------------------------------------------------------------------- */

static lugra_status read_sum(const site *s) {
  int to = node_of(s, 0), a = node_of(s, 1), b = node_of(s, 2);
  if (lg_opcode_in(s->opcode, "sub"))
    return add_rule(s, (lg_rule){LG_RULE_SUBTRACT, to, .a = a, b});
  /* The compiler turns a - b - 1 into a + ~b, which for two pointers is a number too. */
  if (lg_opcode_in(s->opcode, "add") && (a == s->inverse || b == s->inverse))
    return add_rule(s, (lg_rule){LG_RULE_SUBTRACT, to, .a = a == s->inverse ? b : a, s->inverted});
  if (!lg_token_is_number(text_of(s, 2))) return add_rule(s, (lg_rule){LG_RULE_ADD, to, .a = a, b});
  int64_t literal = literal_at(s, 2);
  if (lg_opcode_in(s->opcode, "add or"))
    return add_rule(s, (lg_rule){LG_RULE_COPY, to, .a = a, .offset = (int)literal});
  /* A mask that keeps only the low bits of an address gives a number. */
  if (lg_opcode_in(s->opcode, "and") && literal >= 0) return set_results(s, LG_FROM_NUMBER);
  return add_rule(s, (lg_rule){LG_RULE_ADD, to, .a = a, NUMBER_NODE});
}

static lugra_status read_arithmetic(const site *s) {
  for (int i = 1; i < s->count; i++) /* the driver passes its address in two halves */
    if (value_of(s, i)->from == LG_FROM_DRIVER) return set_results(s, LG_FROM_DRIVER);
  if (s->count < 2 || !is_wide(s) || !s->words[1].operand) return set_results(s, LG_FROM_NUMBER);
  lg_rule copy = {LG_RULE_COPY, node_of(s, 0), .a = node_of(s, 1)};
  if (lg_opcode_in(s->opcode, "cvta mapa") && !lg_opcode_has(s->opcode, "global local param"))
    return set_results(s, LG_FROM_TRACKED); /* shared or constant memory */
  if (s->count == 2 && lg_opcode_in(s->opcode, "mov cvta")) return add_rule(s, copy);
  if (s->count == 3 && lg_opcode_in(s->opcode, "add sub and or xor")) return read_sum(s);
  if (s->count == 4 && lg_opcode_in(s->opcode, "mad"))
    return add_rule(s, (lg_rule){LG_RULE_ADD, copy.to, .a = node_of(s, 3), NUMBER_NODE});
  if (s->count < 3 || !lg_opcode_in(s->opcode, "selp min max"))
    return set_results(s, LG_FROM_NUMBER);
  LG_TRY(add_rule(s, copy));
  return add_rule(s, (lg_rule){LG_RULE_COPY, copy.to, .a = node_of(s, 2)});
}

/* ---- Memory --------------------------------------------------------------------------------- */

/* A frame has the number of a node that holds its address. */
static lg_node frame_at(int node) { return (lg_node){LG_FROM_FRAME, node, 0, LG_EXACT}; }

/* All calls name their arguments param0, param1 and so on, and their result retval0. So such a name
 * gets a new frame at its first use for each call. */
static lugra_status open_call_frame(const site *s, int word) {
  lg_token name = text_of(s, word);
  bool of_call = (lg_token_starts(name, "param") || lg_token_starts(name, "retval")) &&
                 lg_parameter_number(name) == LG_NO_PARAMETER;
  if (!of_call || value_of(s, word)->from == LG_FROM_FRAME) return LUGRA_OK;
  lg_node frame = *value_of(s, word) = frame_at(s->a->flow.nodes.count);
  return LG_PUSH(s->a->flow.nodes, frame);
}

/* Makes the rules for a load or a store that may be in a frame. Its address starts at the word
 * `at`, which is 0 for a store. A store of floats is left out, as it cannot hold an address. */
static lugra_status read_frame_access(const site *s, int at) {
  int address = node_of(s, at), values = at + 1, offset = 0;
  if (lg_opcode_has(s->opcode, "param param::func")) {
    LG_TRY(open_call_frame(s, at));
    if (value_of(s, at)->from == LG_FROM_FRAME) address = value_of(s, at)->frame;
  }
  if (values < s->count && s->words[values].address)
    offset = (int)(literal_at(s, values++) % (1 << 30));
  bool wide = is_wide(s);
  if (at && !wide) return set_results(s, LG_FROM_NUMBER);
  for (int i = 0; i < at; i++)
    LG_TRY(add_rule(s, (lg_rule){LG_RULE_LOAD, node_of(s, i), address, 0, offset + 8 * i}));
  if (at || lg_opcode_has(s->opcode, "f32 f64")) return LUGRA_OK;
  int bytes = (s->count - values) * (wide                                      ? 8
                                     : lg_opcode_has(s->opcode, "b128")        ? 16
                                     : lg_opcode_has(s->opcode, "b32 u32 s32") ? 4
                                                                               : 2);
  for (int i = 0; 8 * i < bytes; i++) {
    int value = wide ? node_of(s, values + i) : NUMBER_NODE;
    LG_TRY(add_rule(s, (lg_rule){LG_RULE_STORE, 0, address, value, offset + 8 * i}));
  }
  return LUGRA_OK;
}

/* Replaces the node of a tensor map's address by that of the address in the map. */
static lugra_status follow_tensor_map(const site *s, int *node) {
  lg_rule load = {LG_RULE_LOAD, s->a->flow.nodes.count, .a = *node};
  *node = load.to;
  LG_TRY(LG_PUSH(s->a->flow.nodes, (lg_node){0}));
  return add_rule(s, load);
}

/* Any instruction with an address writes through it, unless it is known to read. */
static lugra_status read_access(const site *s, int at) {
  lg_token opcode = s->opcode;
  if (lg_token_is(text_of(s, at), LG_INDEX_REPORT_VARIABLE)) return set_results(s, LG_FROM_TRACKED);
  bool global = lg_opcode_has(opcode, "global");
  bool shared = lg_opcode_has(opcode, "shared shared::cta shared::cluster");
  bool frame = lg_opcode_has(opcode, "local param param::entry param::func");
  if (!global && !shared && lg_opcode_in(opcode, at ? "ld" : "st"))
    LG_TRY(read_frame_access(s, at));
  else
    LG_TRY(set_results(s, LG_FROM_NUMBER));
  if (!global && (shared || frame || lg_opcode_has(opcode, "const"))) return LUGRA_OK;
  if (lg_opcode_in(opcode, "prefetch prefetchu tcgen05") || lg_opcode_has(opcode, "prefetch"))
    return LUGRA_OK;
  bool reads =
      lg_opcode_in(opcode, "ld ldu tex tld4 txq suld suq") || lg_opcode_has(opcode, "load");
  int only = -1; /* a copy names its target's space and address first, and then its source's */
  if (shared) {
    reads = memmem(opcode.at, (size_t)opcode.size, ".shared", 7) <
            memmem(opcode.at, (size_t)opcode.size, ".global", 7);
    only = reads;
  }
  lg_rule rule = {reads ? LG_RULE_READ : LG_RULE_WRITE, .a = NUMBER_NODE};
  /* The last type of a texture instruction is that of its coordinates. */
  if (lg_token_starts(opcode, "tex.1d.") && !memcmp(opcode.at + opcode.size - 4, ".s32", 4))
    rule.kind = LG_RULE_FETCH;
  for (int i = at; i < s->count; i++) {
    const lg_word *word = &s->words[i];
    if (!word->address || (i > at && word->operand == word[-1].operand)) continue;
    rule.a = node_of(s, i);
    if (only >= 0 && word->operand != only) continue;
    if (lg_opcode_has(opcode, "tensor")) LG_TRY(follow_tensor_map(s, &rule.a));
    LG_TRY(add_rule(s, rule));
  }
  return LUGRA_OK;
}

/* ---- Functions ------------------------------------------------------------------------------ */

/* Returns the value of a name that no instruction defines. */
static lg_node initial_value(lg_token name, int node) {
  if (lg_token_is(name, "0") || lg_token_starts(name, "%rd"))
    return (lg_node){.from = LG_FROM_ZERO};
  if (lg_token_starts(name, "%envreg")) return (lg_node){.from = LG_FROM_DRIVER};
  if (lg_token_is_number(name) || *name.at == '%' || lg_token_is(name, "WARP_SZ"))
    return (lg_node){.from = LG_FROM_NUMBER};
  if (lg_token_starts(name, "__cudart_") || lg_token_is(name, LG_INDEX_REPORT_VARIABLE))
    return (lg_node){.from = LG_FROM_FIXED};
  if (lg_token_starts(name, "__local_depot")) return frame_at(node);
  return (lg_node){.from = lg_parameter_number(name) == LG_NO_PARAMETER ? LG_FROM_TRACKED : 0};
}

static lugra_status add_nodes(analysis *a, function *f) {
  const lg_code *code = &f->code;
  if (!code->instructions.count) LG_TRY(lg_code_read(f->body, &f->code));
  f->kernel = a->kernel;
  f->base = a->flow.nodes.count;
  for (int i = 0; i < code->names.tokens.count; i++)
    LG_TRY(LG_PUSH(a->flow.nodes, initial_value(code->names.tokens.at[i], f->base + i)));
  for (int i = 0; i < code->words.count; i++)
    if (is_result(f, &code->words.at[i]))
      a->flow.nodes.at[f->base + code->words.at[i].name].from = 0;
  return LUGRA_OK;
}

static lugra_status add_rules(analysis *a, function *f);

static lugra_status read_unknown_call(const site *s, int name) {
  bool harmless = lg_opcode_in(text_of(s, name), runtime);
  if (!harmless) LG_TRY(add_rule(s, (lg_rule){LG_RULE_WRITE, .a = NUMBER_NODE}));
  if (!harmless) LG_TRY(add_rule(s, (lg_rule){LG_RULE_UNWAITED, .a = NUMBER_NODE}));
  for (int i = name + 1; !harmless && i < s->count; i++)
    if (value_of(s, i)->from == LG_FROM_FRAME)
      LG_TRY(add_rule(s, (lg_rule){LG_RULE_ESCAPE, .a = value_of(s, i)->frame}));
  if (!name) return LUGRA_OK;
  uint64_t from = lg_token_is(text_of(s, name), "malloc") ? LG_FROM_TRACKED : LG_FROM_NUMBER;
  return lg_flow_set_parameter(&s->a->flow, value_of(s, 0)->frame, 0, -1, from);
}

/* `name` is the word that names the callee. The result comes before it, and the arguments after. */
static lugra_status read_callee(const site *s, int name) {
  analysis *a = s->a;
  int index = lg_names_find(&a->names, text_of(s, name));
  function *callee = index < 0 ? NULL : &a->functions[index];
  if (!callee || !callee->body || a->depth > MOST_DEPTH) return read_unknown_call(s, name);
  bool shares = callee->kernel == a->kernel && (callee->active || a->flow.nodes.count > MOST_NODES);
  if (!shares) LG_TRY(add_nodes(a, callee));
  for (int i = 0; i < callee->code.names.tokens.count; i++) {
    int number = lg_parameter_number(callee->code.names.tokens.at[i]);
    int word = number < 0 ? 0 : name + 1 + number;
    if (number == LG_NO_PARAMETER || word >= s->count) continue;
    int inner = callee->base + i, outer = value_of(s, word)->frame;
    lg_rule rule = {LG_RULE_COPY, inner, .a = outer};
    if (shares)
      rule = number == LG_RESULT ? (lg_rule){LG_RULE_PASS, .a = outer, .b = inner}
                                 : (lg_rule){LG_RULE_PASS, .a = inner, .b = outer};
    LG_TRY(add_rule(s, rule));
  }
  return shares ? LUGRA_OK : add_rules(a, callee);
}

/* A call reads "call (retval0), NAME, (param0, param1)", where both lists are optional. */
static lugra_status read_call(const site *s) {
  int name = s->count > 1 && lg_token_starts(text_of(s, 0), "retval");
  if (name) value_of(s, 0)->from = 0;
  for (int i = 0; i < s->count; i++)
    if (i != name) LG_TRY(open_call_frame(s, i));
  LG_TRY(read_callee(s, name));
  for (int i = name + 1; i < s->count; i++) value_of(s, i)->from = 0;
  return LUGRA_OK;
}

/* The compiler reuses registers, for example as a loop's variable. So each unpredicated definition
 * gets a node of its own, which stands for the register until a label that can be reached without
 * passing the definition. After that, the register's own node does, which holds the merge of all
 * its definitions. */
static lugra_status read_definitions(site *s, bool predicated) {
  lg_flow *flow = &s->a->flow;
  s->results = 0;
  while (!predicated && s->results < s->count && is_result(s->f, &s->words[s->results]))
    s->results++;
  s->first_result = flow->nodes.count;
  for (int i = 0; i < s->results; i++) LG_TRY(LG_PUSH(flow->nodes, (lg_node){0}));
  for (int i = 0; predicated && i < s->count && is_result(s->f, &s->words[i]); i++)
    s->latest[s->words[i].name] = 0;
  int at = 0;
  while (at < s->count && !s->words[at].address) at++;
  LG_TRY(at < s->count ? read_access(s, at) : read_arithmetic(s));
  if (s->results && s->count == 2 && lg_token_is(s->opcode, "not.b64")) {
    s->inverse = node_of(s, 0);
    s->inverted = node_of(s, 1);
  }
  for (int i = 0; i < s->results; i++) {
    int name = s->words[i].name, node = s->latest[name] = s->first_result + i;
    LG_TRY(LG_PUSH(s->defined, name));
    LG_TRY(add_rule(s, (lg_rule){LG_RULE_COPY, s->f->base + name, .a = node}));
  }
  s->results = 0;
  return LUGRA_OK;
}

/* Marks the labels that a backward or indirect branch may go to. */
static void find_loops(site *s) {
  const lg_code *code = &s->f->code;
  bool indirect = false;
  for (int i = 0; i < code->instructions.count; i++) {
    const lg_instruction *instruction = &code->instructions.at[i];
    indirect |= lg_opcode_in(instruction->opcode, "brx ?");
    int *label =
        instruction->count ? &s->first_branch[code->words.at[instruction->first].name] : NULL;
    if (label && (*label || !instruction->opcode.size)) *label = *label ? -1 : 1;
  }
  for (int name = 0; name < code->names.tokens.count; name++)
    s->first_branch[name] = indirect || s->first_branch[name] < 0 ? -1 : 0;
}

/* At a label, forgets the definitions that a branch to it may have skipped. At a branch, notes how
 * many have been made. */
static void follow_control(site *s) {
  int *first = &s->first_branch[s->words[0].name];
  if (!*first) *first = s->a->flow.nodes.count;
  for (; !s->opcode.size && s->defined.count; s->defined.count--) {
    int *latest = &s->latest[s->defined.at[s->defined.count - 1]];
    if (*latest && *latest < *first) break;
    *latest = 0;
  }
}

/* Notes an instruction that may read what an earlier kernel is still writing. */
static lugra_status read_unwaited(const site *s) {
  int at = 0;
  while (at < s->count && !s->words[at].address) at++;
  bool loads = at < s->count && !lg_opcode_in(s->opcode, "tex tld4 suld ?");
  return add_rule(s, (lg_rule){LG_RULE_UNWAITED, .a = loads ? node_of(s, at) : NUMBER_NODE});
}

static lugra_status add_rules(analysis *a, function *f) {
  size_t names = (size_t)f->code.names.tokens.count + 1;
  site s = {a, f, .latest = calloc(names, sizeof(int)), .first_branch = calloc(names, sizeof(int))};
  lugra_status status = s.latest && s.first_branch ? LUGRA_OK : lg_no_memory();
  if (!status) find_loops(&s);
  f->active = true;
  a->depth++;
  for (int i = 0; !status && i < f->code.instructions.count; i++) {
    const lg_instruction *instruction = &f->code.instructions.at[i];
    s.opcode = instruction->opcode;
    s.words = &f->code.words.at[instruction->first];
    s.count = instruction->count;
    if (s.count && (!s.opcode.size || lg_opcode_in(s.opcode, "bra"))) follow_control(&s);
    if (!s.opcode.size) continue;
    if (a->unwaited && ((a->depth == 1 && a->unwaited[i]) || lg_is_non_coherent(s.opcode)))
      status = read_unwaited(&s);
    if (status || !s.count) continue;
    status = lg_opcode_in(s.opcode, "call") ? read_call(&s)
                                            : read_definitions(&s, instruction->predicated);
  }
  a->depth--;
  f->active = false;
  free(s.latest);
  free(s.first_branch);
  free(s.defined.at);
  return status;
}

/* ---- Parameters ----------------------------------------------------------------------------- */

/* Pointers to const are numbered in the order of a walk over the parameters' types, in which a C
 * array counts once. When the bits run out, the remaining pointers share the last. */
static uint64_t next_const_bit(analysis *a) {
  int bit = LG_FIRST_CONST_BIT + a->const_pointers++;
  return (uint64_t)1 << LG_MIN(bit, 63);
}

/* A tensor map counts as a pointer to const here, until a store through it is found. */
static bool has_bit(const lg_type *type) { return type->readonly || type->form == LG_TENSOR_MAP; }

/* Notes what a parameter holds. `first` is what `offset` would be if every index were 0. */
static lugra_status describe(analysis *a, const lg_type *type, int frame, int offset, int first,
                             bool in_array) {
  lg_flow *flow = &a->flow;
  if (type->size > MOST_BYTES) return LUGRA_OK;
  int items = type->form == LG_ITEMS && type->item->size ? (int)(type->size / type->item->size) : 0;
  for (int i = 0, start = a->const_pointers; i < items; i++) {
    a->const_pointers = start;
    LG_TRY(describe(a, type->item, frame, offset + i * (int)type->item->size, first, true));
  }
  for (int i = 0; type->form == LG_STRUCT && type->members && i < type->count; i++) {
    int at = (int)(type->members[i].offset % MOST_BYTES);
    LG_TRY(describe(a, type->members[i].type, frame, offset + at, first + at, in_array));
  }
  if (type->form == LG_ITEMS || type->form == LG_STRUCT) return LUGRA_OK;
  for (int at = 0; at < (int)type->size; at += 8) {
    bool pointer =
        !at && (type->form == LG_POINTER || type->form == LG_VIEW || lg_is_descriptor(type));
    uint64_t from = !pointer ? LG_FROM_NUMBER : has_bit(type) ? next_const_bit(a) : LG_FROM_TRACKED;
    if (pointer && type->early && from < (uint64_t)1 << 63) a->early |= from & ~LG_FROM_TRACKED;
    LG_TRY(lg_flow_set_parameter(flow, frame, offset + at, in_array || at ? first + at : -1, from));
  }
  return LUGRA_OK;
}

static lugra_status mark_members(analysis *a, const lg_member **members, int count);

/* Replaces `*type` by a copy that says how each pointer or descriptor in it is used. It
 * makes a copy because other parameters and kernels share the type. */
static lugra_status mark_written(analysis *a, const lg_type **type) {
  lg_type copy = **type;
  lg_arena *arena = &a->program->arena;
  if (!copy.has_pointers) return LUGRA_OK;
  uint64_t bit = has_bit(&copy) ? next_const_bit(a) : 0;
  if (copy.form == LG_TEXTURE) {
    copy.sampled = a->flow.read & bit;
    copy.fetched = a->flow.fetched & (copy.sampled ? bit : bit | LG_FROM_NUMBER);
  }
  /* A kernel may copy a tensor map to memory, and a store through that copy is through a number. */
  uint64_t stores = copy.form == LG_TENSOR_MAP ? bit | LG_FROM_NUMBER : bit;
  if (bit && !a->checked) copy.readonly = !(a->flow.written & stores);
  if (copy.form == LG_ITEMS && copy.count) LG_TRY(mark_written(a, &copy.item));
  if (copy.form == LG_STRUCT && copy.members) LG_TRY(mark_members(a, &copy.members, copy.count));
  *type = (const lg_type *)lg_arena_copy(arena, &copy, sizeof copy);
  return lg_arena_status(arena);
}

static lugra_status mark_members(analysis *a, const lg_member **members, int count) {
  lg_member *copy = (lg_member *)lg_arena_copy(&a->program->arena, *members, sizeof *copy * count);
  if (!copy) return LUGRA_OUT_OF_MEMORY;
  for (int i = 0; i < count; i++) LG_TRY(mark_written(a, &copy[i].type));
  *members = copy;
  return LUGRA_OK;
}

/* ---- The module ----------------------------------------------------------------------------- */

static lugra_status examine(analysis *a, lg_signature *kernel) {
  LG_LOCAL_ARENA scratch = {0};
  lg_token symbol = {kernel->symbol, (int)strlen(kernel->symbol)};
  function *f = &a->functions[lg_names_find(&a->names, symbol)];
  LG_TRY(LG_PUSH(a->flow.nodes, (lg_node){.from = LG_FROM_NUMBER}));
  LG_TRY(add_nodes(a, f));
  int frames = a->flow.nodes.count;
  a->const_pointers = 0;
  a->early = 0;
  for (int i = 0; i < kernel->count; i++) {
    LG_TRY(LG_PUSH(a->flow.nodes, frame_at(frames + i)));
    LG_TRY(describe(a, kernel->params[i].type, frames + i, 0, 0, false));
  }
  for (int i = 0; i < f->code.names.tokens.count; i++) {
    int number = lg_parameter_number(f->code.names.tokens.at[i]);
    if (number >= 0 && number < kernel->count)
      a->flow.nodes.at[f->base + i] = frame_at(frames + number);
  }
  bool *unwaited = lg_arena_alloc(&scratch, (size_t)f->code.instructions.count + 1);
  LG_TRY(lg_arena_status(&scratch));
  /* A kernel that launches kernels has not ended when its own threads have. */
  if (!a->program->linked) LG_TRY(lg_waits_first(&f->code, unwaited, &kernel->waits));
  a->unwaited = kernel->waits ? unwaited : NULL;
  LG_TRY(add_rules(a, f));
  LG_TRY(lg_flow_solve(&a->flow));
  kernel->waits &= !(a->flow.unwaited & ~(a->early | LG_FROM_FIXED | LG_FROM_ZERO));
  if (!a->checked) {
    kernel->analysed = true;
    kernel->follows_addresses = (a->flow.read | a->flow.fetched | a->flow.written) & LG_FROM_NUMBER;
    kernel->writes_addresses = a->flow.written & LG_FROM_NUMBER;
  }
  a->const_pointers = 0;
  return kernel->count ? mark_members(a, &kernel->params, kernel->count) : LUGRA_OK;
}

static lugra_status examine_all(analysis *a, const lg_ptx *ptx) {
  for (int i = 0, name; i < ptx->functions.count; i++) {
    LG_TRY(lg_names_add(&a->names, ptx->functions.at[i].name, &name));
    if (ptx->functions.at[i].body) a->functions[name].body = ptx->functions.at[i].body;
  }
  for (a->kernel = 1; a->kernel <= a->program->kernels.count; a->kernel++) {
    lugra_status status = examine(a, &a->program->kernels.at[a->kernel - 1]);
    lg_flow_free(&a->flow);
    a->flow = (lg_flow){0};
    LG_TRY(status);
  }
  return LUGRA_OK;
}

lugra_status lg_ptx_find_stores(const lg_ptx *ptx, lg_program *program, bool checked) {
  size_t room = (size_t)ptx->functions.count + 1;
  analysis a = {
      .functions = calloc(room, sizeof *a.functions), .program = program, .checked = checked};
  if (!a.functions) return lg_no_memory();
  lugra_status status = examine_all(&a, ptx);
  for (size_t i = 0; i < room; i++) lg_code_free(&a.functions[i].code);
  free(a.functions);
  lg_names_free(&a.names);
  return status;
}
#endif
