/* A host with a CUcontext, a CUstream and memory of its own, all straight from the driver. */
#include <dlfcn.h>

#include "host.h"

typedef unsigned long long address;

static void *driver;

/* Calls the driver by a function's exact symbol, with arguments of its exact types. */
#define CU(name, types, ...) CHECK(((int(*) types)dlsym(driver, #name))(__VA_ARGS__) == 0)

static void *current(void) {
  void *context = NULL;
  CU(cuCtxGetCurrent, (void **), &context);
  return context;
}

static void set(address memory, unsigned value, void *stream) {
  CU(cuMemsetD32Async, (address, unsigned, size_t, void *), memory, value, 1, stream);
}

static int32_t get(address memory, void *stream) {
  int32_t value = 0;
  CU(cuMemcpyDtoHAsync_v2, (void *, address, size_t, void *), &value, memory, 4, stream);
  CU(cuStreamSynchronize, (void *), stream);
  return value;
}

/* The host's work is on `native`, and lugra's there and on a stream of its own. */
static void take_turns(lugra_context *context, void *native, address memory) {
  int releases = 0;
  lugra_stream *stream, *other;
  lugra_array *x;
  lugra_launcher *launcher = new_launcher(context, APPEND);
  lugra_adopt_desc desc = {(void *)memory, LUGRA_I32, 1, {1}, .release = count_call, &releases};
  OK(lugra_stream_adopt(context, native, &stream));
  OK(lugra_stream_create(context, 0, &other));
  OK(lugra_array_adopt(stream, &desc, &x));
  CHECK(lugra_array_place(x) == LUGRA_PLACE_DEVICE);

  set(memory, 1, native);
  append(lugra_stream_queue(stream), launcher, x, 2, SLOWLY);
  append(lugra_stream_queue(other), launcher, x, 3, SLOWLY);
  CHECK(get(memory, native) == 123);

  /* lugra needs no context to be current, and leaves none so. */
  void *own = current();
  CU(cuCtxSetCurrent, (void *), NULL);
  append(lugra_stream_queue(stream), launcher, x, 4, AT_ONCE);
  CHECK(int_at(x, 0) == 1234 && !current());
  CU(cuCtxSetCurrent, (void *), own);

  void *objects[] = {x, launcher, other, stream};
  for (int i = 0; i < 4; i++) lugra_release(objects[i]);
  OK(lugra_context_sync(context));
  CHECK(releases == 1);
}

/* lugra fills a CUarray of the host's on a stream of its own, and the host reads it on `native`. */
static void lend_a_texture(lugra_context *context, void *native) {
  struct {
    size_t width, height, depth;
    unsigned format, channels, flags;
  } shape = {2, 0, 0, 0x0a /* 32-bit integers */, 1, 0};
  int releases = 0;
  int32_t texels[2];
  lugra_texture_desc desc = {LUGRA_I32, 1, {3}, .release = count_call, &releases};
  CU(cuArray3DCreate_v2, (void **, void *), &desc.native, &shape);
  lugra_texture *texture;
  REFUSED(lugra_texture_create(lugra_context_stream(context), &desc, &texture), "not as described");
  desc.shape[0] = 2;
  OK(lugra_texture_create(lugra_context_stream(context), &desc, &texture));

  lugra_stream *other;
  OK(lugra_stream_create(context, 0, &other));
  lugra_array *x = new_ints(other, 2, LUGRA_PLACE_DEVICE);
  lugra_launcher *launcher = new_launcher(context, APPEND);
  append(lugra_stream_queue(other), launcher, x, 7, SLOWLY);
  OK(lugra_copy_to_texture(lugra_stream_queue(other), texture, x));
  CU(cuMemcpyAtoHAsync_v2, (void *, void *, size_t, size_t, void *), texels, desc.native, 0,
     sizeof texels, native);
  CU(cuStreamSynchronize, (void *), native);
  CHECK(texels[0] == 7);

  void *objects[] = {x, launcher, texture, other};
  for (int i = 0; i < 4; i++) lugra_release(objects[i]);
  OK(lugra_context_sync(context));
  CHECK(releases == 1);
  CU(cuArrayDestroy, (void *), desc.native);
}

int main(void) {
  void *own, *stream;
  address memory;
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  CHECK(driver);
  CU(cuInit, (unsigned), 0);
  CU(cuCtxCreate_v2, (void **, unsigned, int), &own, 0, 0);
  CU(cuStreamCreate, (void **, unsigned), &stream, 1);
  CU(cuMemAlloc_v2, (address *, size_t), &memory, 4);

  lugra_context *context;
  REFUSED(lugra_context_open(&(lugra_context_desc){"cuda:0", .native_stream = stream}, &context),
          "another CUcontext");
  OK(lugra_context_open(&(lugra_context_desc){.native_context = own, .native_stream = stream},
                        &context));
  CHECK(lugra_context_native(context) == own);
  CHECK(lugra_stream_native(lugra_context_stream(context)) == stream);
  take_turns(context, stream, memory);
  take_turns(context, NULL, memory);
  lend_a_texture(context, stream);
  lugra_release(context);

  CHECK(current() == own);
  set(memory, 5, stream);
  CHECK(get(memory, stream) == 5);
  CU(cuMemFree_v2, (address), memory);
  CU(cuStreamDestroy_v2, (void *), stream);
  CU(cuCtxDestroy_v2, (void *), own);
  puts("ok");
}
