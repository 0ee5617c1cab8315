/* The smallest host: it hands a script an array, and reads what the script made of it. */
#include <lauxlib.h>
#include <lualib.h>
#include <lugra_lua.h>
#include <stdio.h>
#include <stdlib.h>

static const char script[] =
    "local gpu, x = require 'lugra', ...\n"
    "gpu.map('x * x + 1', { x = x }, { out = x })";

static void check(lugra_status status) {
  if (status == LUGRA_OK) return;
  fprintf(stderr, "%s\n", lugra_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  float x[] = {1, 2, 3, 4};
  lugra_context *context;
  lugra_array *array;
  check(lugra_context_open(NULL, &context));
  lugra_queue *queue = lugra_stream_queue(lugra_context_stream(context));
  lugra_array_desc desc = {.dtype = LUGRA_F32, .rank = 1, .shape = {4}};
  check(lugra_array_create(queue, &desc, &array));
  check(lugra_write(queue, array, x, sizeof x));

  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  check(lugra_lua_open(L));
  check(lugra_lua_push_array(L, array));
  check(lugra_lua_run(L, script, 1, 0));
  lua_close(L);

  check(lugra_read(array, x, sizeof x));
  lugra_release(array);
  lugra_release(context);
  printf("%g %g %g %g\n", x[0], x[1], x[2], x[3]);
  return x[0] == 2 && x[1] == 5 && x[2] == 10 && x[3] == 17 ? EXIT_SUCCESS : EXIT_FAILURE;
}
