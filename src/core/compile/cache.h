/* The disk cache of programs. It is an aid: where it cannot be used, programs are compiled. */
#ifndef LG_CACHE_H
#define LG_CACHE_H

#include "core/program.h"

typedef struct lg_key {
  uint64_t high, low;
} lg_key;

/* Fills a zeroed program, or leaves it so and returns false. */
bool lg_cache_load(lg_key key, lg_program *program);
void lg_cache_store(lg_key key, const lg_program *program);

/* A program as bytes that the caller frees, and back. The program that is read points into `bytes`,
 * which are aligned as by malloc. Both return false on failure. */
bool lg_program_write(const lg_program *program, void **bytes, size_t *size);
bool lg_program_read(lg_program *program, lg_bytes bytes);

#endif
