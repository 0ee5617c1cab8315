/* Reads lines for the prompt: through libedit on a terminal, and through stdio otherwise. */
#include "editor.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <lauxlib.h>
#include <limits.h>
#include <locale.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REMEMBERED_LINES = 1000 };

struct cli_editor {
  EditLine *line; /* NULL unless there is a terminal */
  History *history;
  locale_t locale; /* the terminal's locale, used only during calls to libedit */
  const char *prompt;
  lua_State *state;
  int completer;       /* the stack index of the function that completes names */
  char file[PATH_MAX]; /* the path of the history file, or "" for none */
};

/* ---- History -------------------------------------------------------------------------------- */

static void history_path(char file[PATH_MAX]) {
  const char *own = getenv("LUGRA_HISTORY"), *home = getenv("HOME");
  int length = own             ? snprintf(file, PATH_MAX, "%s", own)
               : home && *home ? snprintf(file, PATH_MAX, "%s/.lugra_history", home)
                               : 0;
  if (length <= 0 || length >= PATH_MAX) *file = '\0';
}

static History *load_history(const char *file) {
  HistEvent event;
  History *lines = history_init();
  if (!lines) return NULL;
  history(lines, &event, H_SETSIZE, REMEMBERED_LINES);
  history(lines, &event, H_SETUNIQUE, 1);
  if (*file) history(lines, &event, H_LOAD, file);
  return lines;
}

/* Adds a line to the history. It is saved before it runs, because it may never finish. The file is
 * read again first, to keep the lines that other running interpreters have added. */
static void add_to_history(cli_editor *editor, const char *text) {
  HistEvent event;
  if (!text[strspn(text, " \t")]) return;
  history(editor->history, &event, H_ENTER, text);
  History *saved = *editor->file ? load_history(editor->file) : NULL;
  if (!saved) return;
  history(saved, &event, H_ENTER, text);
  history(saved, &event, H_SAVE, editor->file);
  history_end(saved);
}

/* ---- The terminal --------------------------------------------------------------------------- */

/* Returns the environment's locale, or C.UTF-8 in place of an ASCII one, in which libedit would
 * drop all other characters. */
static locale_t terminal_locale(void) {
  locale_t named = newlocale(LC_CTYPE_MASK, "", NULL);
  if (named && strcmp(nl_langinfo_l(CODESET, named), "ANSI_X3.4-1968") != 0) return named;
  locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", named);
  return unicode ? unicode : named;
}

static const cli_editor *editor_of(EditLine *line) {
  void *editor;
  el_get(line, EL_CLIENTDATA, &editor);
  return editor;
}

static const char *prompt_of(EditLine *line) { return editor_of(line)->prompt; }

/* Runs in protected mode, because an error must not unwind through libedit. */
static int call_completer(lua_State *L) {
  EditLine *line = lua_touserdata(L, 1);
  const LineInfo *typed = el_line(line);
  lua_pushlstring(L, typed->buffer, (size_t)(typed->cursor - typed->buffer));
  lua_call(L, 1, 2);
  el_insertstr(line, lua_tostring(L, 2));
  if (lua_isstring(L, 3)) printf("\n%s\n", lua_tostring(L, 3));
  return 1;
}

static unsigned char complete(EditLine *line, int key) {
  (void)key;
  lua_State *L = editor_of(line)->state;
  lua_pushcfunction(L, call_completer);
  lua_pushlightuserdata(L, line);
  lua_pushvalue(L, editor_of(line)->completer);
  bool listed = lua_pcall(L, 2, 1, 0) == LUA_OK && lua_isstring(L, -1);
  lua_pop(L, 1);
  return listed ? CC_REDISPLAY : CC_REFRESH;
}

static void configure(cli_editor *editor) {
  static const char *const keys[][2] = {
      {"^R", "em-inc-search-prev"}, {"^W", "ed-delete-prev-word"},
      {"^I", "complete"},           {"\\e[3~", "ed-delete-next-char"},
      {"\\e[1;5C", "em-next-word"}, {"\\e[1;5D", "ed-prev-word"}};
  el_set(editor->line, EL_CLIENTDATA, editor);
  el_set(editor->line, EL_PROMPT, prompt_of);
  el_set(editor->line, EL_HIST, history, editor->history);
  el_set(editor->line, EL_SIGNAL, 1); /* libedit restores the terminal on a signal */
  el_set(editor->line, EL_EDITOR, "emacs");
  /* el_set() would make wide copies of the two strings, and never free them. */
  el_wset(editor->line, EL_ADDFN, L"complete", L"Complete a name", complete);
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
    el_set(editor->line, EL_BIND, keys[i][0], keys[i][1], NULL);
  el_source(editor->line, NULL);
}

static int close_editor(lua_State *L) {
  cli_editor *editor = lua_touserdata(L, 1);
  if (editor->line) el_end(editor->line);
  if (editor->history) history_end(editor->history);
  if (editor->locale) freelocale(editor->locale);
  *editor = (cli_editor){0};
  return 0;
}

cli_editor *cli_push_editor(lua_State *L) {
  cli_editor *editor = memset(lua_newuserdatauv(L, sizeof *editor, 0), 0, sizeof *editor);
  if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) return editor;
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_editor);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);

  editor->state = L;
  editor->completer = lua_gettop(L) - 1;
  history_path(editor->file);
  editor->locale = terminal_locale();
  locale_t before = uselocale(editor->locale);
  editor->history = load_history(editor->file);
  if (editor->history) editor->line = el_init("lugra", stdin, stdout, stderr);
  if (editor->line) configure(editor);
  uselocale(before);
  if (!editor->line) luaL_error(L, "not enough memory");
  return editor;
}

static cli_input read_edited(lua_State *L, cli_editor *editor) {
  int length;
  locale_t before = uselocale(editor->locale);
  const char *text = el_gets(editor->line, &length);
  bool cancelled = length < 0 && errno == EINTR;
  uselocale(before);
  if (!text) return cancelled ? CLI_CANCELLED : CLI_ENDED;
  text = lua_pushlstring(L, text, strcspn(text, "\n"));
  uselocale(editor->locale);
  add_to_history(editor, text);
  uselocale(before);
  return CLI_LINE;
}

/* ---- Files and pipes ------------------------------------------------------------------------ */

static cli_input read_plain(lua_State *L, const char *prompt) {
  fputs(prompt, stdout);
  fflush(stdout);
  clearerr(stdin);
  int c = getchar();
  if (c == EOF) return ferror(stdin) && errno == EINTR ? CLI_CANCELLED : CLI_ENDED;
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (; c != EOF && c != '\n'; c = getchar()) luaL_addchar(&line, (char)c);
  luaL_pushresult(&line);
  return CLI_LINE;
}

cli_input cli_read_line(lua_State *L, cli_editor *editor, const char *prompt) {
  editor->prompt = prompt;
  return editor->line ? read_edited(L, editor) : read_plain(L, prompt);
}
