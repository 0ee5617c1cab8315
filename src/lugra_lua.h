/* lugra in a lua_State. */
#ifndef LUGRA_LUA_H
#define LUGRA_LUA_H

#include "lugra.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct lua_State;

/* Opens the module: pass it to luaL_requiref(), or put it in package.preload. */
int luaopen_lugra(struct lua_State *L);

/* Under this registry key a host may keep a function. It is called with one line of text when
 * gpu.open() falls back to "cpu" for want of a GPU. */
#define LUGRA_NOTICE "lugra.notice"

/* With true under this registry key, gpu.open() sets lugra_context_desc.resident. */
#define LUGRA_RESIDENT "lugra.resident"

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
