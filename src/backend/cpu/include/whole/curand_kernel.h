// For a host's compiler, cuRAND declares these two itself. Only its MTGP32 generator uses them.
#pragma once

#ifdef LG_TOOLKIT
#define threadIdx curand_mtgp32_thread_index
#define blockDim curand_mtgp32_block_size
// clang-format off
#include <lg_toolkit_begin.h>
#include_next <curand_kernel.h>
#include <lg_toolkit_end.h>
// clang-format on
#undef threadIdx
#undef blockDim
#endif
