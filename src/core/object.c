/* Reference counting. */
#include "core/core.h"

void *lg_object_new(lg_kind kind, lugra_context *context, size_t size, void (*drop)(void *object)) {
  lg_object *object = calloc(1, size);
  if (!object) {
    (void)lg_no_memory();
    return NULL;
  }
  *object = (lg_object){kind, 0, drop, context};
  return lugra_retain(object);
}

void *lugra_retain(void *object) {
  lg_object *head = object;
  if (head && !head->references++ && head->context) head->context->object.references++;
  return object;
}

void lugra_release(void *object) {
  lg_object *head = object;
  if (!head || --head->references) return;
  lugra_context *context = head->context;
  /* A forked child has none of the device's threads or driver state, so it leaves all as it is. */
  if (lg_inherited(context ? context : object)) return;
  head->drop(head);
  lugra_release(context);
}

lugra_context *lugra_context_of(const void *object) {
  const lg_object *head = object;
  return head && head->context ? head->context : (lugra_context *)object;
}

lugra_status lg_hand_out(lugra_status status, void *object, void *out) {
  if (status)
    lugra_release(object);
  else
    memcpy(out, &object, sizeof object);
  return status;
}
