/* Chooses the compiler's flags, and runs the two passes that compiler.h describes. */
#include <sys/stat.h>
#include <unistd.h>

#include "backend/cpu/compiler/compiler.h"
#include "backend/cpu/include/lg_abi.h"
#include "backend/cpu/machine.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define BUILT_IN_HEADERS "src/backend/cpu/include/"

/* Flags for any compiler, for g++ alone and for clang alone; each list has spaces between them. */
typedef struct flags {
  const char *any, *gcc, *clang;
} flags;

/* As with NVRTC, a source sees no system header, and a cast pointer may alias anything. */
static const flags both_passes = {
    "-x c++ -std=c++17 -nostdinc -pipe -fPIC -fsigned-char -fno-exceptions -fno-rtti "
    "-fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=fast "
    "-fno-builtin-printf -fno-threadsafe-statics -fno-stack-protector -fcf-protection=none "
    "-fvisibility=hidden -march=native -Wno-narrowing",
    "-fno-extern-tls-init -fno-gnu-unique -fmax-errors=10 -ftrack-macro-expansion=0 "
    "-fno-diagnostics-show-caret",
    "-ferror-limit=10 -fno-caret-diagnostics -Wno-invalid-noreturn -Wno-register"};

/* clang would not describe the parameters of a kernel that has no instruction, so the sanitizer
 * gives an empty one a trap. overflow.c says why g++ gets -ftrapv. */
static const flags reflection_pass = {
    "-DLG_REFLECTION_PASS -c -O0 -g -gdwarf-4 -gz=none -ffunction-sections -fdata-sections "
    "-fstack-usage -fno-asynchronous-unwind-tables -Wuninitialized",
    "-ftrapv -femit-class-debug-always",
    "-fstandalone-debug -fsanitize=unreachable -fsanitize-trap=unreachable"};

/* For g++:
 * - A kernel's out-of-line copy is never called, and -fwhole-program leaves it out.
 * - TLS descriptors are several times faster than the default way to threadIdx and shared memory.
 *   lg_allocate_tls in include/lg_entries.h makes them safe.
 * - Joining neighbouring stores would count as taking threadIdx's address, after which any store
 *   might change it, and no loop over threads would be vectorised.
 * - With the tests of `i < n && j < m` kept apart, both can be lifted out of such a loop.
 * For clang: kernels shuffle variables that only some lanes have set, and it would conclude that
 * the other lanes do not exist. */
static const flags final_pass = {
    "-w -fstack-clash-protection -fno-plt -shared -nostdlib "
    "-Wl,-z,defs,-z,noexecstack,-z,separate-code",
    "-fwhole-program -mtls-dialect=gnu2 -fno-tree-slp-vectorize -fno-store-merging "
    "--param=logical-op-non-short-circuit=0 --param=vect-max-version-for-alias-checks=32",
    "-ftrivial-auto-var-init=pattern"};

/* The compiler sees the loop over threads and a thread's code together. Were it to assume that the
 * thread does nothing that C++ leaves undefined, it could cut that loop short or run off the end of
 * a function. g++ lets a function end without a `return` only when it sanitizes unreachable code.
 * overflow.c decides whether to add -fwrapv. lugra's own kernels need none of these. */
static const flags defined_behaviour = {
    "-fno-delete-null-pointer-checks -fno-finite-loops",
    "-fno-aggressive-loop-optimizations -fno-isolate-erroneous-paths-dereference "
    "-fsanitize=unreachable",
    "-fno-strict-return"};

/* include/lg_divide.h defines the wrapped functions. clang must use the system's assembler, for the
 * macros of that header. */
static const flags for_division = {
    "-Wl,--wrap=__divti3,--wrap=__modti3,--wrap=__udivti3,--wrap=__umodti3,--wrap=__divmodti4,"
    "--wrap=__udivmodti4",
    "", "-fno-integrated-as -Xclang -target-feature -Xclang -idivq-to-divl"};

static const flags for_speed = {"-O3", "", ""};

/* These make each variable's address a 64-bit field, and keep the relocations that say where those
 * fields are, so that runtime/bind.c can change them. */
static const flags for_binding = {"-Wl,--emit-relocs", "-mcmodel=medium -mlarge-data-threshold=0",
                                  "-mcmodel=large"};

/* The checker uses AddressSanitizer's instrumentation, as a call for each access, and
 * include/lg_check.h defines the functions that it calls. The code is optimised only so far that
 * each access keeps its source line, and a multiply and an add still fuse. */
static const flags for_checking = {
    "-DLG_CHECKED -O1 -g -gdwarf-4 -gz=none -fsanitize=kernel-address,integer-divide-by-zero "
    "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset",
    "-fno-tree-loop-optimize -fno-tree-loop-im -fno-tree-sink -fexpensive-optimizations "
    "-fno-var-tracking "
    "-fsanitize=bounds --param=asan-stack=0 "
    "--param=asan-globals=0 --param=asan-instrumentation-with-call-threshold=0",
    "-fsanitize=array-bounds -mllvm -disable-licm-promotion -mllvm -asan-stack=0 -mllvm "
    "-asan-globals=0 "
    "-mllvm -asan-instrumentation-with-call-threshold=0"};

/* ThreadSanitizer's instrumentation tells volatile accesses from others. reflection.c looks for
 * its calls, and include/lg_volatile.h defines the functions that it calls. */
static const flags volatile_hooks = {
    "-fno-sanitize=kernel-address -fsanitize=thread", "--param=tsan-distinguish-volatile=1",
    "-mllvm -tsan-distinguish-volatile -mllvm -tsan-instrument-atomics=0 "
    "-mllvm -tsan-instrument-memintrinsics=0"};

static const flags without_lockstep = {"", "--param=tsan-instrument-func-entry-exit=0",
                                       "-mllvm -tsan-instrument-func-entry-exit=0"};

static const flags with_lockstep = {"-DLG_LOCKSTEP -O0", "-fsanitize-coverage=trace-pc",
                                    "-fsanitize-coverage=bb,trace-pc,no-prune"};

static const flags libraries = {"-x none -Wl,--as-needed -lm -lc -lgcc", "", ""};

typedef struct build {
  const lg_job *job;
  lg_arena arena;
  lg_toolchain toolchain;
  const char *folder;
  lg_argv options, command;
  char *log; /* what the latest pass printed */
  lg_reflection reflection;
  bool wraps; /* signed integers wrap around */
} build;

static const char *path_of(build *build, const char *name) {
  return lg_format(&build->arena, "%s/%s", build->folder, name);
}

static lugra_status write_header(build *build, const char *name, const char *text) {
  const char *path = lg_format(&build->arena, "%s/include/%s", build->folder, name);
  return lg_folder_write(&build->arena, path, (lg_bytes){text, strlen(text)});
}

/* The user's headers are written last, so that they replace ours of the same name. */
static lugra_status write_headers(build *build) {
  for (const lg_file *file = lg_files; file->path; file++)
    if (lg_starts_with(file->path, BUILT_IN_HEADERS))
      LG_TRY(write_header(build, file->path + strlen(BUILT_IN_HEADERS), file->text));
  for (const lg_file *file = build->job->builtins; file->path; file++)
    LG_TRY(write_header(build, file->path, file->text));
  for (const char *const *header = build->job->desc.headers; *header; header += 2)
    LG_TRY(write_header(build, header[0], header[1]));
  return LUGRA_OK;
}

static lugra_status add_flags(build *build, const flags *flags) {
  const char *own = build->toolchain.clang ? flags->clang : flags->gcc;
  char *words = (char *)lg_format(&build->arena, "%s %s", flags->any, own), *rest;
  LG_TRY(lg_arena_status(&build->arena));
  for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
    LG_TRY(LG_PUSH(build->command, word));
  return LUGRA_OK;
}

/* lugra's own kernel headers load whole aligned chunks, and ignore what lies outside the array. */
static bool loads_widely(const lugra_compile_desc *desc) {
  static const char ours[] = "<lugra/";
  bool found = strstr(strstr(desc->source, ours) + 1, ours); /* the first is the prelude */
  for (const char *const *header = desc->headers; *header; header += 2)
    found |= strstr(header[1], ours) != NULL;
  return found;
}

static lugra_status add_checks(build *build) {
  lg_arena *arena = &build->arena;
  LG_TRY(add_flags(build, &for_checking));
  if (loads_widely(&build->job->desc)) LG_TRY(LG_PUSH(build->command, "-DLG_WIDE_LOADS"));
  LG_TRY(LG_PUSH(build->command, "-fdebug-prefix-map=/proc/self/cwd=."));
  return LG_PUSH(build->command,
                 lg_format(arena, "-fdebug-prefix-map=%s/include=" LG_OWN_HEADERS, build->folder));
}

static lugra_status add_reflection_flags(build *build) {
  if (build->toolchain.clang) return LUGRA_OK;
  return LG_PUSH(build->command,
                 lg_format(&build->arena, "-fdump-tree-ssa-raw=%s/listing", build->folder));
}

/* Whether the source is one of lugra's own .cu files. They do nothing that is undefined. */
static bool is_built_in(const char *source) {
  const char *name = strstr(source, "#include <lugra/ops/");
  return name && !strncmp(name + strcspn(name, "."), ".cu>", strlen(".cu>"));
}

static lugra_status add_final_flags(build *build) {
  LG_TRY(add_flags(build, &for_division));
  if (!is_built_in(build->job->desc.source)) LG_TRY(add_flags(build, &defined_behaviour));
  if (build->job->bindable) LG_TRY(add_flags(build, &for_binding));
  if (build->wraps) LG_TRY(LG_PUSH(build->command, "-fwrapv"));
  LG_TRY(build->job->checked ? add_checks(build) : add_flags(build, &for_speed));
  return build->reflection.uses_volatile ? LG_PUSH(build->command, "-DLG_VOLATILE") : LUGRA_OK;
}

static lugra_status write_command(build *build, const flags *pass) {
  lg_arena *arena = &build->arena;
  lg_argv *command = &build->command;
  command->count = 0;
  LG_TRY(LG_PUSH(*command, build->toolchain.path));
  LG_TRY(add_flags(build, &both_passes));
  LG_TRY(add_flags(build, pass));
  LG_TRY(pass == &final_pass ? add_final_flags(build) : add_reflection_flags(build));
  if (pass == &reflection_pass || build->reflection.uses_volatile) {
    LG_TRY(add_flags(build, &volatile_hooks));
    LG_TRY(add_flags(build, build->reflection.lockstep ? &with_lockstep : &without_lockstep));
  }
  for (int i = 0; i < build->options.count; i++) LG_TRY(LG_PUSH(*command, build->options.at[i]));
  LG_TRY(LG_PUSH(*command, lg_format(arena, "-I%s/include", build->folder)));
  for (const char *const *folder = build->job->desc.include; *folder; folder++)
    LG_TRY(LG_PUSH(*command, lg_format(arena, "-I%s", *folder)));
  LG_TRY(LG_PUSH(*command, lg_format(arena, "-o%s/output", build->folder)));
  LG_TRY(LG_PUSH(*command, path_of(build, "unit.cpp")));
  if (pass == &final_pass) LG_TRY(add_flags(build, &libraries));
  return LG_PUSH(*command, NULL);
}

/* Compiles the source followed by `tail`, and reads the compiler's output file into `owner`. */
static lugra_status run_pass(build *build, const flags *pass, const char *tail, lg_arena *owner,
                             char **output, size_t *size) {
  lg_arena *arena = &build->arena;
  const char *made = path_of(build, "output");
  /* The blank line ends the source's last line, even if that has a trailing backslash. */
  const char *unit =
      lg_format(arena, "#include <lg_cuda.h>\n%s\n\n%s", build->job->desc.source, tail);
  LG_TRY(lg_folder_write(arena, path_of(build, "unit.cpp"), (lg_bytes){unit, strlen(unit)}));
  LG_TRY(write_command(build, pass));
  bool succeeded;
  LG_TRY(lg_tool_run(arena, build->command.at, build->folder, &build->log, &succeeded));
  if (succeeded) return lg_folder_read(owner, made, output, size);
  return lg_diagnose(arena, build->job->desc.name, build->folder, build->log);
}

/* -fstack-usage writes a line for each function: its place and name, a tab, and its bytes. */
static lugra_status check_frames(build *build) {
  const char *path = path_of(build, "output.su");
  char *lines, *rest;
  size_t size;
  if (access(path, F_OK)) return LUGRA_OK;
  LG_TRY(lg_folder_read(&build->arena, path, &lines, &size));
  for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
    int length = (int)strcspn(line, "\t");
    long long bytes = strtoll(line + length, NULL, 10);
    if (bytes <= LG_MAX_LOCAL) continue;
    /* clang names the file that it was given, whatever #line says. */
    const char *unit = path_of(build, "unit.cpp");
    int skip = strncmp(line, unit, strlen(unit)) ? 0 : (int)strlen(unit);
    return lg_fail(LUGRA_COMPILE_ERROR,
                   "%s%.*s: error: it has %lld bytes of local variables, and a thread may have %d",
                   skip ? build->job->desc.name : "", length - skip, line + skip, bytes,
                   LG_MAX_LOCAL);
  }
  return LUGRA_OK;
}

static lugra_status choose_wrapping(build *build) {
  const char *path = path_of(build, "listing");
  char *listing;
  size_t size;
  build->wraps = !is_built_in(build->job->desc.source);
  if (!build->wraps || build->job->checked || access(path, F_OK)) return LUGRA_OK;
  LG_TRY(lg_folder_read(&build->arena, path, &listing, &size));
  build->wraps = lg_needs_wrapping(listing);
  return LUGRA_OK;
}

static lugra_status run_passes(build *build, lg_program *program) {
  lg_arena *arena = &build->arena;
  lg_reflection *reflection = &build->reflection;
  reflection->arena = arena;
  char *output;
  size_t size;
  LG_TRY(write_headers(build));
  const char *request = lg_reflection_request(arena, build->job->desc.kernels);
  LG_TRY(run_pass(build, &reflection_pass, request, arena, &output, &size));
  lg_keep_warnings(program, &build->toolchain, build->folder, build->log);
  LG_TRY(check_frames(build));
  LG_TRY(choose_wrapping(build));
  LG_TRY(lg_elf_read(arena, output, size, &reflection->object));
  LG_TRY(lg_reflection_read(reflection, build->job, program));
  LG_TRY(lg_arena_status(&program->arena));
  const char *entries = lg_write_entries(reflection, program);
  if (!entries) return lg_no_memory();
  LG_TRY(run_pass(build, &final_pass, entries, &program->arena, &output, &size));
  program->binary = (lg_bytes){output, size};
  return LUGRA_OK;
}

lugra_status lg_cpu_compile(const lg_job *job, lg_program *program) {
  build build = {.job = job};
  if (*job->linked)
    return lg_fail(LUGRA_UNAVAILABLE, "%s: linking several files needs a GPU", job->desc.name);
  lugra_status status = lg_translate_options(job->desc.options, &build.options);
  if (!status) status = lg_toolchain_find(&build.toolchain);
  if (!status) status = lg_folder_create(&build.arena, &build.folder);
  if (!status) {
    status = run_passes(&build, program);
    lg_folder_remove(build.folder);
  }
  free(build.options.at);
  free(build.command.at);
  lg_arena_free(&build.arena);
  return status;
}

static uint64_t mix(uint64_t hash, const char *text) {
  return XXH3_64bits_withSeed(text, strlen(text), hash);
}

lugra_status lg_cpu_identify(const lg_job *job, char *text, size_t size) {
  (void)job;
  lg_toolchain toolchain;
  struct stat about = {0};
  LG_TRY(lg_toolchain_find(&toolchain));
  stat(toolchain.real, &about);
  char features[4096];
  lg_cpu_property("flags", features, sizeof features); /* these decide -march=native */
  uint64_t hash = mix(0, features);
  const flags lists[] = {both_passes,      reflection_pass, final_pass,   defined_behaviour,
                         for_speed,        for_binding,     for_checking, volatile_hooks,
                         without_lockstep, with_lockstep,   libraries,    for_division};
  for (int i = 0; i < LG_COUNT(lists); i++)
    hash = mix(mix(hash, lists[i].any), toolchain.clang ? lists[i].clang : lists[i].gcc);
  for (const lg_file *file = lg_files; file->path; file++)
    if (lg_starts_with(file->path, BUILT_IN_HEADERS)) hash = mix(hash, file->text);
  snprintf(text, size, "%s\n%lld bytes, %lld.%09ld, %016llx", toolchain.real,
           (long long)about.st_size, (long long)about.st_mtim.tv_sec, about.st_mtim.tv_nsec,
           (unsigned long long)hash);
  return LUGRA_OK;
}
