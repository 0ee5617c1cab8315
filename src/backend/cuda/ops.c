/* Runs ops on streams, and converts launches and copies to the forms that graphs need too. */
#ifdef LUGRA_CUDA
#include "backend/cuda/libraries/library.h"

/* Drivers and headers before CUDA 12.5 lack this attribute. It is only a hint. */
__attribute__((cold)) static void add_carveout(unsigned percent, lg_cuda_launch *launch) {
  enum { PREFERRED_SHARED_MEMORY_CARVEOUT = 14 };
  if (lg_cuda_driver_version() < 12050) return;
  CUlaunchAttribute *added = &launch->attributes[launch->count++];
  *added = (CUlaunchAttribute){.id = (CUlaunchAttributeID)PREFERRED_SHARED_MEMORY_CARVEOUT};
  memcpy(&added->value, &percent, sizeof percent);
}

/* The arguments are laid out already, so the driver copies them in one piece. */
static inline void prepare_arguments(const lg_launch_op *op, lg_cuda_launch *launch) {
  launch->size = op->size;
  launch->list[0] = CU_LAUNCH_PARAM_BUFFER_POINTER;
  launch->list[1] = (void *)op->arguments;
  launch->list[2] = CU_LAUNCH_PARAM_BUFFER_SIZE;
  launch->list[3] = &launch->size;
  launch->list[4] = CU_LAUNCH_PARAM_END;
  launch->extra = op->size ? launch->list : NULL;
}

void lg_cuda_prepare_launch(const lg_launch_op *op, lg_cuda_launch *launch) {
  prepare_arguments(op, launch);
  launch->count = 0;
  const unsigned *cluster = op->geometry.cluster;
  if (cluster[0])
    launch->attributes[launch->count++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                            .value.clusterDim = {cluster[0], cluster[1], cluster[2]}};
  if (op->geometry.cooperative)
    launch->attributes[launch->count++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
  if (op->geometry.carveout) add_carveout(op->geometry.carveout - 1u, launch);
}

CUDA_MEMCPY3D lg_cuda_copy_params(const lg_copy_op *op) {
  if (op->texture) return lg_cuda_texture_copy_params(op);
  return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .srcDevice = (CUdeviceptr)op->from,
                         .srcPitch = op->rows > 1 ? op->from_pitch : 0,
                         .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .dstDevice = (CUdeviceptr)op->to,
                         .dstPitch = op->rows > 1 ? op->to_pitch : 0,
                         .WidthInBytes = op->width,
                         .Height = op->rows,
                         .Depth = 1};
}

__attribute__((noinline)) static lugra_status launch_with_attributes(CUstream stream,
                                                                     const lg_launch_op *op) {
  const unsigned *grid = op->geometry.grid, *block = op->geometry.block;
  lg_cuda_launch ready;
  lg_cuda_prepare_launch(op, &ready);
  CUlaunchConfig config = {
      grid[0], grid[1],          grid[2],    block[0], block[1], block[2], op->geometry.shared,
      stream,  ready.attributes, ready.count};
  return CU(LaunchKernelEx, &config, op->function, NULL, ready.extra);
}

LG_HOT static inline lugra_status launch(CUstream stream, const lg_launch_op *op) {
  const unsigned *grid = op->geometry.grid, *block = op->geometry.block;
  if (op->geometry.cluster[0] || op->geometry.cooperative || op->geometry.carveout)
    return launch_with_attributes(stream, op);
  lg_cuda_launch ready;
  prepare_arguments(op, &ready);
  return CU(LaunchKernel, op->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
            op->geometry.shared, stream, NULL, ready.extra);
}

/* Lets this GPU access the source GPU's pool directly, if the hardware can. Otherwise the driver
 * copies through the host, so a failure here only costs time. */
static void enable_peer_access(const lg_device *source, const lg_device *device) {
  int can_access = 0;
  CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device->device},
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  if (!source->pool || lg_cu.MemPoolGetAccess(&flags, source->pool, &access.location) || flags ||
      lg_cu.DeviceCanAccessPeer(&can_access, device->device, source->device) || !can_access)
    return;
  lg_cu.CtxEnablePeerAccess(source->context, 0);
  lg_cu.MemPoolSetAccess(source->pool, &access, 1);
}

static lugra_status copy(const lg_device *device, CUstream stream, const lg_copy_op *op) {
  if (op->source && op->source->context != device->context) {
    enable_peer_access(op->source, device);
    return CU(MemcpyPeerAsync, (CUdeviceptr)op->to, device->context, (CUdeviceptr)op->from,
              op->source->context, op->width, stream);
  }
  if (op->rows == 1 && !op->texture)
    return CU(MemcpyAsync, (CUdeviceptr)op->to, (CUdeviceptr)op->from, op->width, stream);
  CUDA_MEMCPY3D pitched = lg_cuda_copy_params(op);
  return CU(Memcpy3DAsync, &pitched, stream);
}

static lugra_status fill(CUstream stream, const lg_fill_op *op) {
  CUdeviceptr to = (CUdeviceptr)op->to;
  if (op->size == 4) return CU(MemsetD32Async, to, op->pattern, op->count, stream);
  if (op->size == 2) return CU(MemsetD16Async, to, (unsigned short)op->pattern, op->count, stream);
  return CU(MemsetD8Async, to, (unsigned char)op->pattern, op->count, stream);
}

static lugra_status prefetch(const lg_device *device, CUstream stream, const lg_prefetch_op *op) {
  CUmemLocation location = {
      .type = op->to_host ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
      .id = device->device};
  /* A prefetch is only a hint, so it is skipped on a device that would refuse it. */
  int supported = 0;
  LG_TRY(CU(DeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            device->device));
  return supported ? CU(MemPrefetchAsync, (CUdeviceptr)op->address, op->size, location, 0, stream)
                   : LUGRA_OK;
}

static lugra_status wait_value(CUstream stream, const lg_wait_value_op *op) {
  CUdeviceptr address = (CUdeviceptr)op->address;
  unsigned how = op->comparison == LUGRA_EQUAL ? CU_STREAM_WAIT_VALUE_EQ : CU_STREAM_WAIT_VALUE_GEQ;
  CUresult result = op->size == 4 ? lg_cu.StreamWaitValue32(stream, address, op->value, how)
                                  : lg_cu.StreamWaitValue64(stream, address, op->value, how);
  if (result != CUDA_ERROR_INVALID_VALUE || !op->helper)
    return lg_cuda_check(result, "cuStreamWaitValue");
  /* The driver cannot wait on managed memory or a pool's, so there one thread polls. The op starts
   * with that kernel's arguments. */
  lg_geometry one = {.grid = {1, 1, 1}, .block = {1, 1, 1}};
  size_t size = offsetof(lg_wait_value_op, comparison) + sizeof op->comparison;
  return launch(stream, &(lg_launch_op){op->helper, one, op, size});
}

LG_HOT lugra_status lg_cuda_run(lg_device *device, void *stream, const lg_op *op) {
  /* A recent driver takes a launch's context from its stream, which saves making the context
   * current. If such a launch fails nothing has run, so it is tried again below. The legacy default
   * stream has no context of its own. */
  if (op->kind == LG_LAUNCH && device->info.driver >= 13000 && stream != CU_STREAM_LEGACY &&
      !launch(stream, &op->launch))
    return LUGRA_OK;
  LG_ENTER(device);
  if (op->kind == LG_LAUNCH) return launch(stream, &op->launch);
  if (op->kind == LG_LIBRARY_CALL || op->kind == LG_COLLECTIVE)
    return lg_cuda_call(device, stream, op);
  if (op->kind == LG_COPY) return copy(device, stream, &op->copy);
  if (op->kind == LG_FILL) return fill(stream, &op->fill);
  if (op->kind == LG_WAIT_VALUE) return wait_value(stream, &op->wait_value);
  return prefetch(device, stream, &op->prefetch);
}
#endif
