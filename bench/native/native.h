/* What the benchmarks need from C, as one Lua module. */
#ifndef BENCH_NATIVE_H
#define BENCH_NATIVE_H

#include <lauxlib.h>
#include <stdint.h>

/* The `a` of every saxpy: small, so that `y` stays finite however long it runs. */
#define SAXPY_FACTOR 1e-3f

int native_spawn(lua_State *L);
int native_wait(lua_State *L);
int native_floor(lua_State *L);
int native_launcher(lua_State *L);

/* An argument that is an array's `address`. */
static inline uintptr_t native_address(lua_State *L, int index) {
  return (uintptr_t)luaL_checkinteger(L, index);
}

#endif
