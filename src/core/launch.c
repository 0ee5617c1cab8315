/* Launchers and launches. */
#include "core/kernel.h"

static void launcher_drop(void *object) {
  lugra_launcher *launcher = object;
  lg_value_free(&launcher->settings);
  lugra_release(launcher->kernel);
  free(launcher);
}

/* Whether a value names anything that each launch must look at again. */
static bool varies(const lugra_value *value) {
  for (int i = 0; value->kind == LUGRA_LIST && i < value->count; i++)
    if (varies(&value->as.items[i])) return true;
  return value->kind == LUGRA_ARRAY || value->kind == LUGRA_PARAM;
}

static lugra_status apply_settings(lugra_queue *queue, const lugra_kernel *kernel,
                                   const lugra_value *settings, lg_geometry *geometry) {
  LG_TRY(lg_geometry_of(queue, kernel, settings, geometry));
  LG_TRY(lg_add_declared(queue, &settings[LG_READS], false));
  return lg_add_declared(queue, &settings[LG_WRITES], true);
}

lugra_status lugra_launcher_create(lugra_kernel *kernel, const lugra_launch_desc *desc,
                                   lugra_launcher **launcher) {
  LG_CHECK(kernel, desc, launcher);
  lugra_value items[LG_SETTINGS] = {desc->threads, desc->grid,  desc->block, desc->cluster,
                                    desc->shared,  desc->reads, desc->writes};
  LG_TRY(lg_check_values(items, LG_SETTINGS));
  lugra_value settings = lugra_list(items, LG_SETTINGS);
  lg_geometry geometry = {.cooperative = desc->cooperative};
  kernel->object.context->accesses.count = 0;
  lugra_status status = apply_settings(NULL, kernel, items, &geometry);
  if (status) return lg_fail(status, "%s: %s", kernel->label, lugra_error());

  lugra_launcher *made =
      lg_object_new(LG_A_LAUNCHER, kernel->object.context, sizeof *made, launcher_drop);
  if (!made) return LUGRA_OUT_OF_MEMORY;
  made->kernel = lugra_retain(kernel);
  made->geometry = geometry;
  made->apart = desc->apart;
  if (varies(&settings)) status = lg_value_copy(&settings, &made->settings, NULL, NULL);
  return lg_hand_out(status, made, launcher);
}

void lugra_launcher_text(const lugra_launcher *launcher, char *text, size_t size) {
  if (!text || !size) return;
  *text = '\0';
  if (!LG_IS(launcher)) return;
  snprintf(text, size, "%s%s", launcher->kernel->label, lg_geometry_text(&launcher->geometry).at);
}

LG_HOT static inline lugra_status build(lugra_queue *queue, const lg_call *call,
                                        lg_command *command) {
  const lugra_launcher *launcher = call->subject;
  const lugra_kernel *kernel = launcher->kernel;
  const lg_reached *globals = &kernel->signature.globals;
  lugra_context *context = kernel->object.context;
  lg_launch_op *launch = &command->op.launch;
  *launch =
      (lg_launch_op){kernel->function.handle, launcher->geometry, context->arguments, kernel->size};

  bool follows_pointers;
  context->accesses.count = 0;
  LG_TRY(lg_pack(queue, kernel, call->operands.as.items, call->operands.count, &follows_pointers));
  if (launcher->apart) LG_TRY(lg_check_apart(kernel, call->operands.as.items));
  if (call->settings.kind)
    LG_TRY(apply_settings(queue, kernel, call->settings.as.items, &launch->geometry));
  if (globals->constants)
    LG_TRY(lg_add_access(context,
                         (lg_access){kernel->code, 0, LG_VARIABLES, "constants", false, false}));
  if (globals->variables)
    LG_TRY(lg_add_access(context, (lg_access){kernel->code, LG_VARIABLES, 2 * LG_VARIABLES,
                                              "globals", true, false}));

  const unsigned *grid = launch->geometry.grid;
  command->op.kind = grid[0] && grid[1] && grid[2] ? LG_LAUNCH : LG_NOTHING;
  command->reach = lg_added(context);
  command->reach.everything = follows_pointers || globals->pointers;
  command->waits = kernel->signature.waits;
  return LUGRA_OK;
}

LG_HOT static lugra_status lower_launch(lugra_queue *queue, const lg_call *call,
                                        lg_command *command) {
  const lugra_launcher *launcher = call->subject;
  lugra_status status = build(queue, call, command);
  return status ? lg_fail(status, "%s: %s", launcher->kernel->label, lugra_error()) : LUGRA_OK;
}

const lg_verb lg_launch_verb = {"kernel", lower_launch};

/* Lends the module's globals to an image that has its own twins of them. */
static lugra_status launch_with_twins(lugra_queue *queue, const lg_call *call) {
  const lugra_kernel *kernel = ((lugra_launcher *)call->subject)->kernel;
  const lg_twin *twins = kernel->twins.at;
  lg_command checked;
  int node;
  LG_TRY(lower_launch(queue, call, &checked));
  if (queue->records) LG_TRY(lugra_graph_node((lugra_graph *)queue, NULL, NULL, 0, &node));
  for (int i = 0; i < kernel->twins.count; i++)
    LG_TRY(lg_move(queue, twins[i].own, twins[i].shared));
  LG_TRY(lg_submit(queue, call));
  for (int i = 0; i < kernel->twins.count; i++)
    if (!twins[i].constant) LG_TRY(lg_move(queue, twins[i].shared, twins[i].own));
  return queue->records ? lugra_graph_end((lugra_graph *)queue) : LUGRA_OK;
}

static inline lg_call call_of(lugra_launcher *launcher, const lugra_value *arguments, int count) {
  return (lg_call){&lg_launch_verb, launcher, lugra_list(arguments, count), launcher->settings};
}

__attribute__((noinline)) static lugra_status launch_slowly(lugra_queue *queue,
                                                            lugra_launcher *launcher,
                                                            const lugra_value *arguments,
                                                            int count) {
  LG_TRY(lg_check(queue, LG_A_QUEUE, "lugra_launch", "queue"));
  LG_TRY(lg_check(launcher, LG_A_LAUNCHER, "lugra_launch", "launcher"));
  if (count) LG_TRY(lg_check(arguments, LG_A_POINTER, "lugra_launch", "arguments"));
  if (queue->object.context != launcher->object.context)
    return lg_invalid("%s: the kernel belongs to another context", launcher->kernel->label);
  LG_TRY(lg_accepts_work(queue));
  if (!queue->records) lg_note_launch(queue->object.context, launcher->kernel);
  lg_call call = call_of(launcher, arguments, count);
  return launcher->kernel->twins.count ? launch_with_twins(queue, &call) : lg_submit(queue, &call);
}

/* Runs what is plainly a launch on a stream, and leaves all else to launch_slowly(). */
LG_HOT lugra_status lugra_launch(lugra_queue *queue, lugra_launcher *launcher,
                                 const lugra_value *arguments, int count) {
  lugra_stream *stream = (lugra_stream *)queue;
  if (!LG_IS(stream) || !LG_IS(launcher) || !arguments)
    return launch_slowly(queue, launcher, arguments, count);
  lugra_context *context = queue->object.context;
  if (launcher->object.context != context || !lg_healthy(context) || context->hosting ||
      launcher->kernel->twins.count)
    return launch_slowly(queue, launcher, arguments, count);
  lg_note_launch(context, launcher->kernel);
  lg_call call = call_of(launcher, arguments, count);
  lg_command command;
  LG_TRY(lower_launch(queue, &call, &command));
  return lg_run(stream, &command);
}
