/* Finds which globals each kernel can use, so that the core can order its launches against other
 * work on them. Functions and variables form a graph, with an edge wherever one's code or initial
 * value names another. A kernel uses every variable that it has a path to.
 *
 * This file also lists the static variables of functions, which NVRTC's DWARF leaves out. PTX does
 * not say that one is const, so one with an initial value counts as read-only if code only loads
 * it. And a const struct counts as writable if code stores to it, as to a `mutable` member. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/code.h"
#include "compile/reflect/spelling.h"

/* A function or a variable. */
typedef struct symbol {
  lg_ints references; /* the symbols in its code or its initial value */
  bool read_only;     /* it is a function's static variable, and nothing seen so far writes it */
  bool const_struct, stored; /* it is a const struct, or an array of them; code stores to it */
  int global;                /* its index in the program's globals plus 1, or 0 */
  int visited_by;            /* the index of the last kernel whose search came here, plus 1 */
} symbol;

typedef struct module {
  lg_names names;
  symbol *symbols; /* by name */
  lg_ints pending;
} module;

static int find(const module *m, const char *name) {
  return lg_names_find(&m->names, (lg_token){name, (int)strlen(name)});
}

static bool is_function_static(const lg_ptx_variable *variable) {
  return lg_token_starts(variable->name, "_ZZ");
}

/* ---- Read-only variables -------------------------------------------------------------------- */

/* `holds` marks the names that may hold an address in the variable. Notes whether the instruction
 * stores through one of those, or lets one escape. If it computes other addresses from them, this
 * marks its results too, and returns true if one was not marked before. */
static bool follow_address(const lg_code *code, const lg_instruction *instruction, bool *holds,
                           symbol *variable) {
  const lg_word *words = &code->words.at[instruction->first];
  bool added = false;
  for (int i = 0; i < instruction->count; i++) {
    if (!holds[words[i].name] || (!words[i].operand && !words[i].address)) continue;
    if (lg_opcode_in(instruction->opcode, "ld ldu setp")) continue;
    if (!lg_opcode_in(instruction->opcode, "mov cvta add sub mad selp")) {
      variable->read_only = false;
      variable->stored |= words[i].address && lg_opcode_in(instruction->opcode, "st atom red");
      continue;
    }
    for (int to = 0; !words[to].operand; to++) {
      added |= !holds[words[to].name];
      holds[words[to].name] = true;
    }
  }
  return added;
}

/* Finds what this code does with the variable whose name has the number `name`. */
static lugra_status find_writes(const lg_code *code, int name, symbol *variable) {
  bool *holds = calloc((size_t)code->names.tokens.count, sizeof *holds);
  if (!holds) return lg_no_memory();
  for (bool added = holds[name] = true; added;) {
    added = false;
    for (int i = 0; i < code->instructions.count; i++)
      added |= follow_address(code, &code->instructions.at[i], holds, variable);
  }
  free(holds);
  return LUGRA_OK;
}

/* ---- The graph of references ---------------------------------------------------------------- */

static lugra_status read_function(module *m, const lg_ptx_function *function, lg_code *code) {
  symbol *self = &m->symbols[lg_names_find(&m->names, function->name)];
  LG_TRY(lg_code_read(function->body, code));
  for (int name = 0; name < code->names.tokens.count; name++) {
    int other = lg_names_find(&m->names, code->names.tokens.at[name]);
    if (other < 0) continue;
    LG_TRY(LG_PUSH(self->references, other));
    symbol *used = &m->symbols[other];
    if (used->read_only || used->const_struct) LG_TRY(find_writes(code, name, used));
  }
  return LUGRA_OK;
}

static lugra_status read_variable(module *m, const lg_ptx_variable *variable) {
  symbol *self = &m->symbols[lg_names_find(&m->names, variable->name)];
  const char *at = variable->value;
  for (lg_token token; at && (token = lg_ptx_next(&at)).size && *token.at != ';';) {
    int other = lg_names_find(&m->names, token);
    if (other < 0) continue;
    LG_TRY(LG_PUSH(self->references, other));
    m->symbols[other].read_only = false;
  }
  return LUGRA_OK;
}

static lugra_status read_symbols(module *m, const lg_ptx *ptx, const lg_program *program) {
  for (int i = 0, name; i < ptx->functions.count; i++)
    LG_TRY(lg_names_add(&m->names, ptx->functions.at[i].name, &name));
  for (int i = 0, name; i < ptx->variables.count; i++) {
    const lg_ptx_variable *variable = &ptx->variables.at[i];
    LG_TRY(lg_names_add(&m->names, variable->name, &name));
    m->symbols[name].read_only = is_function_static(variable) && variable->value;
  }
  for (int i = 0; i < program->globals.count; i++) {
    const lg_global *global = &program->globals.at[i];
    int name = find(m, global->symbol);
    if (name < 0) continue;
    m->symbols[name].global = i + 1;
    const lg_type *item = global->type;
    while (item->form == LG_ITEMS) item = item->item;
    m->symbols[name].const_struct = global->read_only && item->form != LG_SCALAR;
  }
  for (int i = 0; i < ptx->variables.count; i++) LG_TRY(read_variable(m, &ptx->variables.at[i]));
  for (int i = 0; i < ptx->functions.count; i++) {
    if (!ptx->functions.at[i].body) continue;
    lg_code code = {0};
    lugra_status status = read_function(m, &ptx->functions.at[i], &code);
    lg_code_free(&code);
    LG_TRY(status);
  }
  return LUGRA_OK;
}

/* ---- The program ---------------------------------------------------------------------------- */

/* PTX gives only a variable's size and alignment, so any that could hold a pointer is taken to. */
static lugra_status add_function_static(module *m, const lg_ptx_variable *variable,
                                        lg_program *program) {
  symbol *self = &m->symbols[lg_names_find(&m->names, variable->name)];
  if (self->global || !is_function_static(variable)) return LUGRA_OK;
  lg_arena *arena = &program->arena;
  const char *name = lg_format(arena, "%.*s", variable->name.size, variable->name.at);
  lg_type *type = lg_arena_alloc(&program->arena, sizeof *type);
  if (!type) return LUGRA_OUT_OF_MEMORY;
  bool fits_pointer = variable->size >= sizeof(void *) && variable->alignment >= sizeof(void *);
  *type = (lg_type){LG_OPAQUE, "a static variable", variable->size, .dtype = LUGRA_DTYPES,
                    .has_pointers = fits_pointer && !self->read_only};
  lg_global global = {lg_spell_symbol(arena, name), name, type,
                      variable->constant || self->read_only, .read_only = self->read_only};
  self->global = program->globals.count + 1;
  return LG_PUSH(program->globals, global);
}

static lugra_status find_uses(module *m, lg_program *program, int index) {
  lg_signature *kernel = &program->kernels.at[index];
  LG_TRY(LG_PUSH(m->pending, find(m, kernel->symbol)));
  while (m->pending.count) {
    symbol *visited = &m->symbols[m->pending.at[--m->pending.count]];
    if (visited->visited_by == index + 1) continue;
    visited->visited_by = index + 1;
    if (visited->global) lg_note_global_use(kernel, &program->globals.at[visited->global - 1]);
    for (int i = 0; i < visited->references.count; i++)
      LG_TRY(LG_PUSH(m->pending, visited->references.at[i]));
  }
  return LUGRA_OK;
}

static lugra_status examine(module *m, const lg_ptx *ptx, lg_program *program) {
  LG_TRY(read_symbols(m, ptx, program));
  for (int i = 0; i < m->names.tokens.count; i++) {
    if (!m->symbols[i].const_struct || !m->symbols[i].stored) continue;
    lg_global *global = &program->globals.at[m->symbols[i].global - 1];
    global->constant = global->read_only = false;
  }
  for (int i = 0; i < ptx->variables.count; i++)
    LG_TRY(add_function_static(m, &ptx->variables.at[i], program));
  LG_TRY(lg_arena_status(&program->arena));
  for (int i = 0; i < program->kernels.count; i++) LG_TRY(find_uses(m, program, i));
  return LUGRA_OK;
}

lugra_status lg_ptx_find_globals(const lg_ptx *ptx, lg_program *program) {
  size_t room = (size_t)ptx->functions.count + (size_t)ptx->variables.count + 1;
  module m = {.symbols = calloc(room, sizeof *m.symbols)};
  if (!m.symbols) return lg_no_memory();
  lugra_status status = examine(&m, ptx, program);
  for (size_t i = 0; i < room; i++) free(m.symbols[i].references.at);
  free(m.symbols);
  free(m.pending.at);
  lg_names_free(&m.names);
  return status;
}
#endif
