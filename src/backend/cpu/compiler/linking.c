/* Links several files by joining them into one unit, so that a kernel inlines the functions of
 * another file and all of them share threadIdx. What is private to a file is kept apart: its macros
 * end with it, and a private name that another file also declares is renamed. */
#include "backend/cpu/compiler/compiler.h"
#include "compile/source.h"

#define SEPARATOR "lg_next_file"

/* ---- Before preprocessing -------------------------------------------------------------------- */

/* Finds the next #define from `*at` on, and moves `*at` to its name. Returns the length of that
 * name, or 0 if there is none. */
static int next_macro(const char **at) {
  while ((*at = strchr(*at, '#'))) {
    *at += 1 + strspn(*at + 1, " \t");
    if (!lg_starts_with(*at, "define")) continue;
    *at += strlen("define");
    *at += strspn(*at, " \t");
    int length = 0;
    while (lg_is_name_char((*at)[length])) length++;
    if (length) return length;
  }
  return 0;
}

/* Returns a #pragma for each macro that a text defines. */
static const char *for_each_macro(lg_arena *arena, const char *text, const char *pragma) {
  const char *lines = "";
  for (int length; (length = next_macro(&text));)
    lines = lg_format(arena, "%s#pragma %s(\"%.*s\")\n", lines, pragma, length, text);
  return lines;
}

/* A linked source ends by including its file, which is one of the job's headers. */
static const char *own_text(const lg_job *job, const char *source) {
  const char *name = strrchr(source, '<') + 1;
  for (const char *const *header = job->desc.headers; *header; header += 2)
    if (lg_starts_with(name, header[0]) && name[strlen(header[0])] == '>') return header[1];
  return "";
}

/* Whether a header has #pragma once, or starts by defining a guard that has no value. */
static bool is_guarded(const char *header) {
  const char *name = header;
  int length = next_macro(&name);
  return strstr(header, "#pragma once") ||
         (length && name[length] == '\n' && memmem(header, (size_t)(name - header), "#if", 3));
}

static bool has_word(const char *text, const char *word, int length) {
  for (const char *end; *text; text = end) {
    end = lg_skip_token(text);
    if (end - text == length && !memcmp(text, word, (size_t)length)) return true;
  }
  return false;
}

/* A guarded header is read with the macros of the `earlier` file. So it is an error if the `later`
 * file includes it too, after giving another value to a macro that it uses. */
static lugra_status check_macros(lg_arena *arena, const lg_job *job, const char *earlier,
                                 const char *later) {
  for (const char *const *header = job->desc.headers; *header; header += 2) {
    const char *name = lg_format(arena, "<%s>", header[0]), *include = strstr(later, name);
    if (!include || !strstr(earlier, name) || !is_guarded(header[1])) continue;
    const char *macro = later;
    for (int length; (length = next_macro(&macro)) && macro < include;) {
      bool agrees = memmem(earlier, strlen(earlier), macro, strcspn(macro, "\n") + 1);
      if (agrees || !has_word(header[1], macro, length)) continue;
      return lg_fail(LUGRA_COMPILE_ERROR,
                     "%s: error: two linked files include one header with different definitions of "
                     "'%.*s', which " LG_NEEDS_GPU,
                     job->desc.name, length, macro);
    }
  }
  return lg_arena_status(arena);
}

lugra_status lg_check_joinable(lg_arena *arena, const lg_job *job) {
  for (int later = 0; job->linked[later]; later++)
    for (int earlier = -1; earlier < later; earlier++)
      LG_TRY(check_macros(arena, job,
                          earlier < 0 ? job->desc.source : own_text(job, job->linked[earlier]),
                          own_text(job, job->linked[later])));
  return LUGRA_OK;
}

const char *lg_join_sources(lg_arena *arena, const lg_job *job) {
  const char *joined = "", *source = job->desc.source, *text = source;
  for (const char *const *next = job->linked; *next; next++) {
    joined = lg_format(arena, "%s%s%s\n\n%s" SEPARATOR ";\n", joined,
                       for_each_macro(arena, text, "push_macro"), source,
                       for_each_macro(arena, text, "pop_macro"));
    source = *next;
    text = own_text(job, source);
  }
  return lg_format(arena, "%s%s", joined, source);
}

/* ---- After it -------------------------------------------------------------------------------- */

static bool are_alike(const lg_unit *unit, const lg_declaration *a, const lg_declaration *b) {
  if (a->last - a->first != b->last - b->first) return false;
  for (int i = 0; i <= a->last - a->first; i++) {
    const lg_unit_token *x = &unit->tokens.at[a->first + i], *y = &unit->tokens.at[b->first + i];
    if (x->length != y->length || memcmp(x->text, y->text, (size_t)x->length) != 0) return false;
  }
  return true;
}

/* Gives a name a suffix, throughout the file that declares it. */
static void rename_in_file(lg_unit *unit, int declared) {
  const lg_unit_token *name = &unit->tokens.at[declared];
  int file = 1, at = 0;
  for (int i = 0; i < declared; i++)
    if (lg_unit_has(unit, i, SEPARATOR)) {
      file++;
      at = i + 1;
    }
  const char *renamed = lg_format(unit->arena, "%.*s_in_file_%d", name->length, name->text, file);
  for (; at < unit->tokens.count && !lg_unit_has(unit, at, SEPARATOR); at++) {
    bool is_member = lg_unit_has(unit, at - 1, ".") ||
                     (lg_unit_has(unit, at - 1, ">") && lg_unit_has(unit, at - 2, "-"));
    lg_unit_token *token = &unit->tokens.at[at];
    if (token->name == name->name && !is_member && !token->replacement)
      token->replacement = renamed;
  }
}

/* Two declarations in different files have the same name. */
static void keep_apart(lg_unit *unit, const lg_declaration *earlier, const lg_declaration *later) {
  if (later->is_repeatable && are_alike(unit, earlier, later))
    lg_replace_tokens(unit, later->first, later->last, ";");
  else if (later->is_private)
    rename_in_file(unit, later->declared);
  else if (earlier->is_private)
    rename_in_file(unit, earlier->declared);
}

static int name_declared_by(const lg_unit *unit, const lg_declaration *declaration) {
  return declaration->declared < 0 ? 0 : unit->tokens.at[declaration->declared].name;
}

/* Returns the index of the separator that ends a token's file, or the number of tokens. */
static int end_of_file(const lg_unit *unit, int at) {
  while (at < unit->tokens.count && !lg_unit_has(unit, at, SEPARATOR)) at++;
  return at;
}

/* Whether this is a private variable that kernels can write. */
static bool is_private_state(const lg_unit *unit, const lg_declaration *declaration) {
  if (!declaration->is_private || !declaration->is_device || declaration->name >= 0) return false;
  for (int at = declaration->first; at < declaration->declared; at++)
    if (lg_unit_has(unit, at, "const constexpr __constant__")) return false;
  return declaration->declared >= 0;
}

/* Under nvcc each file has its own copy of a header's private variable. Here a header with an
 * include guard is read only once, so it is an error if the device code of two files uses such a
 * variable. `users` has a flag for each name, which is set if the name leads to the variable. */
static lugra_status check_not_shared(const lg_unit *unit, const lg_declaration *variable) {
  const lg_unit_token *name = &unit->tokens.at[variable->declared];
  bool *users = lg_arena_alloc(unit->arena, (size_t)unit->names.count);
  if (!users) return LUGRA_OUT_OF_MEMORY;
  users[name->name] = true;
  int first_end = -1; /* of the first file that uses it */
  for (int i = 0; i < unit->declarations.count; i++) {
    const lg_declaration *function = &unit->declarations.at[i];
    if (function->body < variable->last || !function->is_device) continue;
    bool uses = false;
    for (int at = function->body; at < function->last; at++)
      uses |= users[unit->tokens.at[at].name] && !unit->tokens.at[at].replacement;
    if (!uses) continue;
    /* A function of the header leads each of its callers to the copy of the caller's file. */
    if (!strcmp(unit->tokens.at[function->name].file, name->file)) {
      users[unit->tokens.at[function->name].name] = true;
    } else if (first_end < 0) {
      first_end = end_of_file(unit, function->body);
    } else if (function->body > first_end) {
      return lg_fail(LUGRA_COMPILE_ERROR,
                     "%s:%d: error: two linked files use the static variable '%.*s', and giving "
                     "each its own copy " LG_NEEDS_GPU,
                     name->file, name->line, name->length, name->text);
    }
  }
  return LUGRA_OK;
}

lugra_status lg_separate_files(lg_unit *unit) {
  const lg_declaration *all = unit->declarations.at;
  for (int i = 0, file_start = 0; i < unit->declarations.count; i++) {
    int name = name_declared_by(unit, &all[i]);
    if (lg_unit_has(unit, all[i].first, SEPARATOR)) {
      lg_replace_tokens(unit, all[i].first, all[i].last, ";");
      file_start = i;
      continue;
    }
    for (int earlier = 0; name && earlier < file_start; earlier++)
      if (name_declared_by(unit, &all[earlier]) == name) keep_apart(unit, &all[earlier], &all[i]);
  }
  if (end_of_file(unit, 0) == unit->tokens.count) return LUGRA_OK;
  for (int i = 0; i < unit->declarations.count; i++)
    if (is_private_state(unit, &all[i]) && !unit->tokens.at[all[i].declared].replacement)
      LG_TRY(check_not_shared(unit, &all[i]));
  return LUGRA_OK;
}
