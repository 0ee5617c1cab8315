/* The classes of textures and of tensor maps, and the methods that make them. */
#ifndef LL_TEXTURE_H
#define LL_TEXTURE_H

#include "lua/objects/objects.h"

extern const ll_class ll_texture, ll_tensor_map;

int ll_context_texture(lua_State *L);
int ll_array_tensor_map(lua_State *L);

#endif
