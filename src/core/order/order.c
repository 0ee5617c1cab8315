/* Ordering commands across streams. Each buffer lists the commands that may still be using it, by
 * byte range, and a new command waits only for those that it conflicts with. */
#include "core/order/order.h"

/* A longer list has its oldest uses merged, which keeps the cost of a command bounded. */
enum { MAX_USES = 48, MERGED_USES = 32 };

static inline bool conflicts(const lg_use *use, const lg_access *access) {
  return (use->write || access->write) && use->begin < access->end && access->begin < use->end;
}

/* While a stream waits for a value, a kernel whose code is unknown is ordered by its signature.
 * Otherwise on cpu, where all code is unknown, the value's writer would wait for that stream. */
static inline bool touches_everything(const lugra_context *context, lg_access_set accesses) {
  return accesses.everything && !(accesses.everything == LG_NOT_ANALYSED && context->value_waits);
}

lugra_status lg_order(lugra_context *context, lugra_stream *stream, lg_access_set accesses) {
  if (context->shared_streams) LG_TRY(lg_await_external_work(context, stream, accesses));
  if (context->barrier.stream) LG_TRY(lg_wait_until(stream, context->barrier));
  for (int i = 0; touches_everything(context, accesses) && i < context->streams.count; i++)
    LG_TRY(lg_wait_until(stream,
                         (lg_timepoint){context->streams.at[i], context->streams.at[i]->issued}));
  for (int i = 0; i < accesses.count; i++) {
    lg_access access = lg_resolve(accesses.at[i]);
    /* Go from the newest use back, because one wait then covers that stream's older uses too. */
    for (int u = access.buffer->uses.count; u--;) {
      const lg_use *use = &access.buffer->uses.at[u];
      if (use->point.stream != stream && conflicts(use, &access))
        LG_TRY(lg_wait_until(stream, use->point));
    }
  }
  return LUGRA_OK;
}

lugra_status lg_await(lg_access access) {
  return lg_order(access.buffer->object.context, NULL, (lg_access_set){&access, 1, false});
}

lg_timepoint lg_last_conflict(lg_access access) {
  access = lg_resolve(access);
  for (int u = access.buffer->uses.count; u--;) {
    const lg_use *use = &access.buffer->uses.at[u];
    if (!lg_passed(use->point) && conflicts(use, &access)) return use->point;
  }
  lg_timepoint barrier = access.buffer->object.context->barrier;
  return lg_passed(barrier) ? (lg_timepoint){0} : barrier;
}

static void merge_oldest(lg_buffer *buffer) {
  lg_use *uses = buffer->uses.at;
  int kept = 0;
  for (int u = 0; u < MERGED_USES; u++) {
    lg_use *like = uses;
    while (like < uses + kept &&
           (like->point.stream != uses[u].point.stream || like->write != uses[u].write))
      like++;
    if (like == uses + kept) uses[kept++] = uses[u];
    like->begin = LG_MIN(like->begin, uses[u].begin);
    like->end = LG_MAX(like->end, uses[u].end);
    like->point.number = LG_MAX(like->point.number, uses[u].point.number);
  }
  memmove(uses + kept, uses + MERGED_USES, (buffer->uses.count - MERGED_USES) * sizeof *uses);
  buffer->uses.count -= MERGED_USES - kept;
}

/* Whether a wait for the new command makes a wait for `use` unnecessary. */
static inline bool supersedes(lg_timepoint point, const lg_access *access, const lg_use *use) {
  return access->begin <= use->begin && use->end <= access->end &&
         (access->write || (!use->write && use->point.stream == point.stream));
}

__attribute__((noinline)) static void add_use(lg_timepoint point, lg_access access) {
  lg_buffer *buffer = access.buffer;
  int kept = 0;
  for (int u = 0; u < buffer->uses.count; u++) {
    const lg_use *use = &buffer->uses.at[u];
    if (!supersedes(point, &access, use) && !lg_passed(use->point)) buffer->uses.at[kept++] = *use;
  }
  buffer->uses.count = kept;
  if (kept >= MAX_USES) merge_oldest(buffer);
  /* With no memory to record the use, wait for the command, which then needs no record. */
  if (LG_PUSH(buffer->uses, (lg_use){point, access.begin, access.end, access.write}))
    lg_stream_drain(point.stream);
}

void lg_note_running_work(lg_buffer *buffer) {
  const lugra_context *context = buffer->object.context;
  for (int i = 0; i < context->streams.count; i++) {
    lg_timepoint point = {context->streams.at[i], context->streams.at[i]->issued};
    if (!lg_passed(point)) add_use(point, lg_touch_all(buffer, false));
  }
}

/* The fast path, which updates the buffer's last use in place. It applies when the command touches
 * the same bytes in the same way on the same stream, or reads bytes that it also writes. */
static inline bool renew_use(lg_timepoint point, const lg_access *given) {
  lg_access access = lg_resolve(*given);
  int count = access.buffer->uses.count;
  if (!count) return false;
  lg_use *last = &access.buffer->uses.at[count - 1];
  if (last->point.stream != point.stream || last->begin != access.begin || last->end != access.end)
    return false;
  if (last->write != access.write) return last->write && last->point.number == point.number;
  last->point.number = point.number;
  return true;
}

__attribute__((noinline)) static void note_rest(lg_timepoint point, const lg_access *access,
                                                const lg_access *end) {
  add_use(point, lg_resolve(*access));
  while (++access < end)
    if (!renew_use(point, access)) add_use(point, lg_resolve(*access));
}

static inline void note_each(lg_timepoint point, lg_access_set accesses) {
  for (int left = accesses.count; left; left--, accesses.at++) {
    if (renew_use(point, accesses.at)) continue;
    note_rest(point, accesses.at, accesses.at + left);
    return;
  }
}

__attribute__((noinline)) static void note_shared(lg_timepoint point, lg_access_set accesses) {
  lg_make_external_work_wait(point, accesses);
  note_each(point, accesses);
}

/* This function makes only tail calls, so the compiler saves no registers for it. */
LG_HOT void lg_note_command(lugra_stream *stream, lg_access_set accesses) {
  lugra_context *context = stream->queue.object.context;
  lg_timepoint point = lg_stream_advance(stream);
  if (touches_everything(context, accesses)) context->barrier = point;
  if (context->shared_streams && context->streams.count > 1)
    note_shared(point, accesses);
  else
    note_each(point, accesses);
}
