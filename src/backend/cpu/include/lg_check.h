// Under the checker, the compiler's sanitizers call these hooks before each access and index.
// The hooks ask the library, which knows the launch's arrays. The sanitizers' own runtime would
// not do: it knows only allocations, and must be in a process from its start.
#pragma once

// The library finds shared memory by its distance from this.
extern "C" {
__attribute__((__used__, __retain__)) LG_OWN_THREAD char lg_anchor;
#ifdef LG_WIDE_LOADS
__attribute__((__used__, __retain__)) char lg_wide_loads;
#endif
}

LG_UNCHECKED static void lg_fail_at(const char *what, void *from) {
  lg_this_block->failed_at = from;
  lg_fail(what);
}

LG_UNCHECKED static void lg_inspect(const void *address, size_t size, bool write, void *from) {
  char what[LG_REPORT_SIZE];
  lg_block *block = lg_this_block;
  if (block && size && !block->inspect(block, address, size, write, &lg_anchor, what))
    lg_fail_at(what, from);
}

#define LG_ACCESS_HOOKS(suffix, size, ...)                     \
  LG_HOOK(void, __asan_load##suffix##_noabort, __VA_ARGS__) {  \
    lg_inspect(address, size, false, LG_CALLER);               \
  }                                                            \
  LG_HOOK(void, __asan_store##suffix##_noabort, __VA_ARGS__) { \
    lg_inspect(address, size, true, LG_CALLER);                \
  }

LG_ACCESS_HOOKS(1, 1, void *address)
LG_ACCESS_HOOKS(2, 2, void *address)
LG_ACCESS_HOOKS(4, 4, void *address)
LG_ACCESS_HOOKS(8, 8, void *address)
LG_ACCESS_HOOKS(16, 16, void *address)
LG_ACCESS_HOOKS(N, size, void *address, size_t size)

LG_HOOK(void, __asan_handle_no_return, void) {}

// The linker sends the C library's copies and fills here.
void *lg_real_memmove(void *to, const void *from, size_t size) __asm__("__real_memmove");
void *lg_real_memset(void *to, int byte, size_t size) __asm__("__real_memset");

#define LG_COPY_HOOK(name)                                         \
  LG_HOOK(void *, name, void *to, const void *from, size_t size) { \
    lg_inspect(from, size, false, LG_CALLER);                      \
    lg_inspect(to, size, true, LG_CALLER);                         \
    return lg_real_memmove(to, from, size);                        \
  }

LG_COPY_HOOK(__wrap_memcpy)
LG_COPY_HOOK(__wrap_memmove)

LG_HOOK(void *, __wrap_memset, void *to, int byte, size_t size) {
  lg_inspect(to, size, true, LG_CALLER);
  return lg_real_memset(to, byte, size);
}

// How the compiler describes a type, and an index into a C array.
struct lg_checked_type {
  unsigned short kind, info;
  char name[1];
};

struct lg_checked_index {
  const char *file;
  unsigned line, column;
  const lg_checked_type *array, *index;
};

LG_HOOK(void, __ubsan_handle_out_of_bounds, const lg_checked_index *about, long index) {
  char what[LG_REPORT_SIZE];
  if (about->index->info == (5 << 1 | 1)) index = (int)index;  // signed, of 2^5 bits
  lg_snprintf(what, sizeof what, "used the index %ld in an array of the type %s", index,
              about->array->name);
  lg_fail_at(what, LG_CALLER);
}

LG_HOOK(void, __ubsan_handle_divrem_overflow, void *, long, long) {
  lg_fail_at("divided an integer by zero", LG_CALLER);
}
