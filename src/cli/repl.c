/* The interactive prompt. */
#include <stdio.h>
#include <string.h>

#include "cli.h"
#include "editor.h"
#include "interrupt.h"

/* The files that tools/embed has built into the interpreter, up to one with no path. */
extern const struct lg_file { const char *path, *text; } cli_files[];

/* Runs lua/prompt/prompt.lua, and returns its table of functions. */
static int open_prompt(lua_State *L) {
  lua_newtable(L);
  for (const struct lg_file *file = cli_files; file->path; file++) {
    lua_pushstring(L, file->text);
    lua_setfield(L, 1, file->path);
  }
  lua_getfield(L, 1, "lua/prompt/prompt.lua");
  if (luaL_loadbufferx(L, lua_tostring(L, 2), lua_rawlen(L, 2), "=lugra.prompt", "t")) lua_error(L);
  lua_pushvalue(L, 1);
  luaL_requiref(L, "lugra", luaopen_lugra, false);
  lua_call(L, 2, 1);
  return 1;
}

/* The registry key of that table. */
static const char prompt_key;

static void push_function(lua_State *L, const char *name) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &prompt_key);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

/* Reads a line. The prompt is the value of the global `name`, or `standard` if that is nil. */
static cli_input ask(lua_State *L, cli_editor *editor, const char *name, const char *standard) {
  int top = lua_gettop(L);
  const char *prompt = lua_getglobal(L, name) == LUA_TNIL ? standard : luaL_tolstring(L, -1, NULL);
  cli_input input = cli_read_line(L, editor, prompt);
  if (input == CLI_CANCELLED) putchar('\n');
  if (input == CLI_LINE) lua_copy(L, -1, top + 1);
  lua_settop(L, top + (input == CLI_LINE));
  return input;
}

/* Replaces the text on top of the stack with the compiled function, or with the error. */
static int compile(lua_State *L) {
  size_t size;
  const char *text = lua_tolstring(L, -1, &size);
  int status = luaL_loadbufferx(L, text, size, "=stdin", "t");
  lua_remove(L, -2);
  return status;
}

/* Lua marks a syntax error that more text could mend by ending its message with "<eof>". */
static bool wants_more(lua_State *L, int status) {
  static const char mark[] = "<eof>";
  if (status != LUA_ERRSYNTAX) return false;
  size_t size;
  const char *message = lua_tolstring(L, -1, &size);
  return size >= strlen(mark) && strcmp(message + size - strlen(mark), mark) == 0;
}

/* Compiles the text on top of the stack as an expression, or failing that as statements, and
 * pushes the function or the error. It sets `unfinished` if more lines could mend the error. */
static int compile_entry(lua_State *L, bool *unfinished) {
  lua_pushliteral(L, "return ");
  lua_pushvalue(L, -2);
  lua_concat(L, 2);
  int status = compile(L);
  *unfinished = wants_more(L, status);
  if (status == LUA_OK) return status;
  lua_pop(L, 1);

  push_function(L, "keep_locals");
  lua_pushvalue(L, -2);
  lua_call(L, 1, 1);
  status = compile(L);
  *unfinished = status != LUA_OK && (*unfinished || wants_more(L, status));
  return status;
}

/* Reads further lines while the text on top of the stack needs them, and replaces it with its
 * function or its error. An entry that Ctrl-C cancels becomes an empty function. */
static int complete_entry(lua_State *L, cli_editor *editor) {
  int text = lua_gettop(L);
  for (;;) {
    bool unfinished;
    int status = compile_entry(L, &unfinished);
    cli_input input = unfinished ? ask(L, editor, "_PROMPT2", ">> ") : CLI_ENDED;
    if (input == CLI_CANCELLED) status = luaL_loadstring(L, "");
    if (input != CLI_LINE) {
      lua_replace(L, text);
      lua_settop(L, text);
      return status;
    }
    lua_pushliteral(L, "\n");
    lua_replace(L, text + 1); /* over the error, between the text and the new line */
    lua_concat(L, 3);
  }
}

/* Prints the values above `base`. It uses cli_call(), because a __tostring may fail or wait. */
static int print_results(lua_State *L, int base) {
  int count = lua_gettop(L) - base;
  if (count == 0) return LUA_OK;
  luaL_checkstack(L, LUA_MINSTACK, "too many results to print");
  push_function(L, "show");
  lua_insert(L, base + 1);
  return cli_call(L, count, 0);
}

void cli_repl(lua_State *L) {
  lua_pushcfunction(L, open_prompt);
  lua_call(L, 0, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &prompt_key);
  push_function(L, "complete");
  cli_editor *editor = cli_push_editor(L);
  int base = lua_gettop(L);
  cli_set_prompting(true);
  for (cli_input input; (input = ask(L, editor, "_PROMPT", "> ")) != CLI_ENDED;) {
    if (input == CLI_CANCELLED) continue;
    int status = complete_entry(L, editor);
    if (status == LUA_OK) status = cli_call(L, 0, LUA_MULTRET);
    if (status == LUA_OK) status = print_results(L, base);
    cli_report(L, status, "");
  }
  cli_set_prompting(false);
  lua_pop(L, 2);
  putchar('\n');
}
