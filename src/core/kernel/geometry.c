/* Launch sizes, checked against the kernel's and the device's limits. */
#include <inttypes.h>

#include "core/kernel/kernel.h"

static const char *const names[] = {"threads", "grid", "block", "cluster", "shared"};

enum { DEFAULT_BLOCK = 256, WARP = 32 };

static lugra_status read_count(const lugra_queue *queue, const lugra_value *value, int64_t *count) {
  LG_TRY(lg_resolve_param(queue, &value));
  if (lugra_encode(LUGRA_I64, value, count) || *count < 0)
    return lg_invalid("expected a count, got %s", lg_value_text(value).at);
  return LUGRA_OK;
}

/* Reads a count or {x, y, z}. A setting that is not given reads as {1, 1, 1}. */
static lugra_status read_size(const lugra_queue *queue, const lugra_value *settings, int which,
                              int64_t size[3]) {
  const lugra_value *value = &settings[which];
  bool list = value->kind == LUGRA_LIST && which != LG_SHARED;
  int count = list ? value->count : value->kind != LUGRA_NIL;
  size[0] = size[1] = size[2] = 1;
  if (list && (count < 1 || count > 3 || value->as.items[count - 1].name))
    return lg_invalid("%s: expected a count or a list of one to three", names[which]);
  for (int i = 0; i < count; i++)
    if (read_count(queue, list ? &value->as.items[i] : value, &size[i]))
      return lg_invalid("%s: %s", names[which], lugra_error());
  return LUGRA_OK;
}

/* The product is a double, so that it cannot overflow. */
static double volume(const int64_t size[3]) {
  return (double)size[0] * (double)size[1] * (double)size[2];
}

static bool within(const int64_t size[3], const int limits[3]) {
  return size[0] <= limits[0] && size[1] <= limits[1] && size[2] <= limits[2];
}

static void choose_block(const lugra_kernel *kernel, const int64_t threads[3], int64_t block[3]) {
  const int *limits = kernel->object.context->info.max_block;
  bool fits = volume(threads) <= kernel->function.max_threads && within(threads, limits);
  int64_t left = LG_MIN(DEFAULT_BLOCK, kernel->function.max_threads);
  for (int axis = 0; axis < 3; axis++) {
    /* Make a 2D block one warp wide: rows stay coalesced, and the other axes get the rest. */
    int64_t most = axis == 0 && threads[1] > 1 ? LG_MIN(WARP, left) : LG_MIN(left, limits[axis]);
    block[axis] = LG_MAX(fits ? threads[axis] : LG_MIN(threads[axis], most), 1);
    left = LG_MAX(left / block[axis], 1);
  }
}

/* Rounding `threads` up to whole blocks would take a kernel with no bounds test past its arrays. So
 * its blocks shrink until they divide `threads`, unless the user or the code fixes their size. */
static lugra_status avoid_rounding(const lugra_kernel *kernel, const lugra_value *settings,
                                   const int64_t threads[3], int64_t block[3]) {
  lg_untested untested = kernel->signature.untested;
  bool fixed = untested.assumes_block_size || settings[LG_BLOCK].kind || settings[LG_CLUSTER].kind;
  for (int axis = 0; axis < 3 && volume(threads) > 0; axis++) {
    if (!(untested.axes >> axis & 1) || threads[axis] % block[axis] == 0) continue;
    if (fixed)
      return lg_invalid("threads: %" PRId64 " does not fill whole blocks of %" PRId64
                        ", and the kernel has no bounds test to stop the extra threads: add one "
                        "or, if the arrays have room for them, give grid and block",
                        threads[axis], block[axis]);
    while (threads[axis] % block[axis]) block[axis]--;
  }
  return LUGRA_OK;
}

static lugra_status check_block(const lugra_kernel *kernel, const int64_t block[3],
                                int64_t shared) {
  const lugra_device_info *device = &kernel->object.context->info;
  if (volume(block) < 1 || volume(block) > kernel->function.max_threads)
    return lg_invalid("block: expected 1 to %d threads, got %.0f", kernel->function.max_threads,
                      volume(block));
  if (!within(block, device->max_block))
    return lg_invalid("block: expected at most {%d, %d, %d}, got %s", device->max_block[0],
                      device->max_block[1], device->max_block[2], lg_extents_text(block, 3).at);
  if (shared < 0) return lg_invalid("shared: expected a count, got %" PRId64, shared);
  if (shared > device->max_shared - kernel->function.shared)
    return lg_invalid("shared: %" PRId64 " dynamic and %d static bytes make %" PRIu64
                      ", and the limit of %s is %d",
                      shared, kernel->function.shared,
                      (uint64_t)shared + (uint64_t)kernel->function.shared, device->id,
                      device->max_shared);
  return LUGRA_OK;
}

lugra_status lugra_kernel_max_cluster(lugra_kernel *kernel, int threads, int shared, int *blocks) {
  LG_CHECK(kernel, blocks);
  lugra_context *context = kernel->object.context;
  LG_TRY(check_block(kernel, (int64_t[]){threads, 1, 1}, shared));
  *blocks = 1;
  if (!lg_has(context, LUGRA_CLUSTERS)) return LUGRA_OK;
  return LG_DEVICE(context, max_cluster, kernel->function.handle, threads, shared, blocks);
}

lugra_status lugra_kernel_occupancy(lugra_kernel *kernel, int threads, int shared, int *blocks) {
  LG_CHECK(kernel, blocks);
  lugra_context *context = kernel->object.context;
  LG_TRY(check_block(kernel, (int64_t[]){threads, 1, 1}, shared));
  return LG_DEVICE(context, occupancy, kernel->function.handle, threads, shared, blocks);
}

static lugra_status check_cluster(const lugra_kernel *kernel, const int64_t cluster[3],
                                  const int64_t grid[3], const int64_t block[3], int64_t shared) {
  const lugra_context *context = kernel->object.context;
  if (!lg_has(context, LUGRA_CLUSTERS))
    return lg_fail(LUGRA_UNAVAILABLE, "clusters need a GPU of sm_90 or later, not %s",
                   context->info.id);
  int most;
  LG_TRY(lugra_kernel_max_cluster((lugra_kernel *)kernel, (int)volume(block), (int)shared, &most));
  if (volume(cluster) < 1 || volume(cluster) > most)
    return lg_invalid("cluster: expected 1 to %d blocks, got %.0f", most, volume(cluster));
  if (grid[0] % cluster[0] || grid[1] % cluster[1] || grid[2] % cluster[2])
    return lg_invalid("cluster: %s does not divide the grid %s", lg_extents_text(cluster, 3).at,
                      lg_extents_text(grid, 3).at);
  return LUGRA_OK;
}

static lugra_status check_cooperative(const lugra_kernel *kernel, const int64_t grid[3],
                                      const int64_t block[3], int64_t shared) {
  const lugra_context *context = kernel->object.context;
  if (!lg_has(context, LUGRA_COOPERATIVE))
    return lg_fail(LUGRA_UNAVAILABLE, "cooperative launches need a GPU, not %s", context->info.id);
  int each;
  LG_TRY(lugra_kernel_occupancy((lugra_kernel *)kernel, (int)volume(block), (int)shared, &each));
  if (volume(grid) > each * context->info.multiprocessors)
    return lg_invalid("cooperative: %.0f blocks cannot run at once; %d can", volume(grid),
                      each * context->info.multiprocessors);
  return LUGRA_OK;
}

lugra_status lg_geometry_of(const lugra_queue *queue, const lugra_kernel *kernel,
                            const lugra_value *settings, lg_geometry *geometry) {
  const lugra_context *context = kernel->object.context;
  int64_t sizes[LG_COUNT(names)][3];
  for (int which = 0; which < LG_COUNT(names); which++)
    LG_TRY(read_size(queue, settings, which, sizes[which]));
  int64_t *threads = sizes[LG_THREADS], *grid = sizes[LG_GRID], *block = sizes[LG_BLOCK];
  int64_t shared = settings[LG_SHARED].kind ? sizes[LG_SHARED][0] : 0;
  bool by_threads = settings[LG_THREADS].kind, clustered = settings[LG_CLUSTER].kind;
  if (by_threads && settings[LG_GRID].kind) return lg_invalid("give threads or grid, not both");
  if (!by_threads && !settings[LG_GRID].kind && !settings[LG_BLOCK].kind)
    return lg_invalid("give threads, or grid and block");

  if (by_threads && !settings[LG_BLOCK].kind) choose_block(kernel, threads, block);
  LG_TRY(check_block(kernel, block, shared));
  if (by_threads) LG_TRY(avoid_rounding(kernel, settings, threads, block));
  for (int axis = 0; by_threads && axis < 3; axis++)
    grid[axis] = threads[axis] / block[axis] + (threads[axis] % block[axis] != 0);
  const int *limits = context->info.max_grid;
  if (!within(grid, limits))
    return lg_invalid("grid: expected at most {%d, %d, %d} blocks, got %s", limits[0], limits[1],
                      limits[2], lg_extents_text(grid, 3).at);
  if (clustered) LG_TRY(check_cluster(kernel, sizes[LG_CLUSTER], grid, block, shared));
  if (geometry->cooperative) LG_TRY(check_cooperative(kernel, grid, block, shared));

  for (int axis = 0; axis < 3; axis++) {
    geometry->grid[axis] = (unsigned)grid[axis];
    geometry->block[axis] = (unsigned)block[axis];
    geometry->cluster[axis] = clustered ? (unsigned)sizes[LG_CLUSTER][axis] : 0;
  }
  geometry->shared = (unsigned)shared;
  return LUGRA_OK;
}

static lg_text size_text(const unsigned size[3]) {
  lg_text text = lg_extents_text((int64_t[]){size[0], size[1], size[2]}, size[2] == 1 ? 2 : 3);
  if (size[1] == 1 && size[2] == 1) snprintf(text.at, sizeof text.at, "%u", size[0]);
  return text;
}

lg_text lg_geometry_text(const lg_geometry *geometry) {
  lg_text text;
  char shared[16] = "";
  if (geometry->shared) snprintf(shared, sizeof shared, ", %u", geometry->shared);
  snprintf(text.at, sizeof text.at, "<<<%.64s, %.64s%s>>>", size_text(geometry->grid).at,
           size_text(geometry->block).at, shared);
  return text;
}
