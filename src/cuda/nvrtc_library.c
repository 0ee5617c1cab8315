#ifdef LUGRA_CUDA
#include "cuda/nvrtc_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static lg_nvrtc table;
static char failure[1024];

#define NAME(name) "nvrtc" #name,
static const char *const symbols[] = {LG_NVRTC_SYMBOLS(NAME) NULL};

/* The libraries stay loaded until the process ends. */
static void load_once(void) {
  if (lg_toolkit_find(&table.toolkit)) return;
  /* NVRTC opens this one by its bare name, which finds it outside the loader's path only if it is
   * loaded already. */
  if (*table.toolkit->builtins) dlopen(table.toolkit->builtins, RTLD_LAZY | RTLD_LOCAL);
  void *library = dlopen(table.toolkit->library, RTLD_LAZY | RTLD_LOCAL);
  if (library && lg_bind_functions(library, symbols, &table))
    table.Version(&table.major, &table.minor);
  else
    snprintf(failure, sizeof failure, "%s", dlerror());
}

lugra_status lg_nvrtc_load(const lg_nvrtc **nvrtc) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  const lg_toolkit *toolkit;
  LG_TRY(lg_toolkit_find(&toolkit));
  pthread_once(&once, load_once);
  *nvrtc = &table;
  if (!*failure) return LUGRA_OK;
  return lg_fail(LUGRA_UNAVAILABLE,
                 "cannot load NVRTC: %s. Install it again, or set LUGRA_NVRTC to another", failure);
}
#endif
