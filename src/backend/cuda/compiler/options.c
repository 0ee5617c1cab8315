/* Reads a job's options. Users spell them as for NVRTC or nvcc, which agree on most of them. */
#ifdef LUGRA_CUDA
#include "backend/cuda/compiler/translation.h"
#include "compile/text.h"

static bool is_option(const char *option, const char *const *starts) {
  return *option == '-' && lg_starts_with_any(option + strspn(option, "-"), starts);
}

/* Whether `option`, without its dashes, starts with one of the names. */
#define IS_OPTION(option, ...) is_option(option, LG_ONE_OF(__VA_ARGS__))

static bool is_arch(const char *option) { return IS_OPTION(option, "arch", "gpu-architecture"); }

static bool is_rdc(const char *option) {
  return IS_OPTION(option, "rdc", "relocatable-device-code");
}

/* Whether the option's value is the next word, as in "-arch", "sm_80". */
static bool takes_next(const char *const *at) {
  return **at == '-' && !strchr(*at, '=') && at[1] && *at[1] != '-';
}

const char *lg_pass_arch(const lg_job *job) {
  const char *arch = job->arch;
  for (const char *const *at = job->desc.options; *at; at++) {
    const char *option = *at;
    if (takes_next(at)) at++;
    if (is_arch(option)) arch = *at;
  }
  return strchr(arch, '_') ? strchr(arch, '_') + 1 : arch;
}

bool lg_wants_relocatable(const lg_job *job) {
  bool wants = false;
  for (const char *const *at = job->desc.options; *at; at++) {
    const char *option = *at;
    if (takes_next(at)) at++;
    if (is_rdc(option)) wants = !strstr(*at, "false");
    wants |= !strcmp(option, "-dc") || !strcmp(option, "--device-c");
  }
  return wants;
}

/* Whether only the other compiler has the option, and this one needs nothing in its place. */
static bool is_needless(const char *option, bool nvcc) {
  if (!nvcc)
    return IS_OPTION(option, "O0", "O1", "O2", "O3", "expt-relaxed-constexpr", "extended-lambda",
                     "expt-extended-lambda");
  return is_rdc(option) ||
         IS_OPTION(option, "dc", "device-c", "default-device", "device-as-default", "device-int128",
                   "minimal", "no-cache", "no-source-include", "builtin-", "pch");
}

const char **lg_user_options(lg_arena *arena, const lg_job *job, bool nvcc, bool debug, int extra) {
  const char **list =
      lg_arena_alloc(arena, sizeof *list * (lg_list_length(job->desc.options) + extra + 2));
  if (!list) return NULL;
  const char **to = list, *standard = "-std=c++17";
  for (const char *const *at = job->desc.options; *at; at++) {
    const char *option = *at;
    size_t name = strcspn(option, "= ");
    if (takes_next(at))
      option = lg_format(arena, "%s=%s", option, *++at);
    else if (option[name] == ' ')
      option = lg_format(arena, "%.*s=%s", (int)name, option, option + name + 1);
    if (is_arch(option) || is_needless(option, nvcc)) continue;
    if (debug && IS_OPTION(option, "dopt", "Ofc", "Ofast")) continue;
    if (!IS_OPTION(option, "std"))
      *to++ = option;
    else if (!strstr(option, "c++11") && !strstr(option, "c++14")) /* the prelude needs C++17 */
      standard = option;
  }
  *to = standard;
  return list;
}
#endif
