/* Under the checker, this decides whether each access of a kernel is allowed, and finds the source
 * line of one that is not. */
#include <dlfcn.h>
#include <link.h>

#include "backend/allowed_ranges.h"
#include "backend/cpu/compiler/compiler.h"
#include "backend/cpu/runtime/runner.h"

enum { CHUNK = 16 }; /* the bytes of one vector load in lugra's own kernel headers */

/* A thread-local variable is either shared memory or one of the built-in headers' own. */
typedef struct tls_variable {
  size_t offset, size;
  bool dynamic;
} tls_variable;

struct lg_image_map {
  lg_arena arena;
  lg_bytes binary;
  uintptr_t base; /* of its code, constants and globals */
  size_t size;
  LG_LIST(tls_variable) tls;
  size_t anchor, tls_size;
  bool allocates; /* its kernels call malloc() */
  bool wide;      /* they may load the whole aligned chunk that holds the end of an array */
};

/* ---- An image's own memory ------------------------------------------------------------------ */

static lugra_status add_symbol(lg_image_map *image_map, const Elf64_Sym *symbol, const char *name) {
  image_map->allocates |= symbol->st_shndx == SHN_UNDEF && lg_starts_with(name, "malloc");
  image_map->wide |= !strcmp(name, "lg_wide_loads");
  if (ELF64_ST_TYPE(symbol->st_info) != STT_TLS || !symbol->st_size) return LUGRA_OK;
  if (!strcmp(name, "lg_anchor")) image_map->anchor = symbol->st_value;
  image_map->tls_size = LG_MAX(image_map->tls_size, symbol->st_value + symbol->st_size);
  /* Every `extern __shared__` array is another name for the same memory, of this size. */
  bool dynamic = symbol->st_size == LG_MAX_SHARED;
  return LG_PUSH(image_map->tls, (tls_variable){symbol->st_value, symbol->st_size, dynamic});
}

static lugra_status read_image_map(lg_image_map *image_map, void *library) {
  struct link_map *map;
  lg_elf object;
  if (dlinfo(library, RTLD_DI_LINKMAP, &map)) return lg_fail(LUGRA_DEVICE_ERROR, "%s", dlerror());
  image_map->base = map->l_addr;
  LG_TRY(lg_elf_read(&image_map->arena, (char *)image_map->binary.data, image_map->binary.size,
                     &object));
  for (size_t i = 0; i < object.section_count; i++) {
    const Elf64_Shdr *header = object.sections[i].header;
    if ((header->sh_flags & (SHF_ALLOC | SHF_TLS)) == SHF_ALLOC)
      image_map->size = LG_MAX(image_map->size, header->sh_addr + header->sh_size);
  }
  for (size_t i = 0; i < object.symbol_count; i++)
    LG_TRY(add_symbol(image_map, &object.symbols[i], object.names + object.symbols[i].st_name));
  return LUGRA_OK;
}

lugra_status lg_image_map_create(void *library, lg_bytes binary, lg_image_map **image_map) {
  *image_map = calloc(1, sizeof **image_map);
  if (!*image_map) return lg_no_memory();
  (*image_map)->binary = binary;
  return read_image_map(*image_map, library);
}

void lg_image_map_destroy(lg_image_map *image_map) {
  if (!image_map) return;
  lg_arena_free(&image_map->arena);
  free(image_map->tls.at);
  free(image_map);
}

/* ---- Accesses ------------------------------------------------------------------------------- */

/* Whether an access is to the thread's stack, the launch's arguments or the runner's own state. */
static bool is_threads_own(const lg_runner *runner, const lg_allowed_ranges *allowed,
                           lg_kernel_access access) {
  return lg_inside(access, (uintptr_t)runner, sizeof *runner) ||
         lg_inside(access, (uintptr_t)runner->block.arguments, allowed->arguments) ||
         lg_on_stack(runner, access.address, (uintptr_t)__builtin_frame_address(0));
}

static bool shares_a_chunk(const lg_allowed_ranges *allowed, lg_kernel_access access) {
  for (int i = 0; i < allowed->arrays.count; i++) {
    uintptr_t begin = allowed->arrays.at[i].begin / CHUNK * CHUNK;
    uintptr_t end = (allowed->arrays.at[i].end + CHUNK - 1) / CHUNK * CHUNK;
    if (lg_inside(access, begin, end - begin)) return true;
  }
  return false;
}

static size_t size_of(const tls_variable *variable, const lg_allowed_ranges *allowed) {
  return variable->dynamic ? allowed->shared : variable->size;
}

/* Returns the thread-local variable that contains an offset, or else the nearest one. */
static const tls_variable *nearest_variable(const lg_image_map *image_map,
                                            const lg_allowed_ranges *allowed, intptr_t offset) {
  const tls_variable *nearest = NULL;
  intptr_t least = LG_SHARED_SPACING;
  for (int i = 0; i < image_map->tls.count && least; i++) {
    const tls_variable *variable = &image_map->tls.at[i];
    intptr_t start = (intptr_t)variable->offset, end = start + (intptr_t)size_of(variable, allowed);
    intptr_t gap = offset < start ? start - offset : offset < end ? 0 : offset - end + 1;
    if (gap >= least || (gap && variable->offset < LG_SHARED_SPACING)) continue;
    least = gap;
    nearest = variable;
  }
  return nearest;
}

static bool near_an_array(const lg_allowed_ranges *allowed, lg_kernel_access access) {
  for (int i = 0; i < allowed->arrays.count; i++)
    if (access.address >= allowed->arrays.at[i].floor &&
        access.address < allowed->arrays.at[i].ceiling)
      return true;
  return false;
}

int lg_inspect_access(lg_block *block, const void *address, unsigned long size, int write,
                      const char *anchor, char *report) {
  const lg_runner *runner = (lg_runner *)((char *)block - offsetof(lg_runner, block));
  const lg_allowed_ranges *allowed = runner->device->allowed;
  const lg_image_map *image_map = runner->device->image_map;
  lg_kernel_access access = {(uintptr_t)address, size, write};
  if (!allowed || is_threads_own(runner, allowed, access) || lg_is_allowed(allowed, access) ||
      lg_inside(access, image_map->base, image_map->size))
    return true;
  if (image_map->wide && !write && shares_a_chunk(allowed, access)) return true;

  uintptr_t tls = (uintptr_t)anchor - image_map->anchor;
  bool near = near_an_array(allowed, access);
  const tls_variable *variable =
      near ? NULL : nearest_variable(image_map, allowed, (intptr_t)(access.address - tls));
  if (variable && lg_inside(access, tls + variable->offset, size_of(variable, allowed)))
    return true;
  bool in_tls = access.address - tls < image_map->tls_size;
  if (!in_tls && (allowed->any_array ? !lg_allocation_violated(allowed, access)
                                     : image_map->allocates && !near))
    return true;
  if (variable && !lg_allocation_violated(allowed, access))
    snprintf(report, LG_REPORT_SIZE, "%s %lu byte%s outside %s, at byte %td of its %zu",
             write ? "wrote" : "read", size, size == 1 ? "" : "s",
             variable->dynamic ? "its dynamic shared memory" : "a __shared__ variable",
             (ptrdiff_t)(access.address - tls - variable->offset), size_of(variable, allowed));
  else
    lg_explain_access(allowed, access, report, LG_REPORT_SIZE);
  return false;
}

/* ---- Lines ---------------------------------------------------------------------------------- */

/* addr2line lists the places at which an instruction was inlined, from the innermost out. The
 * first that is not in a header of ours is the one that a user can mend. */
static void choose_line(char *places, char *text, size_t size) {
  const char *chosen = NULL;
  char *rest;
  for (char *place = strtok_r(places, "\n", &rest); place; place = strtok_r(NULL, "\n", &rest)) {
    char *note = strstr(place, " (discriminator"), *ours = strstr(place, LG_OWN_HEADERS "/");
    if (note) *note = '\0';
    if (!ours) {
      chosen = strncmp(place, "./", 2) ? place : place + 2;
      break;
    }
    if (!chosen) chosen = ours + sizeof LG_OWN_HEADERS;
  }
  snprintf(text, size, "\n  at %s", chosen ? chosen : "an unknown line");
}

static lugra_status ask_addr2line(lg_arena *arena, const lg_image_map *image_map,
                                  const char *folder, size_t offset, char **places) {
  char program[PATH_MAX];
  if (!lg_tool_find("addr2line", program)) return lg_invalid("addr2line is not on PATH");
  const char *image = lg_format(arena, "%s/image", folder);
  bool succeeded;
  LG_TRY(lg_folder_write(arena, image, image_map->binary));
  const char *words[] = {program, "-i", "-e", image, lg_format(arena, "0x%zx", offset), NULL};
  LG_TRY(lg_tool_run(arena, words, folder, places, &succeeded));
  return succeeded ? LUGRA_OK : lg_invalid("addr2line failed");
}

void lg_find_line(const lg_image_map *image_map, const void *from, char *text, size_t size) {
  LG_LOCAL_ARENA arena = {0};
  const char *folder;
  char *places = NULL;
  lugra_status status = lg_folder_create(&arena, &folder);
  if (!status) {
    status =
        ask_addr2line(&arena, image_map, folder, (uintptr_t)from - 1 - image_map->base, &places);
    lg_folder_remove(folder);
  }
  if (status)
    snprintf(text, size, "\n  at an unknown line: %s", lugra_error());
  else
    choose_line(places, text, size);
}
