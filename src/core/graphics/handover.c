/* Passing graphics objects between the host program's drawing and lugra's commands. */
#include "core/graphics/graphics.h"

/* The objects of one call. All three lists are in one block of memory, which starts with `all`. */
typedef struct batch {
  lg_attachment **all;
  void **resources; /* room for list_resources() */
  lg_access *writes;
  int count;
} batch;

static void batch_free(batch *objects) { free((void *)objects->all); }

static lugra_status add_object(batch *objects, const lugra_context *context, const void *object,
                               lg_possession expected) {
  lg_attachment *attachment;
  LG_TRY(lg_attachment_of(object, &attachment));
  lg_buffer *buffer = attachment->buffer;
  if (attachment->context != context) return lg_invalid("it belongs to another context");
  if (buffer->possession != expected)
    return lg_invalid(buffer->possession == LG_DETACHED   ? "it has been detached"
                      : buffer->possession == LG_ACQUIRED ? "it has been acquired already"
                                                          : "it has not been acquired");
  if (buffer->stamp == context->serial) return LUGRA_OK; /* another view of it came earlier */
  buffer->stamp = context->serial;
  if (attachment->gl) LG_TRY(lg_gl_check(attachment));
  objects->writes[objects->count] = lg_touch_all(buffer, true);
  objects->all[objects->count++] = attachment;
  return LUGRA_OK;
}

static lugra_status check_semaphore(const lugra_context *context, const lugra_handover *handover,
                                    bool signals) {
  const lugra_semaphore *semaphore = handover->semaphore;
  if (semaphore) LG_CHECK(semaphore);
  if (handover->value && !(semaphore && semaphore->timeline))
    return lg_invalid("only a timeline semaphore takes a value");
  if (!semaphore) return LUGRA_OK;
  if (semaphore->object.context != context)
    return lg_invalid("the semaphore belongs to another context");
  /* Either side's wait could take that side's own signal, and would then not wait for the other. */
  if (!semaphore->timeline && (signals ? semaphore->waited : semaphore->signalled))
    return lg_invalid("a binary semaphore works in one direction: use a second one, or a timeline");
  if (semaphore->timeline && signals && handover->value <= semaphore->reached)
    return lg_invalid("a timeline semaphore's value must rise above %llu, but is %llu",
                      (unsigned long long)semaphore->reached, (unsigned long long)handover->value);
  return LUGRA_OK;
}

/* Checks a hand-over, lists its objects, and makes the stream wait for the commands on them. */
static lugra_status begin(lugra_stream *stream, const lugra_handover *handover,
                          lg_possession expected, batch *objects) {
  lugra_context *context = stream->queue.object.context;
  LG_TRY(lg_accepts_work(&stream->queue));
  LG_TRY(check_semaphore(context, handover, expected == LG_ACQUIRED));
  size_t most = (size_t)handover->count + 1;
  objects->all = (lg_attachment **)malloc(most * (2 * sizeof(void *) + sizeof(lg_access)));
  if (!objects->all) return lg_no_memory();
  objects->resources = (void **)(objects->all + most);
  objects->writes = (lg_access *)(objects->resources + most);
  context->serial++;
  for (int i = 0; i < handover->count; i++)
    if (add_object(objects, context, handover->objects[i], expected))
      return lg_invalid("object %d of the hand-over: %s", i, lugra_error());
  context->handovers++;
  return lg_order(context, stream, (lg_access_set){objects->writes, objects->count, false});
}

/* Lists the back end's resources for the objects that are shared with OpenGL, and counts them. */
static int list_resources(const batch *objects) {
  int count = 0;
  for (int i = 0; i < objects->count; i++)
    if (objects->all[i]->gl && objects->all[i]->shared)
      objects->resources[count++] = objects->all[i]->shared;
  return count;
}

/* ---- Acquiring ------------------------------------------------------------------------------ */

/* Points the buffer at the storage that OpenGL has just mapped, which is nearly always the same. */
static lugra_status follow(const lg_attachment *attachment) {
  lugra_context *context = attachment->context;
  lg_buffer *buffer = attachment->buffer;
  const lg_texture *image = buffer->role == LG_TEXELS ? buffer->data : NULL;
  void *storage;
  LG_TRY(LG_DEVICE(context, graphics->gl_storage, attachment->shared, image, &storage));
  char *address = (char *)storage + attachment->offset;
  if (image ? storage == image->desc.native : address == buffer->address) return LUGRA_OK;
  buffer->moved = context->handovers;
  if (image) return lg_texture_move(buffer, storage);
  if ((uintptr_t)address % buffer->alignment)
    return lg_invalid("OpenGL has moved a buffer to a less aligned address: attach it again");
  buffer->address = address;
  return LUGRA_OK;
}

static lugra_status take(lugra_stream *stream, const lugra_handover *handover,
                         const batch *objects) {
  for (int i = 0; i < objects->count; i++) {
    const lg_attachment *each = objects->all[i];
    each->buffer->possession = LG_ACQUIRED;
    if (each->gl) LG_TRY(each->shared ? follow(each) : lg_gl_copy(stream, each, false));
  }
  lugra_semaphore *semaphore = handover->semaphore;
  if (!semaphore) return LUGRA_OK;
  LG_TRY(LG_DEVICE(semaphore->object.context, graphics->semaphore_wait, stream->native,
                   semaphore->native, handover->value));
  semaphore->waited = true;
  semaphore->reached = LG_MAX(semaphore->reached, handover->value);
  return LUGRA_OK;
}

static lugra_status map_and_take(lugra_stream *stream, const lugra_handover *handover,
                                 const batch *objects) {
  lugra_context *context = stream->queue.object.context;
  for (int i = 0; i < objects->count; i++)
    if (objects->all[i]->gl) LG_TRY(lg_gl_renew(objects->all[i]));
  int mapped = list_resources(objects);
  if (mapped)
    LG_TRY(LG_DEVICE(context, graphics->gl_map, stream->native, objects->resources, mapped));
  lugra_status status = take(stream, handover, objects);
  if (status && mapped)
    (void)LG_DEVICE(context, graphics->gl_unmap, stream->native, objects->resources, mapped);
  return status;
}

/* After a failure the host program has the object again. A shared texture that has lost its storage
 * on the way is detached. */
static void undo_acquire(lg_attachment *attachment) {
  lg_buffer *buffer = attachment->buffer;
  const lg_texture *image = buffer->role == LG_TEXELS ? buffer->data : NULL;
  buffer->possession = LG_HANDED_BACK;
  if (image && !image->desc.native && !*attachment->why_copied.at) lg_detach(attachment);
}

lugra_status lugra_graphics_acquire(lugra_stream *stream, const lugra_handover *handover) {
  LG_CHECK(stream, handover);
  LG_CHECK_LIST(handover->objects, handover->count);
  __attribute__((cleanup(batch_free))) batch objects = {0};
  LG_TRY(begin(stream, handover, LG_HANDED_BACK, &objects));
  lugra_status status = map_and_take(stream, handover, &objects);
  for (int i = 0; status && i < objects.count; i++) undo_acquire(objects.all[i]);
  lg_note_command(stream, (lg_access_set){objects.writes, objects.count, false});
  return status;
}

/* ---- Handing back --------------------------------------------------------------------------- */

lugra_status lugra_graphics_hand_back(lugra_stream *stream, const lugra_handover *handover) {
  LG_CHECK(stream, handover);
  LG_CHECK_LIST(handover->objects, handover->count);
  lugra_context *context = stream->queue.object.context;
  lugra_semaphore *semaphore = handover->semaphore;
  __attribute__((cleanup(batch_free))) batch objects = {0};
  LG_TRY(begin(stream, handover, LG_ACQUIRED, &objects));
  for (int i = 0; i < objects.count; i++) {
    const lg_attachment *each = objects.all[i];
    if (!each->shared) LG_TRY(lg_gl_copy(stream, each, true));
    if (!each->gl && !semaphore) LG_TRY(lg_await(objects.writes[i]));
  }
  int mapped = list_resources(&objects);
  if (mapped)
    LG_TRY(LG_DEVICE(context, graphics->gl_unmap, stream->native, objects.resources, mapped));
  for (int i = 0; i < objects.count; i++) objects.all[i]->buffer->possession = LG_HANDED_BACK;
  lugra_status status = LUGRA_OK;
  if (semaphore) {
    status = LG_DEVICE(context, graphics->semaphore_signal, stream->native, semaphore->native,
                       handover->value);
    semaphore->signalled |= !status;
    if (!status) semaphore->reached = handover->value;
  }
  lg_note_command(stream, (lg_access_set){objects.writes, objects.count, false});
  return status;
}
