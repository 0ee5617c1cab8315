#ifdef LUGRA_CUDA
#include "cuda/toolkit.h"

#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda/compiler.h"
#include "cuda/driver.h"

#ifdef __aarch64__
#define MACHINE "aarch64"
#define TARGET "targets/sbsa-linux"
#else
#define MACHINE "x86_64"
#define TARGET "targets/x86_64-linux"
#endif

enum { NEWEST = 13, OLDEST = 12 };

typedef struct search {
  const char *file; /* another library to look for, whose path is `best.library`; or NULL */
  int most;         /* the newest major version that the driver can run */
  bool found;
  lg_toolkit best;
  char tried[LG_TRIED];
} search;

/* False if the path is too long or leads nowhere. It is then left empty. */
LG_PRINTF(2, 3) static bool locate(char path[PATH_MAX], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(path, PATH_MAX, format, arguments);
  va_end(arguments);
  if (length >= PATH_MAX || access(path, F_OK)) *path = '\0';
  return *path;
}

/* ---- One installation ----------------------------------------------------------------------- */

/* Its name, such as libnvrtc-builtins.so.13.0, is the only sure sign of NVRTC's minor version. */
static void find_builtins(lg_toolkit *toolkit, const char *folder) {
  static const char prefix[] = "libnvrtc-builtins.so.";
  DIR *listing = opendir(folder);
  for (struct dirent *file; listing && (file = readdir(listing));) {
    if (strncmp(file->d_name, prefix, strlen(prefix)) != 0) continue;
    char *end;
    int major = (int)strtol(file->d_name + strlen(prefix), &end, 10);
    if (*end != '.' || (toolkit->major && major != toolkit->major)) continue;
    int minor = (int)strtol(end + 1, NULL, 10);
    if (*toolkit->builtins && minor <= toolkit->minor) continue;
    toolkit->major = major;
    toolkit->minor = minor;
    locate(toolkit->builtins, "%s/%s", folder, file->d_name);
  }
  if (listing) closedir(listing);
}

static void find_headers(lg_toolkit *toolkit, const char *folder) {
  /* A toolkit or a CUDA 13 wheel; conda; Debian; a CUDA 12 wheel. */
  static const char *const places[] = {"../include", ("../" TARGET "/include"), "../../include",
                                       "../../cuda_runtime/include"};
  char *include = toolkit->include[0], *cccl = toolkit->include[1], path[PATH_MAX];
  for (int i = 0; i < LG_COUNT(places) && !*include; i++)
    if (locate(path, "%s/%s/cuda_fp16.h", folder, places[i]) && realpath(path, include))
      *strrchr(include, '/') = '\0';
  if (*include && !locate(cccl, "%s/cccl", include))
    locate(cccl, "%s/../../cuda_cccl/include", folder);
  locate(toolkit->include[2], "%s/../../cuda_nvcc/include", folder);
}

static bool describe(lg_toolkit *toolkit, const char *library, int major) {
  *toolkit = (lg_toolkit){.major = major};
  char folder[PATH_MAX];
  if (!realpath(library, toolkit->library)) return false;
  memcpy(folder, toolkit->library, strlen(toolkit->library) + 1);
  *strrchr(folder, '/') = '\0';
  find_builtins(toolkit, folder);
  find_headers(toolkit, folder);
  return true;
}

/* ---- The search ----------------------------------------------------------------------------- */

/* One that the driver can run comes first, then one with headers; among equals, the first found. */
static int merit(const search *s, const lg_toolkit *toolkit) {
  return 2 * (toolkit->major <= s->most) + (*toolkit->include[0] != '\0');
}

static bool is_settled(const search *s) { return s->found && (s->file || merit(s, &s->best) == 3); }

static void try_folder(search *s, const char *folder) {
  if (s->file && !s->found) s->found = locate(s->best.library, "%s/%s", folder, s->file);
  for (int major = NEWEST; !s->file && major >= OLDEST && !is_settled(s); major--) {
    char path[PATH_MAX];
    lg_toolkit toolkit;
    if (!locate(path, "%s/libnvrtc.so.%d", folder, major) || !describe(&toolkit, path, major))
      continue;
    if (!s->found || merit(s, &toolkit) > merit(s, &s->best)) s->best = toolkit;
    s->found = true;
  }
}

/* `place` holds the library, or is the root of a toolkit or of Python's site-packages. */
static void try_place(search *s, const char *place) {
  static const char *const folders[] = {"lib64",
                                        "lib",
                                        (TARGET "/lib"),
                                        "nvidia/cu13/lib",
                                        "nvidia/cuda_nvrtc/lib",
                                        "nvidia/cublas/lib",
                                        "nvidia/cufft/lib",
                                        "nvidia/cudnn/lib",
                                        "nvidia/nccl/lib",
                                        "nvidia/nvtx/lib"};
  if (!place || !*place || is_settled(s)) return;
  size_t used = strlen(s->tried);
  snprintf(s->tried + used, sizeof s->tried - used, "%s%s", used ? ", " : "", place);
  try_folder(s, place);
  char folder[PATH_MAX];
  for (int i = 0; i < LG_COUNT(folders); i++)
    if (locate(folder, "%s/%s", place, folders[i])) try_folder(s, folder);
}

static void try_list(search *s, const char *list) {
  for (size_t length; list && *list; list += length + (list[length] == ':')) {
    length = strcspn(list, ":");
    char place[PATH_MAX];
    if (locate(place, "%.*s", (int)length, list)) try_place(s, place);
  }
}

static void try_matches(search *s, const char *root, const char *pattern) {
  char text[PATH_MAX];
  glob_t matches;
  if (!root || is_settled(s) || snprintf(text, sizeof text, "%s/%s", root, pattern) >= PATH_MAX)
    return;
  if (!glob(text, 0, NULL, &matches))
    for (size_t i = matches.gl_pathc; i > 0; i--) try_place(s, matches.gl_pathv[i - 1]);
  globfree(&matches);
}

static void try_everywhere(search *s) {
  try_place(s, getenv("CUDA_HOME"));
  try_place(s, getenv("CUDA_PATH"));
  try_place(s, getenv("CONDA_PREFIX"));
  try_list(s, getenv("LD_LIBRARY_PATH"));
#ifdef LUGRA_CUDA_HOME
  try_place(s, LUGRA_CUDA_HOME);
#endif
  try_list(s, "/usr/local/cuda:/opt/cuda:/usr/lib/" MACHINE "-linux-gnu:/usr:/usr/local");
  try_matches(s, "/usr/local", "cuda-*");
  try_matches(s, getenv("VIRTUAL_ENV"), "lib/python3*/site-packages");
  try_matches(s, getenv("CONDA_PREFIX"), "lib/python3*/site-packages");
  try_matches(s, getenv("HOME"), ".local/lib/python3*/site-packages");
  try_matches(s, "/usr/local", "lib/python3*/*-packages");
}

static search result;

static void search_once(void) {
  int driver = lg_cuda_driver_version();
  result.most = driver ? driver / 1000 : NEWEST;
  const char *chosen = getenv("LUGRA_NVRTC");
  if (!chosen || !*chosen) {
    try_everywhere(&result);
    return;
  }
  try_place(&result, chosen);
  struct stat about;
  if (!result.found && !stat(chosen, &about) && S_ISREG(about.st_mode)) {
    const char *version = strstr(chosen, "libnvrtc.so.");
    int major = version ? (int)strtol(version + strlen("libnvrtc.so."), NULL, 10) : 0;
    result.found = describe(&result.best, chosen, major);
  }
}

lugra_status lg_toolkit_find(const lg_toolkit **toolkit) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, search_once);
  *toolkit = &result.best;
  if (result.found) return LUGRA_OK;
  return lg_fail(
      LUGRA_UNAVAILABLE,
      "NVRTC, CUDA's run-time compiler, is missing: there is no libnvrtc.so.13 or .12 "
      "in %s. Install the CUDA toolkit, or NVIDIA's wheels nvidia-cuda-nvrtc and "
      "nvidia-cuda-runtime (with -cu12 for CUDA 12), or set LUGRA_NVRTC to the library's path",
      result.tried);
}

/* The folder of the file that holds this code, and the library folder of its installation. */
static void try_own_places(search *s) {
  Dl_info about;
  struct link_map *map;
  char own[PATH_MAX], path[PATH_MAX];
  if (!dladdr1(&result, &about, (void **)&map, RTLD_DL_LINKMAP) ||
      !realpath(*map->l_name ? map->l_name : "/proc/self/exe", own))
    return;
  *strrchr(own, '/') = '\0';
  try_place(s, own);
  const char *folder = strrchr(own, '/');
  if (folder && !strcmp(folder, "/bin") && locate(path, "%s/../lib", own)) try_place(s, path);
  if (folder && !strcmp(folder, "/5.4") && locate(path, "%s/../..", own)) try_place(s, path);
}

bool lg_toolkit_locate(const char *file, char path[PATH_MAX], char tried[LG_TRIED]) {
  search s = {.file = file};
  const lg_toolkit *toolkit;
  try_own_places(&s);
  if (!lg_toolkit_find(&toolkit) && locate(path, "%s", toolkit->library)) {
    *strrchr(path, '/') = '\0';
    try_place(&s, path);
  }
  try_everywhere(&s);
  memcpy(path, s.best.library, PATH_MAX);
  memcpy(tried, s.tried, LG_TRIED);
  return s.found;
}

/* ---- What was found ------------------------------------------------------------------------- */

/* Appends what changes when a package replaces the file. */
static void add_stamp(char *text, size_t size, const char *folder, const char *file) {
  char path[PATH_MAX];
  struct stat about;
  if (!*folder || !locate(path, "%s%s", folder, file) || stat(path, &about)) return;
  size_t used = strlen(text);
  snprintf(text + used, size - used, "\n%s %lld %lld", path, (long long)about.st_size,
           (long long)about.st_mtime);
}

bool lg_bind_functions(void *library, const char *const *names, void *table) {
  for (int i = 0; names[i]; i++) {
    void *function = dlsym(library, names[i]);
    if (!function) return false;
    memcpy((void **)table + i, &function, sizeof function);
  }
  return true;
}

lugra_status lg_toolkit_identify(char *text, size_t size) {
  const lg_toolkit *t;
  LG_TRY(lg_toolkit_find(&t));
  snprintf(text, size, "NVRTC %d.%d (%s), %s%s", t->major, t->minor, t->library,
           *t->include[0] ? "headers in " : "without the toolkit's headers", t->include[0]);
  add_stamp(text, size, t->library, "");
  add_stamp(text, size, t->include[0], "/cuda_fp16.h");
  add_stamp(text, size, t->include[*t->include[1] ? 1 : 0], "/cub/version.cuh");
  return LUGRA_OK;
}

/* A newer minor version does no harm, because the driver gets machine code and not PTX. */
lugra_status lg_nvrtc_check(int driver_version) {
  const lg_toolkit *t;
  LG_TRY(lg_toolkit_find(&t));
  int major = driver_version / 1000, minor = driver_version % 1000 / 10;
  if (t->major <= major) return LUGRA_OK;
  return lg_fail(
      LUGRA_UNAVAILABLE,
      "NVRTC %d.%d (%s) makes code that this driver, for CUDA %d.%d, cannot run. Update "
      "the driver to one for CUDA %d, or install NVRTC %d and set LUGRA_NVRTC to its path",
      t->major, t->minor, t->library, major, minor, t->major, major);
}
#endif
