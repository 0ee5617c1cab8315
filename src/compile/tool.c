#include "compile/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compile/text.h"

/* ---- The folder ----------------------------------------------------------------------------- */

/* A parent folder is safe if it is sticky or only its owner can write it. Otherwise another user
 * could replace our files. */
static bool keeps_others_out(const char *parent) {
  struct stat about;
  if (stat(parent, &about)) return false;
  if (about.st_mode & S_ISVTX || !(about.st_mode & (S_IWGRP | S_IWOTH))) return true;
  errno = EPERM;
  return false;
}

lugra_status lg_folder_create(lg_arena *arena, const char **folder) {
  const char *parents[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
  for (int i = 0; i < LG_COUNT(parents); i++) {
    if (!parents[i] || *parents[i] != '/' || !keeps_others_out(parents[i])) continue;
    *folder = lg_format(arena, "%s/lugra-XXXXXX", parents[i]);
    LG_TRY(lg_arena_status(arena));
    if (mkdtemp((char *)*folder)) return LUGRA_OK;
  }
  return lg_fail(
      LUGRA_UNAVAILABLE,
      "cannot make a folder to compile in: %s; set TMPDIR to one that only you can write",
      strerror(errno));
}

static int create_file(char *path) {
  int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (file >= 0 || errno != ENOENT) return file;
  lg_make_parents(path);
  return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

lugra_status lg_folder_write(lg_arena *arena, const char *path, lg_bytes contents) {
  char *copy = lg_arena_copy(arena, path, strlen(path));
  LG_TRY(lg_arena_status(arena));
  int file = create_file(copy);
  int error = file >= 0 && lg_write_all(file, contents) ? 0 : errno;
  if (file >= 0 && close(file) && !error) error = errno;
  if (!error) return LUGRA_OK;
  return lg_fail(LUGRA_UNAVAILABLE, "cannot write %s to a temporary folder: %s", basename(path),
                 strerror(error));
}

lugra_status lg_folder_read(lg_arena *arena, const char *path, char **data, size_t *size) {
  LG_TRY(lg_read_file(path, data, size));
  return lg_arena_adopt(arena, *data) ? LUGRA_OK : LUGRA_OUT_OF_MEMORY;
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *place) {
  (void)about, (void)type, (void)place;
  remove(path);
  return 0;
}

void lg_folder_remove(const char *folder) { nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

/* ---- The program ---------------------------------------------------------------------------- */

static bool try_path(char path[PATH_MAX], const char *folder, int length, const char *name) {
  char here[PATH_MAX] = "";
  if (*(length ? folder : name) != '/' && !getcwd(here, sizeof here)) return false;
  struct stat about;
  int size = snprintf(path, PATH_MAX, "%s%s%.*s%s%s", here, *here ? "/" : "", length, folder,
                      length ? "/" : "", name);
  return size < PATH_MAX && !stat(path, &about) && S_ISREG(about.st_mode) && !access(path, X_OK);
}

bool lg_tool_find(const char *name, char path[PATH_MAX]) {
  if (strchr(name, '/')) return try_path(path, "", 0, name);
  const char *folders = getenv("PATH");
  if (!folders) folders = "/usr/local/bin:/usr/bin:/bin";
  for (size_t length; *folders; folders += length + (folders[length] == ':')) {
    length = strcspn(folders, ":");
    if (length && try_path(path, folders, (int)length, name)) return true;
  }
  return false;
}

/* Returns the host's environment without the variables that would load a library into the
 * compiler, or change its output without changing the cache's key. The locale is C, because
 * lugra reads English messages. */
static const char **child_environment(lg_arena *arena) {
  const char *const *dropped = LG_ONE_OF("CPATH=", "CPLUS_INCLUDE_PATH=", "DEPENDENCIES_OUTPUT=",
                                         "LD_PRELOAD=", "LC_ALL=", "LANGUAGE=", "PWD=", "TMPDIR=");
  int count = lg_list_length((const char *const *)environ);
  const char **list = lg_arena_alloc(arena, sizeof *list * (count + 4)), **at = list;
  if (!list) return NULL;
  for (int i = 0; i < count; i++)
    if (!lg_starts_with_any(environ[i], dropped)) *at++ = environ[i];
  *at++ = "LC_ALL=C";
  *at++ = "PWD=/proc/self/cwd"; /* so that debugging information need not name the folder */
  *at = "TMPDIR=.";             /* nvcc gives this to a shell, so it must not be the user's text */
  return list;
}

/* Returns an errno value. */
static int spawn(const char *const *arguments, const char *const *environment, const char *folder,
                 const char *log, pid_t *child) {
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t none, reset;
  sigemptyset(&none);
  sigemptyset(&reset);
  sigaddset(&reset, SIGCHLD); /* if the host ignores it, the compiler cannot wait for its own */
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &reset);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  posix_spawn_file_actions_init(&files);
  int error = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!error)
    error = posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log,
                                             O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (!error) error = posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  if (!error) error = posix_spawn_file_actions_addchdir_np(&files, folder);
  if (!error)
    error = posix_spawn(child, arguments[0], &files, &attributes, (char *const *)arguments,
                        (char *const *)environment);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  return error;
}

lugra_status lg_tool_run(lg_arena *arena, const char *const *arguments, const char *folder,
                         char **log, bool *succeeded) {
  const char **environment = child_environment(arena), *path = lg_format(arena, "%s/log", folder);
  LG_TRY(lg_arena_status(arena));
  pid_t child, ended;
  int error = spawn(arguments, environment, folder, path, &child), how = 0;
  if (error)
    return lg_fail(error == ENOMEM ? LUGRA_OUT_OF_MEMORY : LUGRA_UNAVAILABLE, "cannot run %s: %s",
                   arguments[0], strerror(error));
  do ended = waitpid(child, &how, 0);
  while (ended < 0 && errno == EINTR);
  if (WIFSIGNALED(how))
    return lg_fail(LUGRA_COMPILE_ERROR, "%s was ended by signal %d", arguments[0], WTERMSIG(how));
  size_t size;
  LG_TRY(lg_folder_read(arena, path, log, &size));
  *succeeded = ended < 0 ? !strstr(*log, "error:") && !strstr(*log, " error   :") &&
                               !strstr(*log, " fatal   :")
                         : WEXITSTATUS(how) == 0;
  return LUGRA_OK;
}
