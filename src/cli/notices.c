/* Prints the library's notices, such as a compiler's warning, and the progress of ctx:load. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"

/* Prints each text only once: a script may open many contexts, or compile a source many times. */
static int notice(lua_State *L) {
  const char *text = luaL_checkstring(L, 1);
  if (lua_getfield(L, lua_upvalueindex(1), text) != LUA_TNIL) return 0;
  fprintf(stderr, CLI_PREFIX "%s\n", text);
  lua_pushboolean(L, true);
  lua_setfield(L, lua_upvalueindex(1), text);
  return 0;
}

typedef struct meter {
  double due; /* when to draw next; 0 between loads */
  bool drawn;
} meter;

/* Shows a progress line once a load has lasted DELAY seconds, and erases it when the load ends. */
static int progress(lua_State *L) {
  static const double DELAY = 0.5, INTERVAL = 0.1;
  meter *self = lua_touserdata(L, lua_upvalueindex(1));
  if (lua_isnone(L, 1)) {
    if (self->drawn) fputs("\r\033[K", stderr);
    *self = (meter){0};
    return 0;
  }
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  double now = (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
  if (!self->due) self->due = now + DELAY;
  if (now < self->due) return 0;
  *self = (meter){now + INTERVAL, true};
  double done = luaL_checknumber(L, 2), total = luaL_checknumber(L, 3);
  /* Line wrapping is turned off, so that a narrow terminal cuts the line and does not scroll. */
  fprintf(stderr, "\r\033[?7l" CLI_PREFIX "%3.0f%% of %.0f MB from %s\033[K\033[?7h",
          100 * done / total, total / 1e6, luaL_checkstring(L, 1));
  return 0;
}

static void install_progress(lua_State *L) {
  const char *terminal = getenv("TERM");
  if (!isatty(STDERR_FILENO) || (terminal && !strcmp(terminal, "dumb"))) return;
  *(meter *)lua_newuserdatauv(L, sizeof(meter), 0) = (meter){0};
  lua_pushcclosure(L, progress, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, LUGRA_PROGRESS);
}

void cli_install_notices(lua_State *L) {
  lua_newtable(L);
  lua_pushcclosure(L, notice, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, LUGRA_NOTICE);
  install_progress(L);
}
