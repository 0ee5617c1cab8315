/* Rewrites what NVRTC and nvcc print, which has the same form, as lugra's messages. */
#ifdef LUGRA_CUDA
#include "backend/cuda/compiler/translation.h"
#include "compile/text.h"

/* Whether the line speaks of the run and not of the user's code, as the closing count does. */
static bool is_noise(const char *line, size_t length) {
  return memmem(line, length, LG_UNIT_NAME "\".", strlen(LG_UNIT_NAME "\".")) ||
         lg_starts_with_any(
             line, LG_ONE_OF("Remark: ", "compilation terminated.", "Compilation terminated."));
}

/* Turns "name(12): error" into "name:12: error", which editors and Lua's own messages share.
 * Quoted source is indented, and stays as it is unless `brief` drops it. */
static void reformat(char *log, bool brief) {
  char *to = log;
  for (char *line = log, *end; *line; line = end) {
    end = line + strcspn(line, "\n");
    end += *end == '\n';
    size_t length = (size_t)(end - line);
    if (is_noise(line, length) || (brief && (*line == ' ' || *line == '\n'))) continue;
    char *close = *line == ' ' ? NULL : memmem(line, length, "): ", 3), *open = close;
    while (open && open > line && lg_is_digit(open[-1])) open--;
    bool has_line = open != close && open > line && open[-1] == '(';
    if (has_line) open[-1] = ':';
    for (const char *at = line; at < end; at++)
      if (!has_line || at != close) *to++ = *at;
  }
  while (to > log && to[-1] == '\n') to--;
  *to = '\0';
}

const char *lg_list_warnings(char *log) {
  reformat(log, true);
  return log;
}

void lg_list_errors(char *log) {
  lg_drop_warnings(log);
  reformat(log, false);
}

lugra_status lg_explain_name(const lg_job *job, const char *name, const char *errors) {
  const char *reason = strstr(errors, "error: ");
  reason = reason ? reason + strlen("error: ") : errors;
  return lg_fail(LUGRA_COMPILE_ERROR, "%s has no kernel '%.*s': %.*s", job->desc.name,
                 (int)strcspn(name, "\n"), name, (int)strcspn(reason, "\n"), reason);
}
#endif
