/* Calling the user's code, and telling them how it failed. */
#include <signal.h>
#include <stdio.h>

#include "cli.h"

static lua_State *running; /* global, as a signal handler takes no argument */

static void raise_interrupt(lua_State *L, lua_Debug *where) {
  (void)where;
  lua_sethook(L, NULL, 0, 0);
  luaL_error(L, "interrupted!");
}

/* Setting a hook is the one thing that Lua lets a signal handler do. */
static void on_interrupt(int number) {
  (void)number;
  lua_sethook(running, raise_interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

/* The message handler. An error object that can describe itself is left to do so alone. */
static int describe_error(lua_State *L) {
  if (!lua_isstring(L, 1)) {
    if (luaL_callmeta(L, 1, "__tostring") && lua_isstring(L, -1)) return 1;
    lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, 1));
  }
  luaL_traceback(L, L, lua_tostring(L, -1), 1);
  return 1;
}

int cli_call(lua_State *L, int arguments, int results) {
  int handler = lua_gettop(L) - arguments;
  lua_pushcfunction(L, describe_error);
  lua_insert(L, handler);

  /* The handler serves once, so that a second Ctrl-C ends a call that never reaches the hook. */
  struct sigaction during = {.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND}, before;
  sigemptyset(&during.sa_mask);
  running = L;
  sigaction(SIGINT, &during, &before);
  int status = lua_pcall(L, arguments, results, handler);
  sigaction(SIGINT, &before, NULL);

  lua_remove(L, handler);
  return status;
}

bool cli_report(lua_State *L, int status, const char *prefix) {
  if (status == LUA_OK) return true;
  const char *message = lua_tostring(L, -1);
  fflush(stdout); /* where both go to one file, the error comes last */
  fprintf(stderr, "%s%s\n", prefix, message ? message : "(error object is not a string)");
  lua_pop(L, 1);
  return false;
}
