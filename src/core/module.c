/* Modules, and finding their kernels and globals.
 *
 * A template that is named only after its module was compiled needs an image of its own. That image
 * has twins of the module's globals, which its launches copy in and out. */
#include <libgen.h>

#include "core/kernel.h"

typedef struct module_global {
  const lg_global *about;
  lugra_array *array;
} module_global;

struct lugra_module {
  lg_object object;
  lg_arena strings;        /* owns what `desc` points to */
  lugra_compile_desc desc; /* a binary has no source */
  LG_LIST(lg_buffer *) images;
  LG_LIST(module_global) globals;
};

static const lg_program *program_of(const lg_buffer *code) {
  return &((const lg_image *)code->data)->program;
}

/* ---- Modules -------------------------------------------------------------------------------- */

static void module_drop(void *object) {
  lugra_module *module = object;
  for (int i = 0; i < module->globals.count; i++) lugra_release(module->globals.at[i].array);
  for (int i = 0; i < module->images.count; i++) lugra_release(module->images.at[i]);
  lg_arena_free(&module->strings);
  free(module->globals.at);
  free(module->images.at);
  free(module);
}

static lugra_status keep_string(lugra_module *module, const char **string) {
  if (!*string) return LUGRA_OK;
  *string = lg_arena_copy(&module->strings, *string, strlen(*string));
  return *string ? LUGRA_OK : LUGRA_OUT_OF_MEMORY;
}

/* Copies a list, behind `first` if that is not NULL. */
static lugra_status keep_list(lugra_module *module, const char *const **list, const char *first) {
  size_t count = 0, start = first != NULL;
  while (*list && (*list)[count]) count++;
  const char **kept = lg_arena_alloc(&module->strings, (start + count + 1) * sizeof *kept);
  if (!kept) return LUGRA_OUT_OF_MEMORY;
  kept[0] = first;
  for (size_t i = 0; i < count; i++) kept[start + i] = (*list)[i];
  for (size_t i = 0; kept[i]; i++) LG_TRY(keep_string(module, &kept[i]));
  *list = kept;
  return LUGRA_OK;
}

/* The module's own array for a global of any of its images, or NULL. */
static lugra_array *shared_global(const lugra_module *module, const lg_global *global) {
  /* A static in a function shares its name with others; one outside may change its symbol. */
  bool local = strstr(global->symbol, "_ZZ");
  for (int i = 0; i < module->globals.count; i++) {
    const lg_global *known = module->globals.at[i].about;
    if (local ? !strcmp(known->symbol, global->symbol)
              : !strcmp(known->name, global->name) && !strstr(known->symbol, "_ZZ"))
      return module->globals.at[i].array;
  }
  return NULL;
}

static lugra_status add_image(lugra_module *module, const char *const *kernels) {
  lugra_compile_desc desc = module->desc;
  desc.kernels = kernels;
  lg_buffer *code;
  LG_TRY(LG_RESERVE(module->images, 1));
  LG_TRY(lg_image_compile(module->object.context, &desc, &code));
  module->images.at[module->images.count++] = code;
  const lg_program *program = program_of(code);
  LG_TRY(LG_RESERVE(module->globals, program->globals.count));
  for (int i = 0; i < program->globals.count; i++) {
    module_global global = {&program->globals.at[i], NULL};
    if (shared_global(module, global.about)) continue;
    lugra_status status = lg_image_global(code, global.about, &global.array);
    if (status == LUGRA_INVALID) continue; /* the optimiser left it out */
    LG_TRY(status);
    module->globals.at[module->globals.count++] = global;
  }
  return LUGRA_OK;
}

static lugra_status compile(lugra_module *module, const char *folder) {
  lugra_compile_desc *desc = &module->desc;
  LG_TRY(keep_string(module, &desc->source));
  LG_TRY(keep_string(module, &desc->name));
  LG_TRY(keep_list(module, &desc->defines, NULL));
  LG_TRY(keep_list(module, &desc->include, folder));
  LG_TRY(keep_list(module, &desc->headers, NULL));
  LG_TRY(keep_list(module, &desc->options, NULL));
  return add_image(module, desc->kernels);
}

lugra_status lugra_module_compile(lugra_context *context, const lugra_compile_desc *desc,
                                  lugra_module **module) {
  if (!desc->source) return lg_invalid("there is no source to compile");
  lugra_module *made = lg_object_create(context, sizeof *made, module_drop);
  if (!made) return LUGRA_OUT_OF_MEMORY;
  made->desc = *desc;
  return lg_hand_out(compile(made, NULL), made, module);
}

static bool ends_with(const char *text, const char *end) {
  size_t length = strlen(text), tail = strlen(end);
  return length >= tail && !strcasecmp(text + length - tail, end);
}

static lugra_status load_binary(lugra_module *module, const char *path, char *data, size_t size) {
  lugra_context *context = module->object.context;
  module->desc = (lugra_compile_desc){.name = module->desc.name};
  LG_TRY(keep_string(module, &module->desc.name));
  if (!lg_has(context, LUGRA_PTX))
    return lg_fail(LUGRA_UNAVAILABLE, "%s needs a GPU: %s runs only CUDA C source", path,
                   context->info.id);
  LG_TRY(LG_RESERVE(module->images, 1));
  size_t mark = strncmp(data, "\xef\xbb\xbf", 3) ? 0 : 3;
  lg_program program = {.binary = {data + mark, size - mark}};
  lugra_status status = lg_image_load(context, &program, module->images.at);
  if (status) return lg_fail(status, "cannot load %s: %s", path, lugra_error());
  lg_image *image = module->images.at[module->images.count++]->data;
  image->program.binary = (lg_bytes){0};
  /* Nothing lists a binary's globals. These spellings declare them, and a fatbin may hide them. */
  image->has_variables = ends_with(path, ".fatbin") || memmem(data, size, ".nv.global", 10) ||
                         memmem(data, size, ".global ", 8) || memmem(data, size, ".global\t", 8);
  image->has_pointers = image->has_variables;
  return LUGRA_OK;
}

static lugra_status load_source(lugra_module *module, const char *path, char *data, size_t size) {
  if (strlen(data) != size)
    return lg_invalid("%s holds NUL bytes, as UTF-16 does: save it as UTF-8", path);
  const char *folder = path;
  LG_TRY(keep_string(module, &folder));
  module->desc.source = data;
  return compile(module, dirname((char *)folder));
}

lugra_status lugra_module_load(lugra_context *context, const char *path,
                               const lugra_compile_desc *desc, lugra_module **module) {
  bool binary = ends_with(path, ".ptx") || ends_with(path, ".cubin") || ends_with(path, ".fatbin");
  char *data;
  size_t size;
  LG_TRY(lg_read_file(path, &data, &size));
  lugra_module *made = lg_object_create(context, sizeof *made, module_drop);
  lugra_status status = LUGRA_OUT_OF_MEMORY;
  if (made) {
    if (desc) made->desc = *desc;
    if (!made->desc.name) made->desc.name = path;
    status = (binary ? load_binary : load_source)(made, path, data, size);
  }
  free(data);
  return lg_hand_out(status, made, module);
}

const char *lugra_module_name(const lugra_module *module) {
  return module->desc.name ? module->desc.name : "source";
}

lugra_status lugra_module_global(lugra_module *module, const char *name, lugra_array **array) {
  if (!module->desc.source) {
    lg_buffer *code = module->images.at[0];
    lg_global global = {name, name, NULL, !((lg_image *)code->data)->has_variables};
    lugra_status status = lg_image_global(code, &global, array);
    if (status != LUGRA_INVALID) return status;
  }
  for (int i = 0; i < module->globals.count; i++) {
    if (strcmp(module->globals.at[i].about->name, name) != 0) continue;
    *array = lugra_retain(module->globals.at[i].array);
    return LUGRA_OK;
  }
  return lg_invalid("%s has no global named '%s'", lugra_module_name(module), name);
}

/* ---- Finding kernels ------------------------------------------------------------------------ */

static lg_text kernel_names(const lg_program *program) {
  lg_text text = {"none"};
  size_t length = 0;
  for (int i = 0; i < program->kernels.count && length < sizeof text.at; i++)
    length += snprintf(text.at + length, sizeof text.at - length, "%s%s", i ? ", " : "",
                       program->kernels.at[i].name);
  return text;
}

/* Counts the different kernels that answer to `name`, which may be NULL for any. */
static int match(const lugra_module *module, const char *name, lg_buffer **code,
                 const lg_signature **found) {
  int matches = 0;
  for (int i = 0; !matches && i < (name ? module->images.count : 1); i++) {
    const lg_program *program = program_of(module->images.at[i]);
    for (int k = 0; k < program->kernels.count; k++) {
      const lg_signature *signature = &program->kernels.at[k];
      if (name && strcmp(signature->name, name) != 0) continue;
      if (!matches || strcmp(signature->symbol, (*found)->symbol) != 0) matches++;
      *code = module->images.at[i];
      *found = signature;
    }
  }
  return matches;
}

static lugra_status find_compiled(lugra_module *module, const char *name, lg_buffer **code,
                                  const lg_signature **signature) {
  int matches = match(module, name, code, signature);
  /* An instance of a template, or a cast that picks an overload, is the compiler's to find. */
  if (!matches && name && strpbrk(name, "<(")) {
    LG_TRY(add_image(module, (const char *[]){name, NULL}));
    matches = match(module, name, code, signature);
  }
  if (matches == 1) return LUGRA_OK;
  const char *where = lugra_module_name(module);
  lg_text names = kernel_names(program_of(module->images.at[0]));
  if (!name && matches)
    return lg_invalid("%s has several kernels, so name one: %s", where, names.at);
  if (!name)
    return lg_invalid("%s has no kernel; a template needs a name such as \"f<float>\"", where);
  if (matches)
    return lg_invalid("'%s' is overloaded: name it as \"(void (*)(int *))%s\"", name, name);
  return lg_invalid("%s has no kernel named '%s' (it has %s; a template needs its arguments)",
                    where, name, names.at);
}

/* The compiler reads a declared signature, as that of an empty kernel. */
static lugra_status declare(lugra_kernel *kernel, const char *name, const char *parameters) {
  lugra_context *context = kernel->object.context;
  const char *headers = strstr(parameters, "half") || strstr(parameters, "bfloat16")
                            ? "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
                            : "";
  char *source;
  if (asprintf(&source, "%s#include <stdint.h>\n#line 1\n__global__ void declared(%s) {}", headers,
               parameters) < 0)
    return lg_no_memory();
  lugra_status status =
      lg_compile(context->backend->compiler, context->info.arch,
                 &(lugra_compile_desc){.source = source, .name = "signature"}, &kernel->declared);
  free(source);
  LG_TRY(status);
  if (kernel->declared.kernels.count != 1)
    return lg_invalid("the signature is not a parameter list");
  kernel->signature = kernel->declared.kernels.at[0];
  kernel->signature.name = kernel->signature.symbol =
      lg_program_copy(&kernel->declared, name, strlen(name));
  return kernel->signature.name ? LUGRA_OK : LUGRA_OUT_OF_MEMORY;
}

/* ---- Kernels -------------------------------------------------------------------------------- */

static void kernel_drop(void *object) {
  lugra_kernel *kernel = object;
  for (int i = 0; i < kernel->twins.count; i++) {
    lugra_release(kernel->twins.at[i].own);
    lugra_release(kernel->twins.at[i].shared);
  }
  lugra_release(kernel->code);
  lg_program_free(&kernel->declared);
  free(kernel->twins.at);
  free(kernel->offsets);
  free(kernel);
}

static lugra_status pair_globals(const lugra_module *module, lugra_kernel *kernel) {
  const lg_program *program = program_of(kernel->code);
  for (int i = 0; i < program->globals.count; i++) {
    const lg_global *global = &program->globals.at[i];
    lg_twin twin = {NULL, shared_global(module, global), global->constant};
    if (!twin.shared || twin.shared->buffer->backing == kernel->code) continue;
    LG_TRY(LG_RESERVE(kernel->twins, 1));
    lugra_status status = lg_image_global(kernel->code, global, &twin.own);
    if (status == LUGRA_INVALID) continue;
    LG_TRY(status);
    lugra_retain(twin.shared);
    kernel->twins.at[kernel->twins.count++] = twin;
  }
  return LUGRA_OK;
}

static lugra_status load_kernel(lugra_module *module, const char *name, const char *parameters,
                                lugra_kernel *kernel) {
  lugra_context *context = module->object.context;
  lg_buffer *code = module->images.at[0];
  const lg_signature *signature = &kernel->signature;
  if (module->desc.source) {
    if (parameters) return lg_invalid("a module compiled from source needs no signature");
    LG_TRY(find_compiled(module, name, &code, &signature));
    kernel->signature = *signature;
  } else if (name && parameters) {
    LG_TRY(declare(kernel, name, parameters));
  } else {
    return lg_invalid(
        "%s has no types: give the kernel's name and its signature, such as "
        "\"float a, const float *x\"",
        lugra_module_name(module));
  }
  kernel->code = lugra_retain(code);
  kernel->offsets = calloc((size_t)signature->count + 1, sizeof *kernel->offsets);
  if (!kernel->offsets) return lg_no_memory();
  LG_TRY(context->backend->image_function(context->device, ((lg_image *)code->data)->native,
                                          signature, &kernel->function, kernel->offsets));
  for (int i = 0; i < signature->count; i++)
    kernel->size = LG_MAX(kernel->size, kernel->offsets[i] + signature->params[i].type->size);
  if (kernel->size > LG_MAX_ARGUMENT_BYTES)
    return lg_invalid("%s takes %zu bytes of arguments; the limit is %d", signature->name,
                      kernel->size, LG_MAX_ARGUMENT_BYTES);
  const lg_function *function = &kernel->function;
  kernel->info = (lugra_kernel_info){signature->name, signature->text,  function->registers,
                                     function->local, function->shared, function->max_threads,
                                     signature->waits};
  return pair_globals(module, kernel);
}

lugra_status lugra_module_kernel(lugra_module *module, const char *name, const char *signature,
                                 lugra_kernel **kernel) {
  lugra_kernel *made = lg_object_create(module->object.context, sizeof *made, kernel_drop);
  if (!made) return LUGRA_OUT_OF_MEMORY;
  return lg_hand_out(load_kernel(module, name, signature, made), made, kernel);
}

const lugra_kernel_info *lugra_kernel_describe(const lugra_kernel *kernel) { return &kernel->info; }
