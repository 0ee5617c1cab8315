/* A libcudnn.so.9 for the simulated driver. It computes nothing, but prints the engine and the
 * output's address of each run, and adds to the driver's clock.
 *
 * Engines 0 to 3 serve a convolution alone: 2 is not deterministic, and 3 uses the tensor cores.
 * Engine 4 also applies an epilogue. The digits of $TIMES are their milliseconds. The first run
 * starts the command $MEANWHILE, and waits for it. With $COLD, engine 0 takes 5 ms more until
 * another has run. The numbers are those of cudnn.h. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEURISTIC_MODE = 200, RESULTS = 202, ENGINE = 300, WORKSPACE = 402, OPERATIONS = 801 };
enum { HEURISTIC_GRAPH = 201, CONFIG = 401, POINTERS = 1001, NUMERICAL_NOTES = 1303 };

typedef struct descriptor {
  int engine, operations, fallback;
  void *output;
} descriptor;

int cudnnCreate(void **handle) { return *handle = handle, 0; }
int cudnnDestroy(void) { return 0; }
int cudnnSetStream(void) { return 0; }
int cudnnBackendFinalize(void) { return 0; }
size_t cudnnGetVersion(void) { return getenv("NEWER") ? 91100 : 91000; }
const char *cudnnGetErrorString(void) { return "simulated"; }
int cudnnBackendDestroyDescriptor(descriptor *d) { return free(d), 0; }
int cudnnBackendCreateDescriptor(int kind, descriptor **made) {
  return *made = calloc(1, sizeof **made), 0;
}

int cudnnBackendSetAttribute(descriptor *d, int name, int type, int64_t count, void *values) {
  if (name == OPERATIONS) d->operations = (int)count;
  if (name == HEURISTIC_GRAPH || name == CONFIG) *d = **(descriptor **)values;
  if (name == HEURISTIC_MODE) d->fallback = *(int *)values;
  if (name == POINTERS) d->output = *(void **)values;
  return 0;
}

int cudnnBackendGetAttribute(const descriptor *d, int name, int type, int64_t most, int64_t *count,
                             void *values) {
  enum { TENSOR_CORE = 0, NONDETERMINISTIC = 4 };
  descriptor **parts = values;
  *count = name == RESULTS && !d->fallback ? (d->operations > 1 ? 1 : 4) : 0;
  for (int i = 0; i < *count; i++) parts[i]->engine = d->operations > 1 ? 4 : i;
  if (name == ENGINE) **parts = *d;
  if (name == WORKSPACE) *(int64_t *)values = 0;
  if (name == NUMERICAL_NOTES && (d->engine == 2 || d->engine == 3))
    *count = 1, *(int *)values = d->engine == 2 ? NONDETERMINISTIC : TENSOR_CORE;
  return 0;
}

int cudnnBackendExecute(void *handle, const descriptor *plan, const descriptor *pack) {
  static int runs, warm;
  if (!runs++ && getenv("MEANWHILE") && system(getenv("MEANWHILE"))) return 1;
  float *clock = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "simulated_milliseconds");
  warm |= plan->engine || !getenv("COLD");
  *clock += (float)(getenv("TIMES")[plan->engine] - '0' + (warm ? 0 : 5));
  return printf("engine %d at %llx\n", plan->engine, (long long)pack->output) < 0;
}
