/* Lua's small objects. The collector frees them by the thousand, and malloc() spends more on
 * merging and splitting those than Lua does on making them. Here each size has a list of its free
 * blocks.
 *
 * A block keeps its size for good, so the pool is bounded. All else is the C library's. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { GRAIN = 16, LARGEST = 256, PAGE = 16 << 10, POOL = 64 << 20 };

typedef struct block {
  struct block *next;
} block;

/* The blocks of one size: those that were freed, and the rest of its newest page. */
typedef struct shelf {
  block *free;
  char *fresh, *end;
} shelf;

static _Alignas(GRAIN) char pool[POOL]; /* takes memory only as it is touched */
static atomic_size_t paged;
/* A C module may give this allocator to states on threads of its own. */
static _Thread_local shelf shelves[LARGEST / GRAIN + 1];

static size_t grains(size_t size) { return (size + GRAIN - 1) / GRAIN; }

static bool pooled(const void *memory) { return (uintptr_t)memory - (uintptr_t)pool < POOL; }

__attribute__((noinline)) static void *take(size_t size) {
  if (size > LARGEST) return malloc(size);
  shelf *from = &shelves[grains(size)];
  block *first = from->free;
  if (first) {
    from->free = first->next;
    return first;
  }
  size_t step = grains(size) * GRAIN;
  if (from->fresh == from->end) {
    size_t page = paged < POOL ? atomic_fetch_add(&paged, PAGE) : POOL;
    if (page >= POOL) return malloc(size);
    from->fresh = pool + page;
    from->end = from->fresh + PAGE / step * step;
  }
  from->fresh += step;
  return from->fresh - step;
}

static void put_back(block *memory, size_t size) {
  shelf *to = &shelves[grains(size)];
  memory->next = to->free;
  to->free = memory;
}

__attribute__((noinline)) static void *resize_slowly(void *old, size_t old_size, size_t size) {
  if (!size) { /* and so it is not of the pool */
    free(old);
    return NULL;
  }
  if (!pooled(old)) return realloc(old, size);
  if (grains(size) == grains(old_size)) return old;
  void *moved = take(size);
  if (!moved) return NULL;
  memcpy(moved, old, size < old_size ? size : old_size);
  put_back(old, old_size);
  return moved;
}

/* Making and freeing call nothing but in their tails, and so save no registers. */
static void *resize(void *data, void *old, size_t old_size, size_t size) {
  (void)data;
  if (!old) return size ? take(size) : NULL;
  if (size || !pooled(old)) return resize_slowly(old, old_size, size);
  put_back(old, old_size);
  return NULL;
}

void cli_use_heap(lua_State *L) {
#ifdef __SANITIZE_ADDRESS__ /* ASan must see each object come and go */
  return;
#endif
  lua_setallocf(L, resize, NULL);
}
