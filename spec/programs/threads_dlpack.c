/* Consumers call DLPack's deleters on their own threads, while the context works and as it goes. */
#include <dlpack/dlpack.h>
#include <pthread.h>
#include <sched.h>

#include "host.h"

enum { ROUNDS = 20, THREADS = 3, TENSORS = 16 };

static void *consume(void *data) {
  DLManagedTensor **tensors = data;
  for (int i = 0; i < TENSORS; i++) {
    tensors[i]->deleter(tensors[i]);
    sched_yield();
  }
  return NULL;
}

static void race(lugra_array *memory, int busy) {
  int releases = 0;
  lugra_context *context;
  DLManagedTensor *tensors[THREADS][TENSORS];
  pthread_t threads[THREADS];
  OK(lugra_context_open(NULL, &context));
  lugra_stream *stream = lugra_context_stream(context);
  lugra_adopt_desc desc = {NULL, LUGRA_I32, 1, {1}, .release = count_call, &releases};
  OK(lugra_array_address(memory, &desc.address));
  for (int i = 0; i < THREADS * TENSORS; i++) {
    lugra_array *x = i % 2 ? new_ints(stream, 1, LUGRA_PLACE_DEVICE) : NULL;
    if (!x) OK(lugra_array_adopt(stream, &desc, &x));
    OK(lugra_array_to_dlpack(stream, x, &tensors[i / TENSORS][i % TENSORS]));
    lugra_release(x);
  }
  for (int t = 0; t < THREADS; t++) CHECK(!pthread_create(&threads[t], NULL, consume, tensors[t]));
  for (int i = 0; i < busy; i++) lugra_release(new_ints(stream, 1, LUGRA_PLACE_DEVICE));
  lugra_release(context);
  for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
  CHECK(releases == THREADS * TENSORS / 2);
}

int main(void) {
  lugra_context *host;
  OK(lugra_context_open(NULL, &host));
  lugra_array *memory = new_ints(lugra_context_stream(host), 1, LUGRA_PLACE_DEVICE);
  OK(lugra_context_sync(host));
  for (int round = 0; round < ROUNDS; round++) race(memory, round * round);
  lugra_release(memory);
  lugra_release(host);
  puts("ok");
}
