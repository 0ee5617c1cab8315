/* Keeps track of the files that a compiler reads for itself, such as the system's headers. The
 * cache's key cannot cover them, as they are known only afterwards. So an entry lists them, each
 * with a stamp that changes when the file does, and it is a hit only while all the stamps hold. */
#include "compile/cache/cache.h"

/* Returns 0 if there is no such file, or if it has changed since `before`, unless that is NULL. */
static uint64_t stamp_of(const char *path, const struct timespec *before) {
  struct stat about;
  if (stat(path, &about)) return 0;
  struct timespec changed = about.st_ctim;
  if (before && (changed.tv_sec != before->tv_sec ? changed.tv_sec > before->tv_sec
                                                  : changed.tv_nsec >= before->tv_nsec))
    return 0;
  uint64_t written = (uint64_t)about.st_mtim.tv_sec * 1000000000 + (uint64_t)about.st_mtim.tv_nsec;
  return (written ^ (uint64_t)about.st_size << 32) | 1;
}

lugra_status lg_note_input(lg_program *program, const char *path, const struct timespec *start) {
  lg_input input = {lg_format(&program->arena, "%s", path), stamp_of(path, start)};
  return LG_PUSH(program->inputs, input);
}

/* Reads a word of a Makefile in place, without its escapes, and moves `*at` past it. */
static char *read_word(char **at) {
  char *word = *at, *to = word, *from = word;
  for (; *from && *from != ' ' && *from != '\n'; *to++ = *from++)
    from += (from[0] == '\\' && (from[1] == ' ' || from[1] == '#')) ||
            (from[0] == '$' && from[1] == '$');
  *at = from + (*from != '\0');
  *to = '\0';
  return word;
}

lugra_status lg_note_inputs(lg_program *program, char *rule, const char *folder,
                            const struct timespec *start) {
  while (*rule) {
    const char *path = read_word(&rule);
    if (*path == '/' && strncmp(path, folder, strlen(folder)) != 0)
      LG_TRY(lg_note_input(program, path, start));
  }
  return LUGRA_OK;
}

bool lg_inputs_are_unchanged(const lg_program *program) {
  for (int i = 0; i < program->inputs.count; i++) {
    const lg_input *input = &program->inputs.at[i];
    if (!input->stamp || input->stamp != stamp_of(input->path, NULL)) return false;
  }
  return true;
}
