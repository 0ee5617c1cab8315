/* Finds the system's C++ compiler, and the CUDA toolkit's headers. */
#include "backend/cpu/compiler/compiler.h"

static bool try_name(lg_toolchain *toolchain, const char *name) {
  if (!lg_tool_find(name, toolchain->path) || !realpath(toolchain->path, toolchain->real))
    return false;
  toolchain->clang = strstr(basename(toolchain->real), "clang") || strstr(basename(name), "clang");
  return true;
}

lugra_status lg_toolchain_find(lg_toolchain *toolchain) {
  const char *chosen = getenv("LUGRA_CXX");
  if (chosen && *chosen) {
    if (try_name(toolchain, chosen)) return LUGRA_OK;
    return lg_fail(LUGRA_UNAVAILABLE,
                   "LUGRA_CXX names '%s', which is not a program; set it to a C++ compiler such as "
                   "g++, or unset it",
                   chosen);
  }
  /* $CXX is meant for build systems. A command line in it names no program, and is passed over. */
  const char *names[] = {getenv("CXX"), "c++", "g++", "clang++"};
  for (int i = 0; i < LG_COUNT(names); i++)
    if (names[i] && try_name(toolchain, names[i])) return LUGRA_OK;
  return lg_fail(
      LUGRA_UNAVAILABLE,
      "the cpu device needs a C++ compiler, and none is on PATH; install g++ or clang++, "
      "or name one in LUGRA_CXX");
}

static bool try_toolkit(const char *home, char folder[PATH_MAX]) {
  char path[PATH_MAX + 64];
  snprintf(path, sizeof path, "%s/include/cuda_runtime.h", home);
  if (!realpath(path, folder)) return (*folder = '\0');
  *strrchr(folder, '/') = '\0';
  return true;
}

void lg_find_toolkit_headers(char folder[PATH_MAX]) {
  const char *chosen = getenv("CUDA_HOME");
  if (!chosen || !*chosen) chosen = getenv("CUDA_PATH");
  if (chosen && *chosen) {
    try_toolkit(chosen, folder);
    return;
  }
  const char *homes[] = {getenv("CONDA_PREFIX"), "/usr/local/cuda", "/opt/cuda", "/usr"};
  for (int i = 0; i < LG_COUNT(homes); i++)
    if (homes[i] && try_toolkit(homes[i], folder)) return;
}
