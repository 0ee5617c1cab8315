/* Links several files by joining them into one unit, so that a kernel inlines the functions of
 * another file and all of them share threadIdx. What is private to a file is kept apart: its macros
 * end with it, and a private name that another file also declares is renamed. */
#include "backend/cpu/compiler/compiler.h"

#define SEPARATOR "lg_next_file"

/* ---- Before preprocessing -------------------------------------------------------------------- */

/* Returns a #pragma for each macro that a text defines. */
static const char *for_each_macro(lg_arena *arena, const char *text, const char *pragma) {
  const char *lines = "";
  for (const char *at = text; (at = strchr(at, '#'));) {
    at += 1 + strspn(at + 1, " \t");
    if (!lg_starts_with(at, "define")) continue;
    at += strlen("define");
    at += strspn(at, " \t");
    int length = 0;
    while (lg_is_name_char(at[length])) length++;
    if (length) lines = lg_format(arena, "%s#pragma %s(\"%.*s\")\n", lines, pragma, length, at);
  }
  return lines;
}

/* A linked source ends by including its file, which is one of the job's headers. */
static const char *own_text(const lg_job *job, const char *source) {
  const char *name = strrchr(source, '<') + 1;
  for (const char *const *header = job->desc.headers; *header; header += 2)
    if (lg_starts_with(name, header[0]) && name[strlen(header[0])] == '>') return header[1];
  return "";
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

void lg_separate_files(lg_unit *unit) {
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
}
