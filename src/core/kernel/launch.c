/* Launchers and launches. */
#include "core/kernel/kernel.h"

/* A launcher, with the parts of its command that are the same for every launch. */
typedef struct prepared {
  lugra_launcher launcher;
  bool plain; /* a launch has only to pack the arguments: no settings or globals add accesses */
  lg_command command;
} prepared;

static void launcher_drop(void *object) {
  lugra_launcher *launcher = object;
  lg_value_free(&launcher->settings);
  lugra_release(launcher->kernel);
  free(launcher);
}

/* Whether a value names an array or a graph's parameter, which each launch must look at again. */
static bool varies(const lugra_value *value) {
  for (int i = 0; value->kind == LUGRA_LIST && i < value->count; i++)
    if (varies(&value->as.items[i])) return true;
  return lg_is_memory(value) || value->kind == LUGRA_PARAM;
}

static lugra_status apply_settings(lugra_queue *queue, const lugra_kernel *kernel,
                                   const lugra_value *settings, lg_geometry *geometry) {
  LG_TRY(lg_geometry_of(queue, kernel, settings, geometry));
  LG_TRY(lg_add_declared(queue, &settings[LG_READS], false));
  return lg_add_declared(queue, &settings[LG_WRITES], true);
}

static lg_op_kind kind_of(const lg_geometry *geometry) {
  return geometry->grid[0] && geometry->grid[1] && geometry->grid[2] ? LG_LAUNCH : LG_NOTHING;
}

static void prepare(prepared *ready) {
  const lugra_launcher *launcher = &ready->launcher;
  const lugra_kernel *kernel = launcher->kernel;
  const lg_global_use *globals = &kernel->signature.globals;
  ready->plain = !launcher->settings.kind && !globals->constants && !globals->variables;
  ready->command.op.kind = kind_of(&launcher->geometry);
  ready->command.op.launch = (lg_launch_op){kernel->function.handle, launcher->geometry,
                                            kernel->object.context->arguments, kernel->size};
  ready->command.waits = kernel->signature.waits;
}

/* The checker holds a kernel to its signature, so it needs no caution about unknown code. */
static lg_caution caution_for(const lugra_kernel *kernel, const lugra_launch_desc *desc) {
  const lg_signature *signature = &kernel->signature;
  if (desc->exact) return LG_NO_CAUTION;
  if (signature->globals.pointers) return LG_FOLLOWS_POINTERS;
  if (!signature->analysed && !kernel->built_in && !lugra_checking()) return LG_NOT_ANALYSED;
  bool listed = desc->reads.kind || desc->writes.kind;
  return signature->follows_addresses && !listed ? LG_FOLLOWS_ADDRESSES : LG_NO_CAUTION;
}

static lugra_status read_carveout(const lugra_value *value, lg_geometry *geometry) {
  if (!value->kind) return LUGRA_OK;
  LG_TRY(lg_check_values(value, 1));
  uint8_t percent;
  if (lugra_encode(LUGRA_U8, value, &percent) || percent > 100)
    return lg_invalid("carveout: expected a percentage from 0 to 100, got %s",
                      lg_value_text(value).at);
  geometry->carveout = percent + 1;
  return LUGRA_OK;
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
  if (!status) status = read_carveout(&desc->carveout, &geometry);
  if (status) return lg_fail(status, "%s: %s", kernel->label, lugra_error());

  lugra_launcher *made =
      lg_object_new(LG_A_LAUNCHER, kernel->object.context, sizeof(prepared), launcher_drop);
  if (!made) return LUGRA_OUT_OF_MEMORY;
  made->kernel = lugra_retain(kernel);
  made->geometry = geometry;
  made->apart = desc->apart;
  made->exact = desc->exact;
  made->widens = !desc->exact && !kernel->built_in && kernel->signature.analysed;
  made->caution = caution_for(kernel, desc);
  if (varies(&settings)) status = lg_value_copy(&settings, &made->settings, NULL, NULL);
  prepare((prepared *)made);
  return lg_hand_out(status, made, launcher);
}

void lugra_launcher_text(const lugra_launcher *launcher, char *text, size_t size) {
  if (!text || !size) return;
  *text = '\0';
  if (!LG_IS(launcher)) return;
  snprintf(text, size, "%s%s", launcher->kernel->label, lg_geometry_text(&launcher->geometry).at);
}

/* Packs the arguments, and starts the command's accesses with theirs. */
static inline lugra_status add_arguments(lugra_queue *queue, const lugra_launcher *launcher,
                                         const lugra_value *arguments, int count,
                                         lg_command *command) {
  lugra_context *context = launcher->object.context;
  bool follows_pointers;
  context->accesses.count = 0;
  LG_TRY(lg_pack(queue, launcher->kernel, arguments, count, &follows_pointers));
  command->accesses.everything =
      follows_pointers && !launcher->exact ? LG_FOLLOWS_POINTERS : launcher->caution;
  return launcher->apart ? lg_check_apart(launcher->kernel, arguments) : LUGRA_OK;
}

/* Ends the command's accesses. Whole arrays, which are the usual arguments, need no widening. */
static inline lugra_status end_accesses(const lugra_launcher *launcher,
                                        const lugra_value *arguments, lg_command *command) {
  const lugra_context *context = launcher->object.context;
  int whole = launcher->widens ? 0 : context->accesses.count;
  while (whole < context->accesses.count && !lg_is_part(&context->accesses.at[whole])) whole++;
  if (whole < context->accesses.count)
    LG_TRY(lg_widen_accesses(launcher->kernel, &command->op.launch.geometry, arguments));
  command->accesses.at = context->accesses.at;
  command->accesses.count = context->accesses.count;
  return LUGRA_OK;
}

static lugra_status add_globals(lg_buffer *code, const lg_global_use *globals) {
  lugra_context *context = code->object.context;
  if (globals->constants)
    LG_TRY(lg_add_access(context, (lg_access){code, 0, LG_VARIABLES, "constants", .write = false}));
  if (!globals->variables) return LUGRA_OK;
  return lg_add_access(context,
                       (lg_access){code, LG_VARIABLES, 2 * LG_VARIABLES, "globals", .write = true});
}

/* Adds the accesses to globals in other images. Ordering treats an image's globals as one range,
 * but a checked kernel also needs the address of each variable that it may use. */
static lugra_status add_imports(const lugra_kernel *kernel) {
  const lg_buffer *last = kernel->code;
  for (int i = 0; i < kernel->imports.count; i++) {
    const lg_import *import = &kernel->imports.at[i];
    lg_buffer *code = import->shared->buffer->backing;
    if (code != last) LG_TRY(add_globals(code, &kernel->signature.globals));
    last = code;
    if (lugra_checking())
      LG_TRY(lg_add_access(code->object.context,
                           lg_touch(import->shared, !import->constant, "globals")));
  }
  return LUGRA_OK;
}

static lugra_status build(lugra_queue *queue, const lg_call *call, lg_command *command) {
  const lugra_launcher *launcher = call->subject;
  const lugra_kernel *kernel = launcher->kernel;
  const lg_global_use *globals = &kernel->signature.globals;
  *command = ((const prepared *)launcher)->command;
  lg_geometry *geometry = &command->op.launch.geometry;

  LG_TRY(add_arguments(queue, launcher, call->operands.as.items, call->operands.count, command));
  if (call->settings.kind) {
    LG_TRY(apply_settings(queue, kernel, call->settings.as.items, geometry));
    command->op.kind = kind_of(geometry);
  }
  LG_TRY(add_globals(kernel->code, globals));
  LG_TRY(add_imports(kernel));
  return end_accesses(launcher, call->operands.as.items, command);
}

__attribute__((cold)) static lugra_status blame(const lugra_launcher *launcher,
                                                lugra_status status) {
  return lg_fail(status, "%s: %s", launcher->kernel->label, lugra_error());
}

static lugra_status lower_launch(lugra_queue *queue, const lg_call *call, lg_command *command) {
  lugra_status status = build(queue, call, command);
  return status ? blame(call->subject, status) : LUGRA_OK;
}

const lg_command_type lg_launch_type = {"kernel", .lower = lower_launch};

/* On a GPU each image has its own constant memory, so the module's values are first copied into the
 * kernel's mirrored globals. */
static lugra_status launch_with_mirrors(lugra_queue *queue, const lg_call *call) {
  const lugra_kernel *kernel = ((lugra_launcher *)call->subject)->kernel;
  lg_command checked;
  LG_TRY(lower_launch(queue, call, &checked));
  if (queue->records) LG_TRY(queue->recorder->begin_node((lugra_graph *)queue));
  for (int i = 0; i < kernel->imports.count; i++) {
    const lg_import *import = &kernel->imports.at[i];
    if (import->mirror) LG_TRY(lg_move(queue, import->mirror, import->shared));
  }
  LG_TRY(lg_submit(queue, call));
  return queue->records ? queue->recorder->end_node((lugra_graph *)queue) : LUGRA_OK;
}

__attribute__((noinline)) static lugra_status submit(lugra_queue *queue, lugra_launcher *launcher,
                                                     const lugra_value *arguments, int count) {
  lg_call call = {&lg_launch_type, launcher, lugra_list(arguments, count), launcher->settings};
  return launcher->kernel->mirrors ? launch_with_mirrors(queue, &call) : lg_submit(queue, &call);
}

static void name_kernel(const void *kernel, char *text, size_t size) {
  snprintf(text, size, "%s", ((const lugra_kernel *)kernel)->label);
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
  if (!queue->records) lg_note_launch(queue->object.context, launcher->kernel, name_kernel);
  return submit(queue, launcher, arguments, count);
}

/* This is the fast path, for a valid launch on a stream. All else goes to launch_slowly(). */
LG_HOT lugra_status lugra_launch(lugra_queue *queue, lugra_launcher *launcher,
                                 const lugra_value *arguments, int count) {
  lugra_stream *stream = (lugra_stream *)queue;
  if (!LG_IS(stream) || !LG_IS(launcher) || !arguments)
    return launch_slowly(queue, launcher, arguments, count);
  lugra_context *context = queue->object.context;
  prepared *ready = (prepared *)launcher;
  if (launcher->object.context != context || !lg_healthy(context) || context->host_node)
    return launch_slowly(queue, launcher, arguments, count);
  lg_note_launch(context, launcher->kernel, name_kernel);
  if (!ready->plain) return submit(queue, launcher, arguments, count);
  lugra_status status = add_arguments(queue, launcher, arguments, count, &ready->command);
  if (!status) status = end_accesses(launcher, arguments, &ready->command);
  return status ? blame(launcher, status) : lg_run(stream, &ready->command);
}
