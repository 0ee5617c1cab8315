/* Adopts the host program's contexts, streams and memory, and shares memory between processes. */
#ifdef LUGRA_CUDA
#include "backend/cuda/driver.h"

/* The driver shares whole pages of this size. Shared allocations are rounded up to it, or else the
 * other process could see unrelated allocations in the same page. */
enum { IPC_PAGE = 2 << 20 };

_Static_assert(sizeof(CUipcMemHandle) == sizeof(lg_ipc_key), "a key is the driver's handle");

lugra_status lg_cuda_context_ordinal(void *context, int *ordinal) {
  CUcontext found = NULL;
  lg_cu.CtxGetCurrent(&found);
  LG_TRY(CU(CtxSetCurrent, context));
  lugra_status status = CU(CtxGetDevice, ordinal);
  lg_cu.CtxSetCurrent(found);
  return status;
}

void *lg_cuda_native_context(const lg_device *device) { return device->context; }

lugra_status lg_cuda_stream_adopt(lg_device *device, void **stream) {
  if (!*stream) *stream = CU_STREAM_LEGACY;
  if (*stream == CU_STREAM_LEGACY) return LUGRA_OK;
  if (*stream == CU_STREAM_PER_THREAD)
    return lg_invalid(
        "cannot adopt the per-thread default stream, as a context may change threads");
  LG_ENTER(device);
  CUcontext context = NULL;
  LG_TRY(CU(StreamGetCtx, *stream, &context));
  if (context == device->context) return LUGRA_OK;
  return lg_invalid("the stream belongs to another CUcontext: open lugra's context in that one");
}

static lugra_status find_place(const lg_device *device, CUdeviceptr address, lugra_place *place) {
  unsigned type = 0, managed = 0;
  int ordinal = 0;
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void *answers[] = {&type, &managed, &ordinal};
  /* For an address that it does not know, the driver succeeds and leaves the type 0. */
  LG_TRY(CU(PointerGetAttributes, LG_COUNT(asked), asked, answers, address));
  if (!type)
    return lg_invalid(
        "cannot adopt: %p is not in device, pinned or managed memory; set `pin` to pin it",
        (void *)address);
  *place = managed                      ? LUGRA_PLACE_MANAGED
           : type == CU_MEMORYTYPE_HOST ? LUGRA_PLACE_PINNED
                                        : LUGRA_PLACE_DEVICE;
  if (*place != LUGRA_PLACE_DEVICE || ordinal == device->device) return LUGRA_OK;
  return lg_invalid("cannot adopt: the memory is on cuda:%d, not %s", ordinal, device->info.id);
}

lugra_status lg_cuda_memory_adopt(lg_device *device, void *address, size_t size,
                                  lugra_place *place) {
  LG_ENTER(device);
  LG_TRY(find_place(device, (CUdeviceptr)address + size - 1, place));
  return find_place(device, (CUdeviceptr)address, place);
}

lugra_status lg_cuda_pin(lg_device *device, void *address, size_t size) {
  LG_ENTER(device);
  int same_address = 0;
  LG_TRY(CU(DeviceGetAttribute, &same_address,
            CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device->device));
  if (!same_address)
    return lg_fail(LUGRA_UNAVAILABLE, "%s cannot use the host's addresses", device->info.id);
  return CU(MemHostRegister, address, size,
            CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
}

void lg_cuda_unpin(lg_device *device, void *address) {
  LG_ENTER(device);
  lg_cu.MemHostUnregister(address);
}

static lugra_status create_shared(size_t size, CUdeviceptr *pointer, CUipcMemHandle *handle) {
  LG_TRY(CU(MemAlloc, pointer, (size + IPC_PAGE - 1) / IPC_PAGE * IPC_PAGE));
  lugra_status status = CU(IpcGetMemHandle, handle, *pointer);
  if (status) lg_cu.MemFree(*pointer);
  return status;
}

static lugra_status open_shared(CUipcMemHandle handle, CUdeviceptr *pointer) {
  lugra_status status = CU(IpcOpenMemHandle, pointer, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  return status == LUGRA_DEVICE_ERROR ? lg_invalid("%s: %s", LG_IPC_GONE, lugra_error()) : status;
}

lugra_status lg_cuda_ipc_open(lg_device *device, lg_ipc_memory *memory) {
  LG_ENTER(device);
  CUdeviceptr pointer;
  CUipcMemHandle handle;
  memcpy(&handle, &memory->key, sizeof handle);
  LG_TRY(memory->own ? create_shared(memory->size, &pointer, &handle)
                     : open_shared(handle, &pointer));
  memcpy(&memory->key, &handle, sizeof handle);
  memory->address = (void *)pointer;
  return LUGRA_OK;
}

void lg_cuda_ipc_close(lg_device *device, const lg_ipc_memory *memory) {
  LG_ENTER(device);
  (memory->own ? lg_cu.MemFree : lg_cu.IpcCloseMemHandle)((CUdeviceptr)memory->address);
}
#endif
