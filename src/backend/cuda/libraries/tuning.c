/* Chooses the algorithm of a library's plan by timing the candidates.
 *
 * Two algorithms round differently, and timings vary, so a choice is used only once the cache on
 * disk holds it. Every later run then takes the same one. Where the cache cannot hold a choice,
 * nothing is timed, and every run takes the library's first candidate.
 *
 * The candidates run on a stream and in a memory pool of their own. So timing neither touches the
 * user's arrays nor waits for the user's streams, and it works while a graph is being recorded. */
#ifdef LUGRA_CUDA
#define XXH_INLINE_ALL
#include <math.h>
#include <xxhash.h>

#include "backend/cuda/libraries/library.h"
#include "compile/cache/cache.h"

/* ---- Timing one candidate ------------------------------------------------------------------- */

enum { ARRAYS = LG_COUNT(((lg_candidates){0}).sizes) };

typedef struct trial {
  lg_device *device;
  CUstream stream;
  CUevent start, end;
  CUmemoryPool pool;
  void *arrays[ARRAYS];
  lg_op op;
} trial;

static lugra_status allocate_zeros(const trial *t, size_t size, void **address) {
  CUdeviceptr pointer;
  if (!size) return LUGRA_OK;
  LG_TRY(CU(MemAllocFromPoolAsync, &pointer, size, t->pool, t->stream));
  *address = (void *)pointer;
  return CU(MemsetD8Async, pointer, 0, size, t->stream);
}

static void release(const trial *t, void **address) {
  if (*address) lg_cu.MemFreeAsync((CUdeviceptr)*address, t->stream);
  *address = NULL;
}

static lugra_status start_trial(trial *t, const lg_library_plan *plan, const lg_candidates *list) {
  CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = t->device->device}};
  t->op = (lg_op){.kind = LG_LIBRARY_CALL, .library_call = {plan, .arrays = t->arrays, ARRAYS}};
  memcpy(t->op.library_call.scalars, list->scalars, sizeof list->scalars);
  LG_TRY(CU(StreamCreateWithPriority, &t->stream, CU_STREAM_NON_BLOCKING, 0));
  LG_TRY(CU(EventCreate, &t->start, CU_EVENT_DEFAULT));
  LG_TRY(CU(EventCreate, &t->end, CU_EVENT_DEFAULT));
  LG_TRY(CU(MemPoolCreate, &t->pool, &properties));
  for (int i = 0; i < ARRAYS; i++) LG_TRY(allocate_zeros(t, list->sizes[i], &t->arrays[i]));
  return LUGRA_OK;
}

static void end_trial(trial *t) {
  if (!t->stream) return;
  for (int i = 0; i < ARRAYS; i++) release(t, &t->arrays[i]);
  lg_cu.StreamSynchronize(t->stream);
  if (t->pool) lg_cu.MemPoolDestroy(t->pool);
  if (t->start) lg_cu.EventDestroy(t->start);
  if (t->end) lg_cu.EventDestroy(t->end);
  lg_cu.StreamDestroy(t->stream);
}

/* Calls are timed as a graph, because the host takes longer to issue a short call than it runs. */
static lugra_status capture(const trial *t, int calls, CUgraphExec *executable) {
  CUgraph graph = NULL;
  LG_TRY(CU(StreamBeginCapture, t->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  lugra_status status = LUGRA_OK;
  while (calls-- && !status) status = lg_cuda_call(t->device, t->stream, &t->op);
  CUresult result = lg_cu.StreamEndCapture(t->stream, &graph);
  if (!status) status = lg_cuda_check(result, "cuStreamEndCapture");
  if (!status) status = CU(GraphInstantiateWithFlags, executable, graph, 0);
  if (graph) lg_cu.GraphDestroy(graph);
  return status;
}

static lugra_status time_launch(const trial *t, CUgraphExec executable, float *milliseconds) {
  LG_TRY(CU(EventRecord, t->start, t->stream));
  LG_TRY(CU(GraphLaunch, executable, t->stream));
  LG_TRY(CU(EventRecord, t->end, t->stream));
  LG_TRY(CU(EventSynchronize, t->end));
  return CU(EventElapsedTime, milliseconds, t->start, t->end);
}

/* Returns the milliseconds that a call takes, or infinity if it fails. That is the least of several
 * rounds, because other work on the GPU can only add to a time. */
static float time_calls(const trial *t, int calls, int rounds) {
  CUgraphExec executable;
  if (capture(t, calls, &executable)) return INFINITY;
  float least = INFINITY, milliseconds;
  while (rounds-- && !time_launch(t, executable, &milliseconds))
    least = LG_MIN(least, milliseconds);
  lg_cu.GraphExecDestroy(executable);
  return least / (float)calls;
}

/* Times the selected candidate roughly, and then with care if it might beat `best`. A round should
 * last much longer than the few microseconds by which the launch of a graph varies. */
static float time_candidate(trial *t, float best) {
  const float ROUND = 0.2f, LAUNCH = 0.01f, HOPELESS = 1.5f;
  enum { MAX_CALLS = 16, ROUGH_ROUNDS = 2, ROUNDS = 4 };
  lg_library_op *op = &t->op.library_call;
  float time = INFINITY;
  if (!allocate_zeros(t, op->plan->workspace, &op->workspace))
    time = time_calls(t, 1, ROUGH_ROUNDS);
  if (time < HOPELESS * best + LAUNCH)
    time = time_calls(t, time * MAX_CALLS < ROUND ? MAX_CALLS : 1 + (int)(ROUND / time), ROUNDS);
  release(t, &op->workspace);
  return time;
}

/* The milliseconds of a kernel that only moves this many bytes, at the memory's peak rate. */
static float time_of_pass(const lg_device *device, size_t bytes) {
  const float START = 0.001f;
  int kilohertz = 0, bits = 0;
  if (!bytes) return 0;
  lg_cu.DeviceGetAttribute(&kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, device->device);
  lg_cu.DeviceGetAttribute(&bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, device->device);
  float rate = 2 * (float)kilohertz * (float)bits / 8;
  return START + (rate > 0 ? (float)bytes / rate : 0);
}

/* ---- Choosing ------------------------------------------------------------------------------- */

static lugra_status select_candidate(const lg_device *device, lg_library_plan *plan, int number) {
  int64_t kind = plan->descriptor.kind;
  return lg_cuda_libraries[kind]->select(device->handles[kind], plan, number);
}

/* Returns a candidate's time with that of any pass for its epilogue, or infinity if it fails. */
static float try_candidate(trial *t, lg_library_plan *plan, int number, float best) {
  if (select_candidate(t->device, plan, number)) return INFINITY;
  return time_candidate(t, best) + time_of_pass(t->device, plan->epilogue_traffic);
}

/* Returns the fastest candidate, or 0 if none could be timed, as when memory is short. A candidate
 * must beat those before it by a margin, so that noise alone seldom decides. */
static int find_fastest(lg_device *device, lg_library_plan *plan, const lg_candidates *list) {
  const float MARGIN = 1.02f;
  trial t = {.device = device};
  int fastest = 0;
  float best = INFINITY;
  bool started = !start_trial(&t, plan, list);
  for (int i = 0; started && i < list->count; i++) {
    float time = try_candidate(&t, plan, i, best);
    if (time * MARGIN < best) best = time, fastest = i;
  }
  /* The clock is low for a while after idling or heavy work, so the first gets a second try. */
  if (fastest && try_candidate(&t, plan, 0, best) <= best * MARGIN) fastest = 0;
  end_trial(&t);
  return fastest;
}

/* The key holds all that decides which algorithm a candidate's number stands for. */
static lg_key key_of(const lg_device *device, const lg_library_plan *plan,
                     const lg_candidates *list) {
  enum { FORMAT = 1 }; /* raise it when descriptors or the numbering of candidates change */
  const size_t numbers[] = {FORMAT, list->version, (size_t)list->count,
                            (size_t)device->info.multiprocessors};
  uint64_t card = XXH3_64bits(device->info.name, strlen(device->info.name));
  uint64_t seed = XXH3_64bits_withSeed(numbers, sizeof numbers, card);
  XXH128_hash_t hash = XXH3_128bits_withSeed(&plan->descriptor, sizeof plan->descriptor, seed);
  return (lg_key){hash.high64, hash.low64};
}

static int choose(lg_device *device, lg_library_plan *plan, const lg_candidates *list) {
  const char *setting = getenv("LUGRA_TUNE");
  if (list->count < 2 || !list->sizes[0] || (setting && !strcmp(setting, "0"))) return 0;
  lg_key key = key_of(device, plan, list);
  int choice = lg_cache_choice(key);
  /* Times that are taken under compute-sanitizer say nothing about other runs. */
  if (choice == LG_NOT_CHOSEN && !lg_cuda_under_sanitizer())
    choice = lg_cache_choose(key, find_fastest(device, plan, list));
  return choice >= 0 && choice < list->count ? choice : 0;
}

lugra_status lg_cuda_tune(lg_device *device, lg_library_plan *plan) {
  lg_candidates list = {0};
  lg_cuda_libraries[plan->descriptor.kind]->candidates(plan, &list);
  int choice = choose(device, plan, &list);
  /* If the choice cannot be selected, the next candidate that can is taken. A lack of memory is an
   * error instead, because it would give this run another algorithm than the others. */
  for (int i = 0; i < list.count; i++) {
    lugra_status status = select_candidate(device, plan, (choice + i) % list.count);
    if (!status || status == LUGRA_OUT_OF_MEMORY) return status;
  }
  return lg_fail(LUGRA_UNAVAILABLE, "no algorithm suits this call");
}
#endif
