/* Hints about managed memory: prefetches, which are commands, and advice, which is not. */
#include "core/queue/command.h"

static lugra_status lower_prefetch(lugra_queue *queue, const lg_call *call, lg_command *command) {
  const lugra_array *array = call->operands.as.items[0].as.array;
  lugra_context *context = array->object.context;
  LG_TRY(lg_usable(queue, array, false));
  bool managed = array->buffer->place == LUGRA_PLACE_MANAGED;
  /* A graph's parameter may be set to other memory later, and the hint is then left out. */
  if (queue && !managed) return lg_invalid("prefetch: the array is not in managed memory");
  context->accesses.count = 0;
  LG_TRY(lg_add_access(context, lg_touch(array, false, "prefetch")));
  lg_prefetch_op op = {lg_address(array), array->span, call->operands.as.items[1].as.integer};
  *command = (lg_command){.op = {managed && array->span ? LG_PREFETCH : LG_NOTHING, .prefetch = op},
                          .accesses = lg_added(context)};
  return LUGRA_OK;
}

static lugra_status issue_prefetch(lugra_stream *stream, const lg_call *call,
                                   const lg_command *command) {
  (void)call;
  return lg_run(stream, command);
}

lugra_status lugra_prefetch(lugra_queue *queue, lugra_array *array, bool to_host) {
  static const lg_command_type type = {"prefetch", lower_prefetch, issue_prefetch};
  LG_CHECK(queue, array);
  LG_TRY(lg_accepts_work(queue));
  lugra_value operands[] = {lugra_operand(array), lugra_integer(to_host)};
  return lg_submit(queue, &(lg_call){.type = &type, .operands = lugra_list(operands, 2)});
}

lugra_status lugra_advise(lugra_array *array, lugra_advice advice, bool host) {
  LG_CHECK(array);
  lugra_context *context = array->object.context;
  if ((unsigned)advice > LUGRA_ACCESSED_BY) return lg_invalid("unknown advice %d", advice);
  if (array->buffer->place != LUGRA_PLACE_MANAGED)
    return lg_invalid("advise: the array is not in managed memory");
  if (array->buffer->graph_local)
    return lg_invalid("advise: a graph's temporaries and parameters have no fixed memory");
  if (!array->span || !context->backend->advise) return LUGRA_OK;
  lg_buffer *owner = lg_owner(array->buffer);
  owner->advised = owner->capacity;
  return LG_DEVICE(context, advise, lg_address(array), array->span, advice, host);
}
