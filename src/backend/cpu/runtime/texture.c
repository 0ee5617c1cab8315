/* Textures and surfaces. A texture's texels lie in row-major order, and all of its handles are the
 * address of its lg_texture. Filtering rounds its weights as NVIDIA's texture units do. */
#include <math.h>

#include "backend/cpu/runtime/runtime.h"

lugra_status lg_cpu_texture_create(lg_device *device, lg_texture *texture) {
  texture->handle = texture->fetch_handle = texture->surface = (uintptr_t)texture;
  texture->texels = texture->desc.native;
  if (texture->texels) return LUGRA_OK;
  return lg_cpu_allocate(device, NULL, LUGRA_PLACE_PINNED,
                         texture->row * texture->extents[1] * texture->extents[2],
                         &texture->texels);
}

void lg_cpu_texture_destroy(lg_device *device, const lg_texture *texture) {
  if (!texture->desc.native) lg_cpu_free(device, NULL, LUGRA_PLACE_PINNED, texture->texels);
}

static char *row_of(const lg_texture *texture, int64_t y, int64_t z) {
  return (char *)texture->texels + ((size_t)z * texture->extents[1] + (size_t)y) * texture->row;
}

static int64_t clamp(int64_t index, int64_t last) { return LG_MAX(LG_MIN(index, last), 0); }

static const char *check_shape(const lg_texture *texture, int rank, bool layered) {
  if (!texture) return "used a null texture or surface";
  if (texture->desc.layered != layered)
    return layered ? "asked for a layer of a texture that is not layered"
                   : "used a layered texture with no layer";
  return texture->rank == rank ? NULL
                               : "used a texture with the wrong number of coordinates (was it made "
                                 "without channels?)";
}

/* ---- Texels --------------------------------------------------------------------------------- */

static double widen_half(unsigned bits) {
  unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                : exponent     ? ldexp(fraction + 1024, (int)exponent - 25)
                               : ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

static inline double element_at(const lg_texture *texture, const void *row, int64_t index) {
  switch (texture->desc.dtype) {
  case LUGRA_I8: return ((const int8_t *)row)[index];
  case LUGRA_U8: return ((const uint8_t *)row)[index];
  case LUGRA_I16: return ((const int16_t *)row)[index];
  case LUGRA_U16: return ((const uint16_t *)row)[index];
  case LUGRA_I32: return ((const int32_t *)row)[index];
  case LUGRA_U32: return ((const uint32_t *)row)[index];
  case LUGRA_F16: return widen_half(((const uint16_t *)row)[index]);
  default: return ((const float *)row)[index];
  }
}

/* Adds a texel's channels to `sum`. A negative index is in the border, which is 0. */
static inline void add_texel(const lg_texture *texture, const int64_t at[3], double weight,
                             double *sum) {
  if (at[0] < 0 || at[1] < 0 || at[2] < 0 || !weight) return;
  const char *row = row_of(texture, at[1], at[2]);
  for (int c = 0; c < texture->channels; c++)
    sum[c] += weight * element_at(texture, row, at[0] * texture->channels + c);
}

/* Converts a sum of elements to the 32 bits that a kernel gets. A GPU blends 16-bit floats and
 * small integers to 16 bits. */
static unsigned word_of(const lg_texture *texture, double sum) {
  static const double largest[] = {INT8_MAX, UINT8_MAX, INT16_MAX, UINT16_MAX};
  if (!lg_reads_floats(texture)) return (unsigned)(int64_t)sum;
  lugra_dtype dtype = texture->desc.dtype;
  if (texture->desc.as_float) {
    double steps = dtype == LUGRA_U8 || dtype == LUGRA_U16 ? UINT16_MAX : INT16_MAX;
    sum = fmax(sum / largest[dtype], -1);
    if (texture->desc.filter) sum = floor(sum * steps + 0.5) / steps;
  } else if (dtype == LUGRA_F16 && isnormal(sum)) {
    int last_place = LG_MAX(ilogb(sum), -14) - 10;
    sum = ldexp(round(ldexp(sum, -last_place)), last_place);
  }
  unsigned word;
  memcpy(&word, &(float){(float)sum}, sizeof word);
  return word;
}

/* ---- Sampling ------------------------------------------------------------------------------- */

enum { ONE = 256 }; /* coordinates and weights have 8 bits of fraction */

/* Applies an address mode to an index. */
static inline int64_t locate(lugra_address_mode mode, int64_t index, int64_t extent) {
  if (index >= 0 && index < extent) return index;
  if (mode == LUGRA_ADDRESS_CLAMP) return clamp(index, extent - 1);
  if (mode == LUGRA_ADDRESS_BORDER) return -1;
  int64_t period = mode == LUGRA_ADDRESS_WRAP ? extent : 2 * extent;
  index = (index % period + period) % period;
  return index < extent ? index : period - 1 - index;
}

/* The two texels between which a coordinate lies on one axis, and the weight of the second. */
typedef struct neighbours {
  int64_t index[2];
  int weight;
} neighbours;

/* A normalized coordinate is cut to 21 to 23 bits of fraction before it is scaled. */
static double scale(float coordinate, int64_t extent) {
  double one = extent <= 8192 ? 0x1p21 : extent <= 65536 ? 0x1p22 : 0x1p23;
  return floor(coordinate * one) / one * (double)extent;
}

static neighbours neighbours_of(const lg_texture *texture, int axis, float coordinate, bool two) {
  int64_t extent = (int64_t)texture->extents[axis];
  lugra_address_mode mode = texture->desc.address[axis];
  if (isnan(coordinate) || (isinf(coordinate) && mode >= LUGRA_ADDRESS_WRAP)) coordinate = 0;
  coordinate = LG_MAX(LG_MIN(coordinate, 0x1p30f), -0x1p30f);
  double at = texture->desc.normalized ? scale(coordinate, extent) : coordinate;
  int64_t fixed = (int64_t)floor(two ? (at - 0.5) * ONE + 0.5 : at * ONE), first = fixed >> 8;
  neighbours near = {{locate(mode, first, extent), locate(mode, first + 1, extent)}, 0};
  if (two && (mode != LUGRA_ADDRESS_CLAMP || near.index[0] != near.index[1]))
    near.weight = (int)(fixed & (ONE - 1));
  return near;
}

static int share_of(int total, int weight) { return (total * weight + ONE / 2) / ONE; }

/* Blends the four texels of one plane, which have the weight `total` together. The weights are
 * rounded in this order so that they are those of a GPU. */
static void add_plane(const lg_texture *texture, const neighbours *near, int64_t z, int total,
                      double *sum) {
  int right = share_of(total, near[0].weight), left = total - right;
  int first = share_of(left, ONE - near[1].weight), last = share_of(right, near[1].weight);
  const int weights[] = {first, right - last, left - first, last};
  for (int i = 0; i < 4; i++)
    add_texel(texture, (int64_t[]){near[0].index[i % 2], near[1].index[i / 2], z},
              (double)weights[i] / ONE, sum);
}

/* Takes one channel of four texels, anticlockwise from the one at the second row's start. */
static void gather(const lg_texture *texture, const neighbours *near, int channel, double *result) {
  for (int i = 0; i < 4; i++) {
    double texel[4] = {0};
    add_texel(texture, (int64_t[]){near[0].index[i == 1 || i == 2], near[1].index[i < 2], 0}, 1,
              texel);
    result[i] = texel[channel & 3];
  }
}

static void sample(const lg_texture *texture, const lg_lookup *lookup, double *sum) {
  neighbours near[3] = {0};
  bool two = texture->desc.filter || lookup->kind == LG_GATHER;
  for (int axis = 0; axis < lookup->rank; axis++)
    near[axis] = neighbours_of(texture, axis, lookup->at[axis], two);
  if (texture->desc.layered)
    near[2].index[0] = clamp((unsigned)lookup->index, (int64_t)texture->extents[2] - 1);
  if (lookup->kind == LG_GATHER) {
    gather(texture, near, lookup->index, sum);
  } else if (two) {
    add_plane(texture, near, near[2].index[0], ONE - near[2].weight, sum);
    if (near[2].weight) add_plane(texture, near, near[2].index[1], near[2].weight, sum);
  } else {
    add_texel(texture, (int64_t[]){near[0].index[0], near[1].index[0], near[2].index[0]}, 1, sum);
  }
}

/* Turns a direction into a point on a face. The faces are +x, -x, +y, -y, +z and -z. */
static lg_lookup on_face(const float *at) {
  float x = at[0], y = at[1], z = at[2];
  int axis = fabsf(z) >= fabsf(x) && fabsf(z) >= fabsf(y) ? 2 : fabsf(y) >= fabsf(x);
  int face = 2 * axis + (at[axis] < 0);
  const float across[] = {-z, z, x, x, x, -x}, down[] = {-y, -y, z, -z, -y, -y};
  float width = 2 * fabsf(at[axis]);
  return (lg_lookup){
      LG_SAMPLE_LAYER, 2, {across[face] / width + 0.5f, down[face] / width + 0.5f}, .index = face};
}

const char *lg_cpu_read_texture(unsigned long long handle, const lg_lookup *lookup,
                                unsigned words[4]) {
  const lg_texture *texture = (const lg_texture *)(uintptr_t)handle;
  bool cube = lookup->kind == LG_SAMPLE_CUBE;
  if (texture && texture->desc.cubemap != cube)
    return cube ? "used texCubemap() on a texture that was made without cubemap"
                : "read a cube map without texCubemap()";
  const char *failure = check_shape(texture, lookup->rank, cube || lookup->kind == LG_SAMPLE_LAYER);
  if (failure) return failure;
  if (lookup->floats != lg_reads_floats(texture))
    return lookup->floats ? "read floats from a texture of integers that was made without as_float"
                          : "read integers from a texture that gives floats";
  double sum[4] = {0};
  if (lookup->kind == LG_FETCH) {
    int64_t x = locate(LUGRA_ADDRESS_BORDER, lookup->index, (int64_t)texture->extents[0]);
    add_texel(texture, (int64_t[]){x, 0, 0}, 1, sum);
  } else {
    lg_lookup point = cube ? on_face(lookup->at) : *lookup;
    sample(texture, &point, sum);
  }
  int channels = lookup->kind == LG_GATHER ? 4 : texture->channels;
  memset(words, 0, 4 * sizeof *words);
  for (int c = 0; c < channels; c++) words[c] = word_of(texture, sum[c]);
  return NULL;
}

/* ---- Surfaces ------------------------------------------------------------------------------- */

const char *lg_cpu_use_surface(unsigned long long handle, const lg_surface_access *access,
                               void *value, unsigned long size) {
  const lg_texture *texture = (const lg_texture *)(uintptr_t)handle;
  const char *failure = check_shape(texture, access->rank, access->layered);
  if (failure) return failure;
  if (access->at[0] % (int)size)
    return "used a surface at a misaligned x, which must count bytes and not elements";
  const int64_t last[] = {((int64_t)(texture->row / size) - 1) * (int64_t)size,
                          (int64_t)texture->extents[1] - 1, (int64_t)texture->extents[2] - 1};
  int64_t at[3];
  for (int i = 0; i < 3; i++) {
    at[i] = clamp(access->at[i], last[i]);
    if (last[i] >= 0 && (at[i] == access->at[i] || access->boundary == LG_BOUNDARY_CLAMP)) continue;
    return access->boundary == LG_BOUNDARY_TRAP ? "went outside a surface" : NULL;
  }
  char *bytes = row_of(texture, at[1], at[2]) + at[0];
  memcpy(access->write ? bytes : value, access->write ? value : bytes, size);
  return NULL;
}
