/* An arena owns many host allocations, and frees them all together. */
#ifndef LG_ARENA_H
#define LG_ARENA_H

#include "base/base.h"

/* A zeroed lg_arena is empty and ready to use. */
typedef struct lg_arena {
  LG_LIST(void *) blocks;
  bool failed; /* some allocation has failed since the arena was empty */
} lg_arena;

/* If there is no memory, these set the error message and return NULL. */
void *lg_arena_alloc(lg_arena *arena, size_t size);                  /* zeroed */
char *lg_arena_copy(lg_arena *arena, const void *data, size_t size); /* with a NUL after it */
void *lg_arena_adopt(lg_arena *arena, void *block); /* takes over a block from malloc() */

/* Formats a string in the arena. If there is no memory it returns "", so that a caller can build
 * text in many steps and call lg_arena_status() once. */
const char *lg_format(lg_arena *arena, const char *format, ...) LG_PRINTF(2, 3);

static inline lugra_status lg_arena_status(const lg_arena *arena) {
  return arena->failed ? lg_no_memory() : LUGRA_OK;
}

/* Moves all that `from` owns to `arena`. If there is no memory, `arena` records the failure. */
void lg_arena_take(lg_arena *arena, lg_arena *from);

void lg_arena_free(lg_arena *arena);

/* The type of a local arena, which is freed at the end of its block. */
#define LG_LOCAL_ARENA __attribute__((cleanup(lg_arena_free))) lg_arena

#endif
