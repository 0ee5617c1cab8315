/* Finds and loads a library, once for each process. It stays until that ends. */
#ifdef LUGRA_CUDA
#include <ctype.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/libraries/library.h"
#include "cuda/toolkit.h"

const lg_library *const lg_libraries[] = {&lg_cublas, &lg_cufft, &lg_cudnn, &lg_cub,
                                          &lg_nccl,   &lg_nvml,  &lg_nvtx,  &lg_cupti};

static const int MODE = RTLD_LAZY | RTLD_LOCAL;

static void *find(const char *file, const char *variable, const lg_library *library) {
  const char *chosen = getenv(variable);
  bool named = chosen && *chosen;
  char path[PATH_MAX], tried[LG_TRIED];
  /* One that the host has loaded comes first, as two copies of a library can clash. */
  void *found = named ? dlopen(chosen, MODE) : dlopen(file, MODE | RTLD_NOLOAD);
  if (found) return found;
  bool present = named || lg_toolkit_locate(file, path, tried);
  if (!named && (found = dlopen(present ? path : file, MODE))) return found;
  if (present)
    lg_set_error("%s. %s, or set %s to its path", dlerror(), library->remedy, variable);
  else
    lg_set_error("there is no %s in %s. %s, or set %s to its path", file, tried, library->remedy,
                 variable);
  return NULL;
}

static lugra_status load(lg_library_id id, const char **path) {
  const lg_library *library = lg_libraries[id];
  char variable[32];
  snprintf(variable, sizeof variable, "LUGRA_%s", lg_library_titles[id]);
  for (char *letter = variable; *letter; letter++) *letter = (char)toupper(*letter);

  const lg_toolkit *toolkit;
  bool older = library->files[1] && !lg_toolkit_find(&toolkit) && toolkit->major == 12;
  void *found = find(library->files[older], variable, library);
  if (!found) return LUGRA_UNAVAILABLE;
  if (!lg_bind_functions(found, library->symbols, library->table))
    return lg_fail(LUGRA_UNAVAILABLE, "%s. %s", dlerror(), library->remedy);
  struct link_map *map;
  *path = dlinfo(found, RTLD_DI_LINKMAP, &map) ? "" : map->l_name;
  return LUGRA_OK;
}

lugra_status lg_cuda_library(lg_library_id id, const char **path) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static const char *paths[LG_LIBRARIES];
  pthread_mutex_lock(&lock);
  lugra_status status = paths[id] ? LUGRA_OK : load(id, &paths[id]);
  *path = paths[id];
  pthread_mutex_unlock(&lock);
  return status;
}
#endif
