/* The events that users record and wait for. core/order has its own, the sync events. */
#include "core/queue/command.h"

struct lugra_event {
  lg_object object;
  void *native;
  lg_timepoint point, work; /* its own and that of the work before it; zeros until it is recorded */
};

static void event_drop(void *object) {
  lugra_event *event = object;
  lugra_context *context = event->object.context;
  if (event->native && context->spare_event_count < LG_SPARE_EVENTS)
    context->spare_events[context->spare_event_count++] = event->native;
  else if (event->native)
    context->backend->event_destroy(context->device, event->native);
  free(event);
}

/* Events are reused, because a driver takes longer to create and destroy one than to record it. */
static lugra_status take_native(lugra_context *context, void **native) {
  if (!context->spare_event_count) return LG_DEVICE(context, event_create, true, native);
  *native = context->spare_events[--context->spare_event_count];
  return LUGRA_OK;
}

void lg_free_spare_events(lugra_context *context) {
  while (context->spare_event_count)
    context->backend->event_destroy(context->device,
                                    context->spare_events[--context->spare_event_count]);
}

static lugra_status create(lugra_queue *queue, lugra_event **event) {
  LG_TRY(lg_accepts_work(queue));
  lugra_context *context = queue->object.context;
  lugra_event *made = lg_object_new(LG_AN_EVENT, context, sizeof *made, event_drop);
  return made ? lg_hand_out(take_native(context, &made->native), made, event) : LUGRA_OUT_OF_MEMORY;
}

static lugra_status record(lugra_stream *stream, lugra_event *event) {
  LG_TRY(LG_DEVICE(event->object.context, event_record, event->native, stream->native));
  lg_count_external_work(stream);
  if (stream->issued != stream->last_event) stream->last_work = stream->issued;
  event->work = (lg_timepoint){stream, stream->last_work};
  event->point = lg_stream_advance(stream);
  stream->last_event = stream->issued;
  return LUGRA_OK;
}

lugra_status lugra_stream_record(lugra_stream *stream, lugra_event **event) {
  LG_CHECK(stream, event);
  lugra_event *made;
  LG_TRY(create(&stream->queue, &made));
  return lg_hand_out(record(stream, made), made, event);
}

/* ---- As commands, whose subject is the event ------------------------------------------------- */

static lugra_status lower(lugra_queue *queue, const lg_call *call, lg_command *command) {
  if (queue && lugra_context_of(call->subject) != queue->object.context)
    return lg_invalid("the event belongs to another context");
  *command = (lg_command){.op.kind = LG_NOTHING};
  return LUGRA_OK;
}

static lugra_status issue_record(lugra_stream *stream, const lg_call *call,
                                 const lg_command *command) {
  (void)command;
  return record(stream, call->subject);
}

static lugra_status issue_wait(lugra_stream *stream, const lg_call *call,
                               const lg_command *command) {
  (void)command;
  const lugra_event *event = call->subject;
  if (event->point.stream) LG_TRY(lg_wait_for_event(stream, event->native, event->point));
  lg_stream_advance(stream);
  return LUGRA_OK;
}

static const lg_command_type record_type = {"record an event", lower, issue_record};
static const lg_command_type wait_type = {"wait for an event", lower, issue_wait};

static lugra_status submit(lugra_queue *queue, const lg_command_type *type, lugra_event *event) {
  LG_TRY(lg_accepts_work(queue));
  return lg_submit(queue, &(lg_call){.type = type, .subject = event});
}

lugra_status lugra_stream_wait(lugra_stream *stream, lugra_event *event) {
  LG_CHECK(stream, event);
  return submit(&stream->queue, &wait_type, event);
}

lugra_status lugra_graph_wait(lugra_graph *graph, lugra_event *event) {
  LG_CHECK(graph, event);
  return submit((lugra_queue *)graph, &wait_type, event);
}

lugra_status lugra_graph_record(lugra_graph *graph, lugra_event **event) {
  LG_CHECK(graph, event);
  lugra_event *made;
  LG_TRY(create((lugra_queue *)graph, &made));
  return lg_hand_out(submit((lugra_queue *)graph, &record_type, made), made, event);
}

/* ---- Waiting on the host --------------------------------------------------------------------- */

lugra_status lugra_event_sync(lugra_event *event) {
  LG_CHECK(event);
  if (!lg_passed(event->point)) LG_TRY(lg_wait_for_event(NULL, event->native, event->point));
  return lg_after_wait(event->object.context);
}

lugra_status lugra_event_done(lugra_event *event, bool *done) {
  LG_CHECK(event, done);
  lugra_context *context = event->object.context;
  /* The device reaches an event a moment after the work before it. If the caller has seen that work
   * end, the event must count as done. */
  *done = lg_passed(event->work);
  if (!*done) {
    LG_TRY(LG_DEVICE(context, event_done, event->native, done));
    if (*done) lg_set_passed(event->point);
  }
  return lg_after_wait(context);
}

lugra_status lugra_event_elapsed(lugra_event *event, lugra_event *later, double *seconds) {
  LG_CHECK(event, later, seconds);
  lugra_context *context = event->object.context;
  if (later->object.context != context) return lg_invalid("the events belong to two contexts");
  if (!event->point.stream || !later->point.stream)
    return lg_invalid("the event has no time yet, as no launch of its graph has recorded it");
  LG_TRY(lugra_event_sync(event));
  LG_TRY(lugra_event_sync(later));
  return LG_DEVICE(context, event_elapsed, event->native, later->native, seconds);
}
