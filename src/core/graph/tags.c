/* Surveys a recording for a pass: its tagged commands, and how they depend on the others. */
#include "core/graph/tags.h"

#include "core/graph/graph.h"

/* The accesses to one buffer form a list, newest first. The buffer's `slot` is its head. */
typedef struct past_access {
  lg_access access;
  int command, previous;
} past_access;

typedef struct seen_command {
  int position;    /* its own number, or the position of its replacement */
  int last_paired; /* the latest command that it is known to conflict with */
  bool replaced, surveyed;
} seen_command;

typedef struct surveyor {
  lg_survey *survey;
  LG_LIST(past_access) past;
  seen_command *commands;
  uint64_t stamp; /* of the buffers that have a list */
  int window;
  int barrier; /* the last command that ends a region, or -1 */
} surveyor;

void lg_tag_last(lugra_graph *graph, int tag) {
  lg_recorded_call *last = &graph->calls.at[graph->calls.count - 1];
  last->tag = tag;
  last->expression = true;
}

/* Returns the access to a buffer before the one at `index`, or the newest for -1. It returns -1
 * once they are too far behind `command`. */
static int older(const surveyor *s, const lg_buffer *buffer, int index, int command) {
  index = index >= 0 ? s->past.at[index].previous : buffer->stamp == s->stamp ? buffer->slot : -1;
  return index >= 0 && s->past.at[index].command >= command - s->window ? index : -1;
}

static int last_writer(const surveyor *s, lugra_array *array, int command) {
  lg_access read = lg_identify(lg_touch(array, false, ""));
  for (int i = -1; (i = older(s, read.buffer, i, command)) >= 0;)
    if (lg_conflict(s->past.at[i].access, read)) return s->past.at[i].command;
  return -1;
}

/* The search ends at a write that covers the access, since all older ones conflict with that. */
static lugra_status add_conflicts(surveyor *s, lg_access access, int command) {
  const seen_command *later = &s->commands[command];
  for (int i = -1; (i = older(s, access.buffer, i, command)) >= 0;) {
    lg_access other = s->past.at[i].access;
    seen_command *earlier = &s->commands[s->past.at[i].command];
    if (earlier == later || !lg_conflict(other, access)) continue;
    if ((earlier->surveyed || later->surveyed) && earlier->last_paired != command)
      LG_TRY(LG_PUSH(s->survey->conflicts, (lg_conflict_pair){earlier->position, later->position}));
    earlier->last_paired = command;
    if (other.write && other.begin <= access.begin && other.end >= access.end) break;
  }
  return LUGRA_OK;
}

/* A copy to or from the host belongs on a copy engine, and a module's global may be constant. */
static bool is_device_copy(const lg_call *call) {
  bool plain = call->type == &lg_copy_type;
  for (int i = 0; plain && i < call->operands.count; i++) {
    const lg_buffer *buffer = call->operands.as.items[i].as.array->buffer;
    plain = buffer->place == LUGRA_PLACE_DEVICE &&
            !(buffer->backing && buffer->backing->role == LG_RESOURCE);
  }
  return plain;
}

static lugra_status add_command(surveyor *s, const lg_recorded_call *recorded, int number) {
  const lugra_value *operands = &recorded->call.operands;
  lg_surveyed_command command = {
      number,
      recorded->tag,
      {recorded->scope.owner, recorded->scope.body, recorded->user_node, s->barrier},
      operands->count};
  for (int i = 0; i < operands->count; i++) {
    lugra_value value = operands->as.items[i];
    lugra_array *array = value.kind == LUGRA_ARRAY ? value.as.array : NULL;
    lg_surveyed_operand operand = {value, NULL, 0, -1};
    if (array)
      operand =
          (lg_surveyed_operand){value, array->buffer, array->offset, last_writer(s, array, number)};
    LG_TRY(LG_PUSH(s->survey->operands, operand));
  }
  return LG_PUSH(s->survey->commands, command);
}

static lugra_status visit(surveyor *s, const lg_recorded_call *recorded, int number) {
  lg_command command;
  seen_command *seen = &s->commands[number];
  LG_TRY(lg_lower(&recorded->call, &command));
  if (command.accesses.everything || lg_on_caller(&recorded->call)) s->barrier = number;
  seen->surveyed = (recorded->tag || is_device_copy(&recorded->call)) && !seen->replaced &&
                   !command.accesses.everything;
  if (seen->surveyed) LG_TRY(add_command(s, recorded, number));
  for (int a = 0; a < command.accesses.count; a++) {
    lg_access access = lg_identify(command.accesses.at[a]);
    LG_TRY(add_conflicts(s, access, number));
    LG_TRY(LG_PUSH(s->past, (past_access){access, number, older(s, access.buffer, -1, number)}));
    access.buffer->stamp = s->stamp;
    access.buffer->slot = s->past.count - 1;
  }
  return LUGRA_OK;
}

lugra_status lg_take_survey(lugra_graph *graph, int window, lg_survey *survey) {
  surveyor s = {survey, .stamp = ++lg_graph_context(graph)->serial, .window = window,
                .barrier = -1};
  if (!(s.commands = calloc((size_t)graph->calls.count + 1, sizeof *s.commands)))
    return lg_no_memory();
  for (int i = 0; i < graph->calls.count; i++) s.commands[i] = (seen_command){i, -1, false, false};
  for (int r = 0; r < graph->replacements.count; r++) {
    const lg_replacement *replacement = &graph->replacements.at[r];
    for (int i = 0; !replacement->implicit && i < replacement->replaced.count; i++)
      s.commands[replacement->replaced.at[i]] =
          (seen_command){replacement->position, -1, true, false};
  }
  lugra_status status = LG_RESERVE(s.past, 1);
  for (int i = 0; !status && i < graph->calls.count; i++) {
    status = visit(&s, &graph->calls.at[i], i);
    graph->calls.at[i].tag = 0;
  }
  free(s.past.at);
  free(s.commands);
  return status;
}

void lg_survey_free(lg_survey *survey) {
  free(survey->commands.at);
  free(survey->operands.at);
  free(survey->conflicts.at);
  *survey = (lg_survey){0};
}

lugra_status lg_restride(const lugra_array *array, size_t offset, const lugra_layout *layout,
                         lugra_array **view) {
  LG_LOCAL lugra_array *made = NULL;
  LG_TRY(lg_array_over(array->buffer, offset, layout, &made));
  if (offset < array->offset || offset + made->span > array->offset + array->span)
    return lg_invalid("the view is not within the array");
  *view = lugra_retain(made);
  return LUGRA_OK;
}

void lg_always_order(lugra_array *array) { array->buffer->always_ordered = true; }
