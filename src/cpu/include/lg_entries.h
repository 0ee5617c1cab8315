// The functions through which the library runs a kernel. entries.c lists them after the source.
#pragma once

#ifdef __clang__
#define LG_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define LG_EXPORT extern "C" __attribute__((visibility("default"), externally_visible))
#endif

template <class T>
LG_INLINE T lg_next_argument(const char *&bytes) {
  alignas(T) char copy[sizeof(T)];
  __builtin_memcpy(copy, bytes, sizeof copy);
  bytes += (sizeof copy + LG_ARGUMENT_ALIGN - 1) / LG_ARGUMENT_ALIGN * LG_ARGUMENT_ALIGN;
  return *(T *)copy;
}

LG_INLINE void lg_enter(lg_block *block) {
  lg_this_block = block;
  gridDim = {block->grid_size.x, block->grid_size.y, block->grid_size.z};
  blockDim = {block->size.x, block->size.y, block->size.z};
  blockIdx = {block->index.x, block->index.y, block->index.z};
}

template <auto kernel, class = decltype(kernel)>
struct lg_kernel;

template <auto kernel, class... Params, bool nothrow>
struct lg_kernel<kernel, void (*)(Params...) noexcept(nothrow)> {
  static constexpr unsigned lg_sizes[] = {sizeof(Params)..., 0};

  // The work is done in constructors because only braces evaluate arguments from left to right.
  struct call {
    LG_INLINE call(Params... arguments) { kernel(arguments...); }
  };

  struct loop {
    LG_INLINE loop(unsigned count, Params... arguments) {
      // The masks change nothing. They show the compiler that a thread's usual index cannot wrap
      // around, and so that neighbouring threads touch neighbouring elements.
      unsigned width = ((blockDim.x - 1) & (LG_MAX_THREADS - 1)) + 1;
      blockDim.x = width;
      lg_was_split = false;
      for (unsigned at = blockIdx.x, end = at + count; at < end; at++) {
        blockIdx.x = at & (LG_SWEEP_BLOCKS - 1);
        for (unsigned z = 0; z < blockDim.z; z++)
          for (unsigned y = 0; y < blockDim.y; y++)
            for (unsigned x = 0; x < width; x++) {
              threadIdx = {x, y, z};
              kernel(arguments...);
              if (lg_was_split) return;
            }
      }
    }
  };

  __attribute__((flatten)) static void lg_thread(lg_block *block) {
    lg_enter(block);
    const lg_dim &index = block->running ? block->running->index : block->thread;
    threadIdx = {index.x, index.y, index.z};
    const char *bytes = block->arguments;
    call{lg_next_argument<Params>(bytes)...};
  }

  __attribute__((flatten)) static void lg_sweep(lg_block *block, unsigned count) {
    lg_enter(block);
    const char *bytes = block->arguments;
    loop{count, lg_next_argument<Params>(bytes)...};
  }
};

#define LG_NAME_VARIABLE(name, symbol) extern char name __attribute__((__alias__(symbol)));

// The survey shows which `extern __shared__` arrays there are, as thread-local symbols that nothing
// defines.
#define LG_DEFINE_DYNAMIC_SHARED                                                        \
  extern "C" {                                                                          \
  __attribute__((__used__, __aligned__(1024))) __thread char lg_dynamic[LG_MAX_SHARED]; \
  }
#define LG_NAME_DYNAMIC_SHARED(symbol) __asm__(".set " symbol ", lg_dynamic");
