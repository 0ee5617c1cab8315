#include "compile/program.h"

#include "compile/text.h"

static bool is_written(const lg_type *type) {
  if (type->form == LG_POINTER || type->form == LG_VIEW || lg_is_descriptor(type))
    return !type->readonly;
  if (type->form == LG_ITEMS) return is_written(type->item);
  for (int i = 0; type->members && i < type->count; i++)
    if (is_written(type->members[i].type)) return true;
  return false;
}

static const char *list_params(lg_arena *arena, const lg_signature *kernel, bool written) {
  const char *text = "";
  for (int i = 0; i < kernel->count; i++) {
    const char *name = kernel->params[i].name;
    bool bounded =
        kernel->analysed && i < LG_BOUNDED_PARAMETERS && kernel->bounds.pointers >> i & 1;
    if (written ? !is_written(kernel->params[i].type) : !bounded) continue;
    if (!*name) name = lg_format(arena, "%d", i + 1);
    text = lg_format(arena, "%s%s%s", text, *text ? " " : "", name);
  }
  return text;
}

void lg_set_log(lg_program *program, const char *compiler, const char *lines,
                const char *const *bugs) {
  program->log =
      lg_format(&program->arena, "compiled with %s%s%s", compiler, *lines ? "\n" : "", lines);
  char *start = lg_arena_alloc(&program->arena, strlen(lines) + 1), *to = start;
  for (const char *end; to && *lines; lines = end + (*end == '\n')) {
    end = strchrnul(lines, '\n');
    const char *const *bug = bugs;
    while (*bug && !memmem(lines, (size_t)(end - lines), *bug, strlen(*bug))) bug++;
    if (*bug) to += sprintf(to, "%s%.*s", to == start ? "" : "\n", (int)(end - lines), lines);
  }
  program->warnings = start;
}

static bool has(const char *line, size_t length, const char *text) {
  return memmem(line, length, text, strlen(text));
}

/* A warning takes with it the notes and the indented or empty lines after it, and the lines before
 * it in which g++ says what function or template it is in. */
void lg_drop_warnings(char *log) {
  char *to = log, *context = log;
  bool dropping = false;
  for (char *line = log, *end; *line; line = end) {
    end = strchrnul(line, '\n');
    end += *end == '\n';
    size_t length = (size_t)(end - line);
    bool follows = *line == ' ' || *line == '\n' || has(line, length, ": note") ||
                   lg_starts_with(line, "Remark: ");
    if (!follows) dropping = has(line, length, " warning") && !has(line, length, "error:");
    bool introduces = has(line, length, ": In ") || has(line, length, " required from") ||
                      has(line, length, "included from");
    to = dropping ? context : (char *)memmove(to, line, length) + length;
    if (!dropping && !introduces) context = to;
  }
  *to = '\0';
}

static const char *cast_name(lg_arena *arena, const lg_signature *kernel) {
  const char *types = "";
  for (int i = 0; i < kernel->count; i++)
    types = lg_format(arena, "%s%s%s", types, i ? ", " : "", kernel->params[i].type->spelling);
  return lg_format(arena, "(void (*)(%s))%s", types, kernel->name);
}

const char *lg_unique_name(lg_arena *arena, const lg_program *program, const lg_signature *kernel) {
  const char *name = kernel->name;
  for (int i = 0; i < program->kernels.count; i++) {
    const lg_signature *other = &program->kernels.at[i];
    if (!strcmp(other->symbol, kernel->symbol) || strcmp(other->name, kernel->name) != 0) continue;
    if (name == kernel->name) name = cast_name(arena, kernel);
    if (!strcmp(name, cast_name(arena, other))) return kernel->symbol;
  }
  return name;
}

const char *lg_written_params(lg_arena *arena, const lg_signature *kernel) {
  return list_params(arena, kernel, true);
}

const char *lg_bounded_params(lg_arena *arena, const lg_signature *kernel) {
  return list_params(arena, kernel, false);
}

void lg_program_free(lg_program *program) {
  free(program->inputs.at);
  free(program->kernels.at);
  free(program->globals.at);
  lg_arena_free(&program->arena);
  *program = (lg_program){0};
}
