#include "base/arena.h"

#include <stdarg.h>

void *lg_arena_adopt(lg_arena *arena, void *block) {
  if (block && !LG_PUSH(arena->blocks, block)) return block;
  free(block);
  arena->failed = true;
  (void)lg_no_memory();
  return NULL;
}

void *lg_arena_alloc(lg_arena *arena, size_t size) {
  return lg_arena_adopt(arena, calloc(1, LG_MAX(size, 1)));
}

char *lg_arena_copy(lg_arena *arena, const void *data, size_t size) {
  char *copy = lg_arena_alloc(arena, size + 1);
  if (copy && size) memcpy(copy, data, size);
  return copy;
}

const char *lg_format(lg_arena *arena, const char *format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, arguments);
  char *text = lg_arena_adopt(arena, length < 0 ? NULL : malloc((size_t)length + 1));
  if (text) vsnprintf(text, (size_t)length + 1, format, again);
  va_end(again);
  va_end(arguments);
  return text ? text : "";
}

void lg_arena_take(lg_arena *arena, lg_arena *from) {
  arena->failed |= from->failed || LG_RESERVE(arena->blocks, from->blocks.count);
  while (!arena->failed && from->blocks.count)
    arena->blocks.at[arena->blocks.count++] = from->blocks.at[--from->blocks.count];
}

void lg_arena_free(lg_arena *arena) {
  for (int i = 0; i < arena->blocks.count; i++) free(arena->blocks.at[i]);
  free(arena->blocks.at);
  *arena = (lg_arena){0};
}
