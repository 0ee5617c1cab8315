#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/code.h"

/* ---- Names ---------------------------------------------------------------------------------- */

static uint64_t key_of(lg_token token) { return lg_hash(token.at, (size_t)token.size); }

int lg_names_find(const lg_names *names, lg_token token) {
  uint64_t key = key_of(token);
  for (int i = -1; (i = lg_table_find(&names->by_text, key, i)) >= 0;) {
    lg_token known = names->tokens.at[i];
    if (known.size == token.size && !memcmp(known.at, token.at, (size_t)token.size)) return i;
  }
  return -1;
}

lugra_status lg_names_add(lg_names *names, lg_token token, int *number) {
  if ((*number = lg_names_find(names, token)) >= 0) return LUGRA_OK;
  *number = names->tokens.count;
  LG_TRY(LG_PUSH(names->tokens, token));
  return lg_table_add(&names->by_text, key_of(token));
}

void lg_names_free(lg_names *names) {
  free(names->tokens.at);
  lg_table_free(&names->by_text);
}

int lg_parameter_number(lg_token name) {
  if (lg_token_starts(name, "func_retval")) return LG_RESULT;
  int end = name.size;
  while (end && name.at[end - 1] >= '0' && name.at[end - 1] <= '9') end--;
  bool found =
      end < name.size && name.size - end < 6 && end > 7 && !memcmp(name.at + end - 7, "_param_", 7);
  return found ? (int)strtol(name.at + end, NULL, 10) : LG_NO_PARAMETER;
}

/* ---- Opcodes -------------------------------------------------------------------------------- */

static lg_token first_part(lg_token opcode) {
  const char *dot = memchr(opcode.at, '.', (size_t)opcode.size);
  return (lg_token){opcode.at, dot ? (int)(dot - opcode.at) : opcode.size};
}

bool lg_opcode_in(lg_token opcode, const char *list) {
  lg_token part = first_part(opcode);
  for (const char *end; *list; list = end + (*end == ' ')) {
    end = strchrnul(list, ' ');
    if (end - list == part.size && !memcmp(list, part.at, (size_t)part.size)) return true;
  }
  return false;
}

bool lg_opcode_has(lg_token opcode, const char *list) {
  for (int skip; (skip = first_part(opcode).size + 1) < opcode.size;) {
    opcode = (lg_token){opcode.at + skip, opcode.size - skip};
    if (lg_opcode_in(opcode, list)) return true;
  }
  return false;
}

/* ---- Instructions --------------------------------------------------------------------------- */

static lugra_status add_word(lg_code *code, lg_instruction *to, lg_token token, lg_word word) {
  LG_TRY(lg_names_add(&code->names, token, &word.name));
  to->count++;
  return LG_PUSH(code->words, word);
}

static lugra_status read_operands(const char **at, lg_code *code, lg_instruction *instruction) {
  int operand = 0, depth = 0, brackets = 0;
  char last = 0;
  for (lg_token token; (token = lg_ptx_next(at)).size && *token.at != ';';) {
    char c = *token.at;
    brackets += (c == '[') - (c == ']');
    depth += (c == '{' || c == '(') - (c == '}' || c == ')');
    operand += c == ',' && !depth && !brackets;
    if (c == '.' && !instruction->count) /* the opcode has a space in it, as in "ld.global .nc" */
      instruction->opcode = (lg_token){"?", 1};
    else if (lg_token_is_word(token))
      LG_TRY(add_word(code, instruction, token,
                      (lg_word){0, operand, brackets > 0, last == ',', last == '-'}));
    last = c;
  }
  return LUGRA_OK;
}

/* ".loc" and ".file" end with their line. Every other directive ends with a semicolon. */
static void skip_directive(const char **at, lg_token directive) {
  if (lg_token_is(directive, ".loc") || lg_token_is(directive, ".file"))
    *at = strchrnul(*at, '\n');
  else
    while (directive.size && *directive.at != ';') directive = lg_ptx_next(at);
}

static lugra_status read_statement(const char **at, lg_token token, lg_code *code) {
  lg_instruction instruction = {{"", 0}, *token.at == '@', code->words.count, .count = 0};
  if (instruction.predicated) {
    token = lg_ptx_next(at);
    if ((instruction.negated = lg_token_is(token, "!"))) token = lg_ptx_next(at);
    LG_TRY(lg_names_add(&code->names, token, &instruction.predicate));
    token = lg_ptx_next(at);
  }
  const char *after = *at;
  if (lg_token_is(lg_ptx_next(&after), ":")) {
    *at = after;
    LG_TRY(add_word(code, &instruction, token, (lg_word){0}));
  } else {
    if (!token.size) return LUGRA_OK;
    instruction.opcode = token;
    LG_TRY(read_operands(at, code, &instruction));
  }
  return LG_PUSH(code->instructions, instruction);
}

lugra_status lg_code_read(const char *body, lg_code *code) {
  lg_token token;
  for (int depth = 1; depth && (token = lg_ptx_next(&body)).size;) {
    if (*token.at == '{' || *token.at == '}')
      depth += *token.at == '{' ? 1 : -1;
    else if (*token.at == '.')
      skip_directive(&body, token);
    else if (*token.at != ';')
      LG_TRY(read_statement(&body, token, code));
  }
  return LUGRA_OK;
}

void lg_code_free(lg_code *code) {
  lg_names_free(&code->names);
  free(code->instructions.at);
  free(code->words.at);
}
#endif
