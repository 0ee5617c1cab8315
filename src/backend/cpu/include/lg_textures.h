// CUDA's functions for textures and surfaces. They only convert their arguments and results, and
// runtime/texture.c does the work.
#pragma once

typedef unsigned long long cudaTextureObject_t;
typedef unsigned long long cudaSurfaceObject_t;

#define __SURFACE_TYPES_H__  // so that a whole file does not get the toolkit's enum as well
enum cudaSurfaceBoundaryMode {
  cudaBoundaryModeZero = LG_BOUNDARY_ZERO,
  cudaBoundaryModeClamp = LG_BOUNDARY_CLAMP,
  cudaBoundaryModeTrap = LG_BOUNDARY_TRAP
};

// The type of one channel of T, which is a number or a vector.
template <class T>
auto lg_channel_of(int) -> decltype(T::x);
template <class T>
T lg_channel_of(...);

template <class T>
LG_INLINE T lg_read_texture(cudaTextureObject_t texture, lg_lookup lookup) {
  typedef decltype(lg_channel_of<T>(0)) channel;
  constexpr bool floats = channel(0.5) != channel(0);
  static_assert(sizeof(channel) == 4 || (sizeof(channel) < 4 && !floats),
                "a texture gives floats, or integers of up to 32 bits");
  lookup.floats = floats;
  unsigned words[4];
  if (const char *failure = lg_this_block->read_texture(texture, &lookup, words)) lg_fail(failure);
  channel result[sizeof(T) / sizeof(channel)];
  for (size_t i = 0; i < sizeof(T) / sizeof(channel); i++) {
    if constexpr (floats)
      result[i] = lg_bits<float>(words[i]);
    else
      result[i] = (channel)words[i];
  }
  return __builtin_bit_cast(T, result);
}

// Each function has two forms: one returns its result, and one stores it.
#define LG_UNWRAP(...) __VA_ARGS__
#define LG_TEXTURE(name, parameters, ...)                                         \
  template <class T>                                                              \
  LG_INLINE T name(cudaTextureObject_t texture, LG_UNWRAP parameters) {           \
    return lg_read_texture<T>(texture, {__VA_ARGS__});                            \
  }                                                                               \
  template <class T>                                                              \
  LG_INLINE void name(T *to, cudaTextureObject_t texture, LG_UNWRAP parameters) { \
    *to = lg_read_texture<T>(texture, {__VA_ARGS__});                             \
  }

// A texture has one mipmap level, so a level of detail or a gradient changes nothing.
#define LG_SAMPLERS(name, gradient, parameters, ...)                \
  LG_TEXTURE(name, parameters, __VA_ARGS__)                         \
  LG_TEXTURE(name##Lod, (LG_UNWRAP parameters, float), __VA_ARGS__) \
  LG_TEXTURE(name##Grad, (LG_UNWRAP parameters, gradient, gradient), __VA_ARGS__)

LG_TEXTURE(tex1Dfetch, (int x), LG_FETCH, 1, {}, x)
LG_TEXTURE(tex2Dgather, (float x, float y, int channel = 0), LG_GATHER, 2, {x, y}, channel)
LG_SAMPLERS(tex1D, float, (float x), LG_SAMPLE, 1, {x})
LG_SAMPLERS(tex2D, float2, (float x, float y), LG_SAMPLE, 2, {x, y})
LG_SAMPLERS(tex3D, float4, (float x, float y, float z), LG_SAMPLE, 3, {x, y, z})
LG_SAMPLERS(tex1DLayered, float, (float x, int layer), LG_SAMPLE_LAYER, 1, {x}, layer)
LG_SAMPLERS(tex2DLayered, float2, (float x, float y, int layer), LG_SAMPLE_LAYER, 2, {x, y}, layer)
LG_SAMPLERS(texCubemap, float4, (float x, float y, float z), LG_SAMPLE_CUBE, 2, {x, y, z})

template <class T>
LG_INLINE T lg_use_surface(cudaSurfaceObject_t surface, T value, lg_surface_access access) {
  if (const char *failure = lg_this_block->use_surface(surface, &access, &value, sizeof value))
    lg_fail(failure);
  return value;
}

#define LG_BOUNDARY cudaSurfaceBoundaryMode mode = cudaBoundaryModeTrap
#define LG_SURFACE(name, parameters, ...)                                                  \
  template <class T>                                                                       \
  LG_INLINE T name##read(cudaSurfaceObject_t surface, LG_UNWRAP parameters, LG_BOUNDARY) { \
    return lg_use_surface(surface, T(), {__VA_ARGS__, mode, false});                       \
  }                                                                                        \
  template <class T>                                                                       \
  LG_INLINE void name##read(T *to, cudaSurfaceObject_t surface, LG_UNWRAP parameters,      \
                            LG_BOUNDARY) {                                                 \
    *to = lg_use_surface(surface, T(), {__VA_ARGS__, mode, false});                        \
  }                                                                                        \
  template <class T>                                                                       \
  LG_INLINE void name##write(T value, cudaSurfaceObject_t surface, LG_UNWRAP parameters,   \
                             LG_BOUNDARY) {                                                \
    lg_use_surface(surface, value, {__VA_ARGS__, mode, true});                             \
  }

LG_SURFACE(surf1D, (int x), 1, false, {x})
LG_SURFACE(surf2D, (int x, int y), 2, false, {x, y})
LG_SURFACE(surf3D, (int x, int y, int z), 3, false, {x, y, z})
LG_SURFACE(surf1DLayered, (int x, int layer), 1, true, {x, 0, layer})
LG_SURFACE(surf2DLayered, (int x, int y, int layer), 2, true, {x, y, layer})
LG_SURFACE(surfCubemap, (int x, int y, int face), 2, true, {x, y, face})
