/* Finds and runs another program, such as a compiler, with no shell between. The program works in a
 * private temporary folder, which the caller creates, fills and removes. */
#ifndef LG_TOOL_H
#define LG_TOOL_H

#include <limits.h>

#include "compile/compile.h"

typedef LG_LIST(const char *) lg_argv;

/* Looks for a program on PATH, unless its name has a slash. `path` gets an absolute path. */
bool lg_tool_find(const char *name, char path[PATH_MAX]);

/* Runs a program in `folder` and waits for it. `arguments` start with the program and end with
 * NULL. `*log` gets all that the program printed, in `arena`. If the host program reaps children
 * itself, the exit status is lost, and a log with no error in it counts as success. */
lugra_status lg_tool_run(lg_arena *arena, const char *const *arguments, const char *folder,
                         char **log, bool *succeeded);

lugra_status lg_folder_create(lg_arena *arena, const char **folder);
/* Writes a file, and creates the folders on its path. */
lugra_status lg_folder_write(lg_arena *arena, const char *path, lg_bytes contents);
/* Reads a file into the arena. A NUL follows the `size` bytes. */
lugra_status lg_folder_read(lg_arena *arena, const char *path, char **data, size_t *size);
void lg_folder_remove(const char *folder);

#endif
