/* The calls that compile, as a C program uses and misuses them. It writes in the current folder. */
#include <limits.h>
#include <signal.h>

#include "host.h"

static lugra_context *context;

static void list_path(void *data, const char *path) {
  size_t length = strlen(data);
  snprintf((char *)data + length, PATH_MAX - length, "%s;", path);
}

static void a_caller_is_told_of_files_until_the_call_returns(void) {
  FILE *file = fopen("set.cu", "w");
  fputs("#include <stdint.h>\ntemplate <class T> __global__ void set(T *x) { *x = 1; }", file);
  fclose(file);
  char paths[PATH_MAX] = "";
  lugra_compile_desc desc = {.reading = list_path, .data = paths};
  lugra_module *module;
  lugra_kernel *kernel;
  REFUSED(lugra_module_load(context, "none.cu", &desc, &module), "none.cu");
  OK(lugra_module_load(context, "set.cu", &desc, &module));
  OK(lugra_module_kernel(module, "set<int>", NULL, &kernel));
  CHECK(!strcmp(paths, "none.cu;set.cu;./stdint.h;"));
  lugra_release(kernel);
  lugra_release(module);
}

static void wrong_arguments_are_refused(void) {
  lugra_compile_desc desc = {.source = ""};
  lugra_module *module;
  lugra_array *array;
  void *stream = lugra_context_stream(context);
  REFUSED(lugra_module_compile(stream, &desc, &module), "got a stream");
  REFUSED(lugra_module_compile(context, NULL, &module), "desc");
  REFUSED(lugra_module_compile(context, &desc, NULL), "module");
  REFUSED(lugra_module_load(NULL, "set.cu", NULL, &module), "context");
  REFUSED(lugra_module_load(context, NULL, NULL, &module), "path");
  REFUSED(lugra_module_global(stream, "x", &array), "expected a module");
  REFUSED(lugra_cubin(&desc, "sm_90", NULL, NULL, NULL, NULL), "cubin");
  CHECK(!*lugra_module_name(NULL) && !*lugra_module_name(stream));
  CHECK(!*lugra_module_log(NULL) && !*lugra_module_ptx(stream) && !*lugra_module_warnings(stream));
  CHECK(!lugra_module_kernel_name(stream, 0));

  char brief[2];
  REFUSED(lugra_about(NULL, 100), "NULL");
  REFUSED(lugra_about(brief, sizeof brief), "room for 2");
  REFUSED(lugra_cache_folder(NULL, 100), "NULL");
  REFUSED(lugra_cache_folder(brief, sizeof brief), "room for 2");
}

static void on_signal(int number, siginfo_t *about, void *context) {
  (void)number, (void)about, (void)context;
}

/* The source is new to the cache, and wrong, so that it is never kept. */
static void signals_survive_nvrtc(void) {
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  void *cubin;
  size_t size;
  sigaction(SIGTERM, &action, NULL);
  CHECK(
      lugra_cubin(&(lugra_compile_desc){.source = "mistake"}, "sm_90", &cubin, &size, NULL, NULL));
  sigaction(SIGTERM, NULL, &action);
  CHECK(action.sa_sigaction == on_signal &&
        (action.sa_flags & (SA_SIGINFO | SA_RESTART)) == SA_SIGINFO);
  signal(SIGTERM, SIG_DFL);
}

int main(void) {
  signals_survive_nvrtc();
  OK(lugra_context_open(NULL, &context));
  a_caller_is_told_of_files_until_the_call_returns();
  wrong_arguments_are_refused();
  lugra_release(context);
  puts("ok");
  return 0;
}
