/* Walks a kernel's control flow, calls and memory accesses: see symbolic.h.
 *
 * The walk visits each instruction once, in the order of the text, and follows each call into the
 * callee. A forward branch saves the registers and the facts at its label, where the paths are
 * merged. At the start of a loop, each register that the loop assigns becomes a LOOP expression,
 * and the backward branch completes it.
 *
 * Memory is not modelled. A loaded value is unknown, and a pointer that is stored escapes. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/symbolic.h"

#include <limits.h>

/* Past these limits, a function counts as unknown code. */
enum { MOST_STEPS = 30000, MOST_DEPTH = 16, MOST_OPERANDS = 16 };

/* The state of a function where paths meet. */
typedef struct label {
  bool reached;
  int at, loop_end; /* its instruction plus 1; and the last that branches back to it, or 0 */
  int first_loop;   /* the expressions from this one on were made at the label or after it */
  lg_facts facts;
  lg_symbol *variables;
} label;

/* One call of a function. */
typedef struct frame {
  lg_execution *run;
  const lg_code *code;
  const lg_signature *kernel; /* NULL in a called function */
  int depth;
  lg_symbol *values; /* by name; a call's argument or result counts as a register */
  int *definitions;  /* by name: how many instructions assign it */
  label *labels;     /* by name, and then one for the function's end */
  lg_ints variables; /* the names that are assigned more than once */
  lg_facts facts;    /* what holds at the current instruction */
  bool reached, lost;
  lg_arena arena;
} frame;

static lg_token text_of(const frame *f, const lg_word *word) {
  return f->code->names.tokens.at[word->name];
}

static const lg_word *words_of(const frame *f, const lg_instruction *instruction) {
  return &f->code->words.at[instruction->first];
}

/* Whether an instruction assigns its word `index`: a register, or the function's result. */
static bool assigns(const frame *f, const lg_instruction *instruction, int index) {
  const lg_word *word = &words_of(f, instruction)[index];
  lg_token name = text_of(f, word);
  if (!instruction->opcode.size || word->operand || lg_token_is_number(name)) return false;
  if (word->address) return lg_token_starts(name, "func_retval");
  return !lg_opcode_in(instruction->opcode, "bra call");
}

static lg_symbol read_word(frame *f, const lg_word *word, int bits) {
  lg_token name = text_of(f, word);
  lg_symbol value = f->values[word->name];
  /* Such a name stands for an address, unless it is a register that inline PTX has declared. */
  if (*name.at != '%' && !f->definitions[word->name]) {
    f->run->escaped |= value.pointer;
    f->run->tested_axes |= value.axes;
    return lg_named_value(f->run, name, word->negative, bits);
  }
  if (value.expression) return value;
  f->lost |= f->definitions[word->name] == 1; /* a loop may bring its later value back here */
  return lg_named_value(f->run, name, false, bits);
}

/* ---- Control flow --------------------------------------------------------------------------- */

static void arrive(frame *f, label *target, lg_facts facts) {
  if (!target->variables)
    target->variables = lg_arena_alloc(&f->arena, (f->variables.count + 1) * sizeof(lg_symbol));
  if ((f->lost |= !target->variables)) return;
  f->run->steps += f->variables.count / 4;
  for (int v = 0; v < f->variables.count; v++)
    target->variables[v] = lg_either(f->run, target->variables[v], target->facts,
                                     f->values[f->variables.at[v]], facts);
  target->facts = target->reached ? target->facts & facts : facts;
  target->reached = true;
}

static void open_loop(frame *f, label *start) {
  lg_execution *run = f->run;
  run->steps += (start->loop_end - start->at) / 4;
  for (int i = start->at; i < start->loop_end && !run->status; i++) {
    const lg_instruction *instruction = &f->code->instructions.at[i];
    for (int w = 0; w < instruction->count && assigns(f, instruction, w); w++) {
      int name = words_of(f, instruction)[w].name;
      lg_symbol first = f->values[name];
      if (f->definitions[name] < 2 || first.expression >= start->first_loop) continue;
      int loop = lg_expression_for(run, (lg_term){.a = first.expression, .kind = LG_TERM_LOOP});
      run->expressions.at[loop].with_a = f->facts;
      f->values[name] = (lg_symbol){loop, first.pointer, .axes = first.axes};
    }
  }
  for (int v = 0; v < f->variables.count; v++) start->variables[v] = f->values[f->variables.at[v]];
}

/* Gives each of a loop's variables its next value. Code that enters the loop anywhere but at its
 * start may break what was assumed there, and then the function is lost. */
static void close_loop(frame *f, const label *start, lg_facts facts) {
  lg_execution *run = f->run;
  if ((f->lost |= !start->reached || (start->facts & ~facts))) return;
  for (int v = 0; v < f->variables.count; v++) {
    lg_symbol assumed = start->variables[v], next = f->values[f->variables.at[v]];
    if (assumed.expression < start->first_loop) {
      f->lost |= assumed.expression != next.expression;
      continue;
    }
    if (assumed.pointer != next.pointer) run->escaped |= assumed.pointer | next.pointer;
    const lg_expression *loop = &run->expressions.at[assumed.expression];
    lg_facts earlier = loop->term.b ? loop->with_b : facts; /* from another backward branch */
    lg_symbol other = {loop->term.b, .pointer = next.pointer};
    int later = lg_either(run, other, earlier, next, facts).expression;
    run->expressions.at[assumed.expression].term.b = later;
    run->expressions.at[assumed.expression].with_b = earlier & facts;
  }
}

static void enter(frame *f, label *here) {
  if (f->reached) arrive(f, here, f->facts);
  if (!(f->reached = here->reached) || f->lost) return;
  f->facts = here->facts;
  for (int v = 0; v < f->variables.count; v++) f->values[f->variables.at[v]] = here->variables[v];
  here->first_loop = f->run->expressions.count;
  if (here->loop_end) open_loop(f, here);
}

/* ---- Memory --------------------------------------------------------------------------------- */

/* Returns the bytes that a load, store or atomic operation uses, or 0 for any other instruction. */
static int access_size(lg_token opcode) {
  if (!lg_opcode_in(opcode, "ld ldu st atom red")) return 0;
  int size = lg_opcode_has(opcode, "b8 u8 s8")                       ? 1
             : lg_opcode_has(opcode, "b16 u16 s16 f16 bf16")         ? 2
             : lg_opcode_has(opcode, "b32 u32 s32 f32 f16x2 bf16x2") ? 4
             : lg_opcode_has(opcode, "b64 u64 s64 f64")              ? 8
                                                                     : 16;
  return size * (lg_opcode_has(opcode, "v2")   ? 2
                 : lg_opcode_has(opcode, "v4") ? 4
                 : lg_opcode_has(opcode, "v8") ? 8
                                               : 1);
}

/* Loads a parameter or a call's result, or stores an argument or this function's result. Only an
 * integer at offset 0 is followed, and any integer among the kernel's own arguments. */
static void use_parameter(frame *f, const lg_instruction *instruction, int at, int64_t offset,
                          lg_symbol *result) {
  lg_execution *run = f->run;
  const lg_word *words = words_of(f, instruction), *last = &words[instruction->count - 1];
  lg_symbol *slot = &f->values[words[at].name];
  int bits = lg_opcode_has(instruction->opcode, "v2 v4") ? 0 : lg_integer_bits(instruction->opcode);
  if (at && lg_token_starts(text_of(f, words), "%rd") != (bits == 64)) bits = 0;
  if (!at && bits && !offset && !instruction->predicated) {
    *slot = read_word(f, last, bits);
    slot->bits = bits;
  } else if (!at) {
    unsigned axes = slot->axes;
    for (const lg_word *word = words; word <= last; word++) {
      lg_symbol stored = word->address ? (lg_symbol){0} : read_word(f, word, bits);
      run->escaped |= stored.pointer;
      axes |= stored.axes;
    }
    if (!offset) run->escaped |= slot->pointer;
    if (!offset) *slot = lg_unknown(run, 0);
    slot->axes = axes;
  } else if (bits && bits == slot->bits && !offset) {
    *result = *slot;
  } else {
    int number = f->kernel ? lg_parameter_number(text_of(f, &words[at])) : -1;
    run->escaped |= slot->pointer;
    result->axes = slot->axes;
    if (bits < 32 || number < 0 || number >= LG_MIN(f->kernel->count, LG_BOUNDED_PARAMETERS) ||
        f->kernel->params[number].type->form == LG_POINTER)
      return;
    result->expression = lg_expression_for(
        run, (lg_term){offset, .kind = LG_TERM_ARGUMENT, .bits = bits, .parameter = number});
  }
}

/* `at` is the word at which the instruction's address starts. */
static lg_symbol use_memory(frame *f, const lg_instruction *instruction, int at, lg_facts facts) {
  lg_execution *run = f->run;
  lg_token opcode = instruction->opcode;
  const lg_word *words = words_of(f, instruction);
  bool displaced = at + 1 < instruction->count && words[at + 1].operand == words[at].operand;
  lg_symbol result = lg_unknown(run, 0);
  lg_symbol offset = displaced ? read_word(f, &words[at + 1], 64) : lg_constant(run, 0);
  if (lg_opcode_has(opcode, "param param::entry param::func") &&
      *text_of(f, &words[at]).at != '%') {
    use_parameter(f, instruction, at, run->expressions.at[offset.expression].term.value, &result);
    return result;
  }
  lg_symbol address = read_word(f, &words[at], 64);
  for (int w = at + 1 + displaced; w < instruction->count; w++) {
    lg_symbol stored = read_word(f, &words[w], 64);
    run->escaped |= stored.pointer;
    if (!address.pointer) run->stored_axes |= stored.axes;
  }
  if (!address.pointer) result.axes = run->stored_axes | LG_LOADED_AXES;
  if (lg_opcode_in(opcode, "prefetch prefetchu")) return result;
  run->indexed_axes |= address.axes;
  int bytes = access_size(opcode);
  if (!bytes) run->escaped |= address.pointer;
  if (!address.pointer || run->status) return result;
  lg_term sum = {.a = address.expression, offset.expression, .kind = LG_TERM_ADD, .bits = 64};
  lg_offset access = {__builtin_ctzll(address.pointer), lg_expression_for(run, sum), bytes, facts};
  if (!run->status) run->status = LG_PUSH(run->offsets, access);
  return result;
}

/* ---- Calls ---------------------------------------------------------------------------------- */

static bool run_function(frame *f, lg_token name, const lg_symbol *arguments, int count,
                         lg_symbol *result);

/* A call reads "call (retval0), NAME, (param0, param1)", where both lists are optional. */
static void call(frame *f, const lg_instruction *instruction) {
  lg_execution *run = f->run;
  const lg_word *words = words_of(f, instruction);
  int name = instruction->count > 1 && lg_token_starts(text_of(f, words), "retval"), count = 0;
  lg_symbol arguments[MOST_OPERANDS], all = {0}, result = {0};
  for (int w = name + 1; w < instruction->count; w++, count++) {
    lg_symbol *argument = &f->values[words[w].name];
    if (count < MOST_OPERANDS) arguments[count] = *argument;
    all.pointer |= argument->pointer;
    all.axes |= argument->axes;
    all.bits |= argument->bits;
    *argument = (lg_symbol){0};
  }
  int comparisons = run->comparison_count;
  unsigned tested = run->tested_axes;
  frame callee = {run, .depth = f->depth + 1, .facts = f->facts};
  if (count > MOST_OPERANDS || instruction->predicated ||
      !run_function(&callee, text_of(f, &words[name]), arguments, count, &result)) {
    run->escaped |= all.pointer;
    /* It may test what its arguments point to, and a function of this module may read blockIdx. */
    run->tested_axes |= callee.code ? UINT_MAX : all.axes | LG_LOADED_AXES;
    result = lg_unknown(run, all.axes);
  } else if (!all.pointer && !result.bits) {
    /* Its comparisons cannot bound an offset, so their room is freed. Those of a C function on
     * floats, such as sinf(), are not bounds tests either. */
    run->comparison_count = comparisons;
    if (name && !all.bits && !lg_token_starts(text_of(f, &words[name]), "_Z"))
      run->tested_axes = tested;
    result = lg_unknown(run, all.axes | result.axes);
  } else {
    f->facts = callee.facts;
  }
  if (name) f->values[words[0].name] = result;
}

/* ---- Instructions --------------------------------------------------------------------------- */

/* `holds` and `fails` are the facts for each outcome of the instruction's predicate. */
static void assign(frame *f, const lg_instruction *instruction, lg_facts holds, lg_facts fails) {
  lg_token opcode = instruction->opcode;
  const lg_word *words = words_of(f, instruction);
  int results = 0, at = 0, count = 0, bits = lg_integer_bits(opcode);
  while (at < instruction->count && !words[at].address) at++;
  while (results < at && assigns(f, instruction, results)) results++;
  lg_symbol result, in[MOST_OPERANDS];
  if (at < instruction->count) {
    result = use_memory(f, instruction, at, holds);
  } else {
    bool wide = false;
    for (int w = results; w < at; w++) {
      in[count] = read_word(f, &words[w], bits);
      wide = lg_token_starts(text_of(f, &words[w]), "%rd");
      if (count < MOST_OPERANDS - 1)
        count++;
      else
        f->run->escaped |= in[count].pointer;
    }
    /* A conversion may read just the low half of a register. */
    bool known = results == 1 && !(wide && bits < 64 && lg_opcode_in(opcode, "cvt"));
    result = lg_compute(f->run, known ? opcode : (lg_token){"unknown", 7}, in, count);
  }
  for (int w = 0; w < results; w++) {
    lg_symbol *to = &f->values[words[w].name], own = w ? lg_unknown(f->run, result.axes) : result;
    *to = instruction->predicated ? lg_either(f->run, own, holds, *to, fails) : own;
  }
}

static void step(frame *f, int index) {
  const lg_instruction *instruction = &f->code->instructions.at[index];
  lg_token opcode = instruction->opcode;
  lg_symbol predicate =
      instruction->predicated ? f->values[instruction->predicate] : (lg_symbol){0};
  lg_facts holds = f->facts | (instruction->negated ? predicate.if_false : predicate.if_true);
  lg_facts fails = f->facts | (instruction->negated ? predicate.if_true : predicate.if_false);
  f->run->cooperates |=
      lg_opcode_has(opcode, "shared sync") || lg_opcode_in(opcode, "bar barrier activemask");
  if (lg_opcode_in(opcode, "bra ret exit trap")) {
    bool branches = lg_opcode_in(opcode, "bra") && instruction->count;
    label *target =
        &f->labels[branches ? words_of(f, instruction)->name : f->code->names.tokens.count];
    if (branches && target->at <= index)
      close_loop(f, target, holds);
    else if (branches || lg_opcode_in(opcode, "ret"))
      arrive(f, target, holds);
    f->reached = instruction->predicated;
    f->facts = fails;
  } else if (lg_opcode_in(opcode, "brx ?")) {
    f->lost = true;
  } else if (instruction->count && lg_opcode_in(opcode, "call")) {
    call(f, instruction);
  } else if (instruction->count) {
    assign(f, instruction, holds, fails);
  }
}

/* Finds the labels, the loops and the variables. */
static void survey(frame *f) {
  for (int i = 0; i < f->code->instructions.count; i++) {
    const lg_instruction *instruction = &f->code->instructions.at[i];
    if (!instruction->count) continue;
    label *named = &f->labels[words_of(f, instruction)->name];
    if (!instruction->opcode.size) {
      f->lost |= named->at > 0; /* inline PTX may use one name in two scopes */
      named->at = i + 1;
    } else if (named->at) {
      named->loop_end = i;
    }
    for (int w = 0; w < instruction->count && assigns(f, instruction, w); w++)
      f->definitions[words_of(f, instruction)[w].name] += 1 + instruction->predicated;
  }
  for (int name = 0; name < f->code->names.tokens.count && !f->run->status; name++)
    if (f->definitions[name] > 1) f->run->status = LG_PUSH(f->variables, name);
}

static void walk(frame *f, const lg_symbol *arguments, int count, lg_symbol *result) {
  const lg_code *code = f->code;
  int names = code->names.tokens.count, returned = -1;
  for (int name = 0; name < names; name++) {
    int number = lg_parameter_number(code->names.tokens.at[name]);
    if (number == LG_RESULT) returned = name;
    if (number >= 0 && number < count) f->values[name] = arguments[number];
  }
  survey(f);
  f->reached = true;
  for (int i = 0; i < code->instructions.count && !f->lost; i++) {
    const lg_instruction *instruction = &code->instructions.at[i];
    if (instruction->opcode.size) {
      if (f->reached) step(f, i);
    } else {
      label *here = &f->labels[words_of(f, instruction)->name];
      if (here->reached || here->loop_end) enter(f, here);
    }
    f->lost |= f->run->status || f->run->steps > MOST_STEPS;
  }
  enter(f, &f->labels[names]);
  if (returned >= 0) *result = f->values[returned];
}

/* Returns false if the function's code is unknown, or could not be followed. */
static bool run_function(frame *f, lg_token name, const lg_symbol *arguments, int count,
                         lg_symbol *result) {
  lg_execution *run = f->run;
  int index = lg_names_find(run->names, name);
  lg_callee *callee = index < 0 ? NULL : &run->functions[index];
  if (!callee || !callee->body || f->depth > MOST_DEPTH || run->status) return false;
  if (!callee->code.instructions.count) run->status = lg_code_read(callee->body, &callee->code);
  f->code = &callee->code;
  if ((run->steps += f->code->instructions.count) > MOST_STEPS || run->status) return false;
  size_t names = (size_t)f->code->names.tokens.count + 1;
  f->values = lg_arena_alloc(&f->arena, names * sizeof *f->values);
  f->definitions = lg_arena_alloc(&f->arena, names * sizeof *f->definitions);
  f->labels = lg_arena_alloc(&f->arena, names * sizeof *f->labels);
  if (f->values && f->definitions && f->labels) walk(f, arguments, count, result);
  if (!run->status) run->status = lg_arena_status(&f->arena);
  free(f->variables.at);
  lg_arena_free(&f->arena);
  return !f->lost && !run->status;
}

lugra_status lg_execute(lg_execution *run, const lg_signature *kernel) {
  lg_symbol arguments[LG_BOUNDED_PARAMETERS] = {0}, result;
  int count = LG_MIN(kernel->count, LG_BOUNDED_PARAMETERS);
  lg_unknown(run, 0); /* takes the index 0 */
  for (int i = 0; i < count; i++)
    if (kernel->params[i].type->form == LG_POINTER)
      arguments[i] = (lg_symbol){lg_constant(run, 0).expression, (uint64_t)1 << i, .bits = 64};
  frame f = {run, .kernel = kernel};
  lg_token name = {kernel->symbol, (int)strlen(kernel->symbol)};
  if (!run_function(&f, name, arguments, count, &result) || run->steps > MOST_STEPS) {
    run->escaped = UINT64_MAX;
    run->indexed_axes = 0;
  }
  if (run->tested_axes & LG_LOADED_AXES) run->tested_axes |= run->stored_axes;
  run->indexed_axes &= ~LG_LOADED_AXES;
  return run->status;
}

void lg_execution_free(lg_execution *run) {
  free(run->expressions.at);
  free(run->offsets.at);
  lg_table_free(&run->by_term);
}
#endif
