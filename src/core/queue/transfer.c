/* Transfers between arrays and the caller's own memory.
 *
 * They pass through a ring buffer in pinned memory. So the caller may reuse an upload's source as
 * soon as the call returns, though the copy has not run yet. The ring is an ordinary buffer, and
 * its uses say when a part of it is free again. */
#include "core/queue/command.h"

enum { RING = 4 << 20, CHUNK = RING / 4 };

static bool host_accessible(const lugra_array *array) {
  return array->buffer->place == LUGRA_PLACE_PINNED ||
         lg_has(array->object.context, LUGRA_HOST_MEMORY);
}

/* Takes the next `size` bytes of the ring. The ring does not count as memory in use. */
static lugra_status stage(lugra_context *context, size_t size, lg_access *part) {
  if (!context->staging) {
    void *address;
    lg_buffer *ring = lg_buffer_create(context, LG_MEMORY, LUGRA_PLACE_PINNED, RING);
    if (!ring) return LUGRA_OUT_OF_MEMORY;
    LG_TRY(lg_hand_out(LG_DEVICE(context, allocate, context->streams.at[0]->native,
                                 LUGRA_PLACE_PINNED, RING, &address),
                       ring, &context->staging));
    ring->address = address;
    ring->capacity = RING;
    lg_buffer_give_to_context(ring);
  }
  size_t begin = context->staged + size <= RING ? context->staged : 0;
  context->staged = lg_round_up(begin + size, 64);
  *part = (lg_access){context->staging, begin, begin + size, "", .write = true};
  return LUGRA_OK;
}

static char *address_of(lg_access access) { return access.buffer->address + access.begin; }

/* The chunk of a contiguous array that starts at byte `done`. */
static lg_access chunk_of(const lugra_array *array, size_t done) {
  lg_access chunk = lg_touch(array, false, "");
  chunk.begin += done;
  chunk.end = LG_MIN(chunk.end, chunk.begin + CHUNK);
  return chunk;
}

static lugra_status copy_bytes(lugra_stream *stream, lg_access to, lg_access from) {
  to.write = true;
  from.write = false;
  lg_copy_op copy = {address_of(to), address_of(from), to.end - to.begin, .rows = 1};
  return lg_run(stream, &(lg_command){.op = {LG_COPY, .copy = copy},
                                      .accesses = {(lg_access[]){to, from}, 2, false}});
}

static lugra_status check_transfer(lugra_queue *queue, const lugra_array *array, size_t size,
                                   bool write) {
  size_t needed = (size_t)array->layout.count * lugra_dtype_size(array->layout.dtype);
  if (size != needed) return lg_invalid("expected %zu bytes, got %zu", needed, size);
  return lg_usable(queue, array, write);
}

/* ---- Uploads -------------------------------------------------------------------------------- */

static lugra_status upload(lugra_stream *stream, lugra_array *array, const char *bytes) {
  lg_access whole = lg_touch(array, true, "");
  if (host_accessible(array) && !lg_last_conflict(whole).stream && !lg_has_external_use(whole)) {
    memcpy(lg_address(array), bytes, array->span);
    return LUGRA_OK;
  }
  for (size_t done = 0; done < array->span; done += CHUNK) {
    lg_access chunk = chunk_of(array, done), part;
    LG_TRY(stage(array->object.context, chunk.end - chunk.begin, &part));
    /* lg_await() would also wait for kernels that follow pointers, which never lead to the ring. */
    for (int u = 0; u < part.buffer->uses.count; u++) {
      const lg_use *use = &part.buffer->uses.at[u];
      if (use->begin < part.end && part.begin < use->end) LG_TRY(lg_wait_until(NULL, use->point));
    }
    memcpy(address_of(part), bytes + done, part.end - part.begin);
    LG_TRY(copy_bytes(stream, chunk, part));
  }
  return LUGRA_OK;
}

lugra_status lugra_write(lugra_queue *queue, lugra_array *array, const void *bytes, size_t size) {
  LG_CHECK(queue, array);
  if (size) LG_CHECK(bytes);
  lugra_context *context = queue->object.context;
  LG_TRY(check_transfer(queue, array, size, true));
  if (!size) return LUGRA_OK;
  lugra_stream *stream = (lugra_stream *)queue;
  if (queue->records || context->host_node) LG_TRY(lg_side_stream(context, &stream));
  if (!queue->records && array->layout.contiguous) return upload(stream, array, bytes);

  /* A graph keeps this copy of the bytes, to repeat the write on every launch. */
  LG_LOCAL lugra_array *dense = NULL;
  LG_TRY(lg_array_like(&stream->queue, array, &dense));
  LG_TRY(upload(stream, dense, bytes));
  return lg_move(queue, array, dense);
}

/* ---- Downloads ------------------------------------------------------------------------------ */

/* Chooses the stream for a download. If the array's last writer is the last command of its stream,
 * using that stream saves an event. */
static lugra_status stream_for(const lugra_array *array, lugra_stream **stream) {
  lugra_context *context = array->object.context;
  lg_timepoint writer = lg_last_conflict(lg_touch(array, false, ""));
  *stream = writer.stream ? writer.stream : context->streams.at[0];
  uint64_t needed = writer.stream ? writer.number : (*stream)->done;
  /* An adopted stream may have been destroyed, and a shared one may hold much unrelated work. */
  bool usable = (*stream)->shared ? writer.stream || lg_has_external_use(lg_touch(array, false, ""))
                                  : !(*stream)->adopted;
  return usable && needed == (*stream)->issued ? LUGRA_OK : lg_side_stream(context, stream);
}

static lugra_status download(lugra_stream *stream, const lugra_array *array, char *bytes) {
  if (host_accessible(array)) {
    LG_TRY(lg_await(lg_touch(array, false, "")));
    memcpy(bytes, lg_address(array), array->span);
    return LUGRA_OK;
  }
  /* The device copies one chunk into the ring while the host copies the one before out of it. */
  lg_access arriving = {0};
  for (size_t done = 0; done < array->span || arriving.buffer; done += CHUNK) {
    lg_access part = {0};
    if (done < array->span) {
      lg_access chunk = chunk_of(array, done);
      LG_TRY(stage(array->object.context, chunk.end - chunk.begin, &part));
      LG_TRY(copy_bytes(stream, part, chunk));
    }
    if (arriving.buffer) {
      LG_TRY(lg_await(arriving));
      memcpy(bytes + done - CHUNK, address_of(arriving), arriving.end - arriving.begin);
    }
    arriving = part;
  }
  return LUGRA_OK;
}

lugra_status lg_fetch(lugra_array *array, void *bytes) {
  lugra_stream *stream;
  if (!array->span) return LUGRA_OK;
  LG_TRY(stream_for(array, &stream));
  if (array->layout.contiguous) return download(stream, array, bytes);
  LG_LOCAL lugra_array *dense = NULL;
  LG_TRY(lg_array_like(&stream->queue, array, &dense));
  LG_TRY(lg_move(&stream->queue, dense, array));
  return download(stream, dense, bytes);
}

lugra_status lugra_read(lugra_array *array, void *bytes, size_t size) {
  LG_CHECK(array);
  if (size) LG_CHECK(bytes);
  lugra_context *context = array->object.context;
  LG_TRY(check_transfer(&lugra_context_stream(context)->queue, array, size, false));
  LG_TRY(lg_fetch(array, bytes));
  return lg_after_wait(context);
}
