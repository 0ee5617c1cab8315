/* Streams, the points in them that others wait for, and events. */
#include "core/command.h"

/* ---- Points --------------------------------------------------------------------------------- */

static void pass(lg_point point) {
  point.stream->queue.object.context->epoch++;
  point.stream->done = LG_MAX(point.stream->done, point.number);
}

lugra_status lg_stream_mark(lugra_stream *stream) {
  lugra_context *context = stream->queue.object.context;
  lg_mark *mark = &stream->marks[stream->marked % LG_MARKS];
  if (!mark->event) LG_TRY(context->backend->event_create(context->device, false, &mark->event));
  LG_TRY(context->backend->event_record(context->device, mark->event, stream->native));
  mark->number = stream->issued;
  stream->marked++;
  context->epoch++;
  return LUGRA_OK;
}

/* The earliest mark at or after `point`, or NULL. */
static lg_mark *mark_after(lg_point point) {
  lg_mark *found = NULL;
  for (uint64_t back = 1; back <= LG_MIN(point.stream->marked, LG_MARKS); back++) {
    lg_mark *mark = &point.stream->marks[(point.stream->marked - back) % LG_MARKS];
    if (mark->number < point.number) break;
    found = mark;
  }
  return found;
}

static lugra_status need_mark(lg_point point, lg_mark **mark) {
  if (!mark_after(point)) LG_TRY(lg_stream_mark(point.stream));
  *mark = mark_after(point);
  return LUGRA_OK;
}

static lugra_status wait_for_event(lugra_stream *stream, void *event, lg_point point) {
  lugra_context *context = point.stream->queue.object.context;
  if (!stream) {
    LG_TRY(context->backend->event_sync(context->device, event));
    pass(point);
    return LUGRA_OK;
  }
  while (stream->seen.count <= point.stream->index) LG_TRY(LG_PUSH(stream->seen, 0));
  LG_TRY(context->backend->stream_wait(context->device, stream->native, event));
  uint64_t *seen = &stream->seen.at[point.stream->index];
  *seen = LG_MAX(*seen, point.number);
  return LUGRA_OK;
}

lugra_status lg_wait(lugra_stream *stream, lg_point point) {
  if (lg_passed(point) || point.stream == stream) return LUGRA_OK;
  int index = point.stream->index;
  if (stream && index < stream->seen.count && stream->seen.at[index] >= point.number)
    return LUGRA_OK;
  if (!stream && !mark_after(point)) return lg_stream_drain(point.stream);
  lg_mark *mark;
  LG_TRY(need_mark(point, &mark));
  return wait_for_event(stream, mark->event, (lg_point){point.stream, mark->number});
}

bool lg_poll(lg_point point) {
  if (lg_passed(point)) return true;
  lugra_context *context = point.stream->queue.object.context;
  lg_mark *mark;
  bool done;
  if (need_mark(point, &mark) || context->backend->event_done(context->device, mark->event, &done))
    return false;
  if (done) pass((lg_point){point.stream, mark->number});
  return done;
}

lugra_status lg_stream_drain(lugra_stream *stream) {
  lugra_context *context = stream->queue.object.context;
  if (stream->done == stream->issued) return LUGRA_OK;
  LG_TRY(context->backend->stream_sync(context->device, stream->native));
  pass((lg_point){stream, stream->issued});
  return LUGRA_OK;
}

/* ---- Streams -------------------------------------------------------------------------------- */

/* Buffers name a stream in their uses, so it stays with its context, to be handed out again. */
static void stream_drop(void *object) { (void)object; }

void lg_stream_free(lugra_stream *stream) {
  lugra_context *context = stream->queue.object.context;
  for (int i = 0; i < LG_MARKS && stream->marks[i].event; i++)
    context->backend->event_destroy(context->device, stream->marks[i].event);
  context->backend->stream_destroy(context->device, stream->native);
  free(stream->seen.at);
  free(stream);
}

static lugra_stream *spare_stream(lugra_context *context, int priority) {
  for (int i = 1; i < context->streams.count; i++) {
    lugra_stream *stream = context->streams.at[i];
    if (!stream->queue.object.references && stream != context->side &&
        stream->priority == priority && lg_poll((lg_point){stream, stream->issued}))
      return stream;
  }
  return NULL;
}

lugra_status lugra_stream_create(lugra_context *context, int priority, lugra_stream **stream) {
  lugra_stream *made = spare_stream(context, priority);
  if (!made) {
    LG_TRY(LG_RESERVE(context->streams, 1));
    made = calloc(1, sizeof *made);
    if (!made) return lg_no_memory();
    lugra_status status = context->backend->stream_create(context->device, priority, &made->native);
    if (status) {
      free(made);
      return status;
    }
    made->queue.object = (lg_object){0, stream_drop, context};
    made->index = context->streams.count;
    made->priority = priority;
    context->streams.at[context->streams.count++] = made;
  }
  *stream = lugra_retain(made);
  return LUGRA_OK;
}

lugra_status lg_side_stream(lugra_context *context, lugra_stream **stream) {
  if (!context->side) {
    LG_TRY(lugra_stream_create(context, 0, &context->side));
    lugra_release(context->side);
  }
  *stream = context->side;
  return LUGRA_OK;
}

LG_HOT lugra_queue *lugra_stream_queue(lugra_stream *stream) { return &stream->queue; }

lugra_status lugra_stream_sync(lugra_stream *stream) {
  LG_TRY(lg_stream_drain(stream));
  return lg_waited(stream->queue.object.context);
}

/* ---- Events --------------------------------------------------------------------------------- */

struct lugra_event {
  lg_object object;
  void *native;
  lg_point point, work; /* its own, and that of the work before it */
};

static void event_drop(void *object) {
  lugra_event *event = object;
  lugra_context *context = event->object.context;
  if (event->native) context->backend->event_destroy(context->device, event->native);
  free(event);
}

lugra_status lugra_stream_record(lugra_stream *stream, lugra_event **event) {
  lugra_context *context = stream->queue.object.context;
  LG_TRY(lg_accepts_work(&stream->queue));
  lugra_event *made = lg_object_create(context, sizeof *made, event_drop);
  if (!made) return LUGRA_OUT_OF_MEMORY;
  lugra_status status = context->backend->event_create(context->device, true, &made->native);
  if (!status)
    status = context->backend->event_record(context->device, made->native, stream->native);
  if (stream->issued != stream->event) stream->worked = stream->issued;
  made->work = (lg_point){stream, stream->worked};
  made->point = lg_stream_advance(stream);
  stream->event = stream->issued;
  return lg_hand_out(status, made, event);
}

lugra_status lugra_stream_wait(lugra_stream *stream, lugra_event *event) {
  LG_TRY(lg_accepts_work(&stream->queue));
  if (event->object.context != stream->queue.object.context)
    return lg_invalid("the event belongs to another context");
  LG_TRY(wait_for_event(stream, event->native, event->point));
  lg_stream_advance(stream);
  return LUGRA_OK;
}

lugra_status lugra_event_sync(lugra_event *event) {
  if (!lg_passed(event->point)) LG_TRY(wait_for_event(NULL, event->native, event->point));
  return lg_waited(event->object.context);
}

lugra_status lugra_event_done(lugra_event *event, bool *done) {
  lugra_context *context = event->object.context;
  /* The device reaches an event a moment after its work, which the caller may have seen end. */
  *done = lg_passed(event->work);
  if (!*done) {
    LG_TRY(context->backend->event_done(context->device, event->native, done));
    if (*done) pass(event->point);
  }
  return lg_waited(context);
}

lugra_status lugra_event_elapsed(lugra_event *event, lugra_event *later, double *seconds) {
  lugra_context *context = event->object.context;
  if (later->object.context != context) return lg_invalid("the events belong to two contexts");
  LG_TRY(lugra_event_sync(event));
  LG_TRY(lugra_event_sync(later));
  return context->backend->event_elapsed(context->device, event->native, later->native, seconds);
}
