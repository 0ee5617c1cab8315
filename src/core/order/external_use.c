/* Ordering lugra's commands against the host program's own work, on memory that both use.
 *
 * lugra cannot see what the host program issues to a shared stream. So whenever that work may
 * matter, lugra counts one more command on the stream, which stands for all of it so far. */
#include "core/order/order.h"

lugra_status lg_add_external_use(lugra_stream *stream, lg_buffer *buffer, bool exported) {
  if (!buffer->size) return LUGRA_OK;
  lugra_context *context = buffer->object.context;
  lg_buffer *owner = lg_owner(buffer);
  lg_access bytes = lg_resolve((lg_access){buffer, 0, buffer->size, "", .write = true});
  if (stream->shared) LG_TRY(lg_order(context, stream, (lg_access_set){&bytes, 1, false}));

  lg_external_use *use = owner->external_uses;
  while (use &&
         (use->stream != stream || use->bytes.begin != bytes.begin || use->bytes.end != bytes.end))
    use = use->next;
  if (!use) {
    if (!(use = malloc(sizeof *use))) return lg_no_memory();
    *use =
        (lg_external_use){{0}, owner->external_uses, stream, owner, bytes, buffer->address, false};
    LIST_INSERT_HEAD(&stream->external_uses, use, of_stream);
    owner->external_uses = use;
    context->epoch++;
  }
  use->exported |= exported;
  return LUGRA_OK;
}

void lg_drop_external_uses(lg_buffer *owner) {
  for (lg_external_use *use; (use = owner->external_uses); free(use)) {
    lugra_stream *stream = lugra_retain(use->stream);
    owner->external_uses = use->next;
    LIST_REMOVE(use, of_stream);
    /* The external work so far becomes an ordinary use, so the memory's next owner waits for it. */
    if (use->exported && stream->shared)
      lg_note_command(stream, (lg_access_set){&use->bytes, 1, false});
    lugra_release(stream);
  }
}

static bool may_use(const lugra_stream *stream, lg_access_set accesses) {
  if (!stream->shared) return false;
  for (const lg_external_use *use = LIST_FIRST(&stream->external_uses); use;
       use = LIST_NEXT(use, of_stream)) {
    if (accesses.everything) return true;
    for (int i = 0; i < accesses.count; i++)
      if (lg_overlaps(use->bytes, lg_resolve(accesses.at[i]))) return true;
  }
  return false;
}

bool lg_has_external_use(lg_access access) {
  const lugra_context *context = access.buffer->object.context;
  for (int i = 0; context->shared_streams && i < context->streams.count; i++)
    if (may_use(context->streams.at[i], (lg_access_set){&access, 1, false})) return true;
  return false;
}

lugra_status lg_await_external_work(lugra_context *context, lugra_stream *stream,
                                    lg_access_set accesses) {
  for (int i = 0; i < context->streams.count; i++) {
    lugra_stream *other = context->streams.at[i];
    if (other != stream && may_use(other, accesses))
      LG_TRY(lg_wait_until(stream, lg_stream_advance(other)));
  }
  return LUGRA_OK;
}

void lg_make_external_work_wait(lg_timepoint command, lg_access_set accesses) {
  const lugra_context *context = command.stream->queue.object.context;
  for (int i = 0; i < context->streams.count; i++) {
    lugra_stream *other = context->streams.at[i];
    /* If that stream cannot be made to wait, wait here until the command has ended. */
    if (other != command.stream && may_use(other, accesses) && lg_wait_until(other, command))
      lg_stream_drain(command.stream);
  }
}
