/* The cuda device's compiler. It turns a job into a cubin with NVRTC, and describes the kernels
 * from NVRTC's DWARF and PTX. It needs no GPU and no context.
 *
 *   nvrtc.c          the steps of a compile
 *   nvrtc_pass.c     one run of NVRTC: its options, its results and its messages
 *   nvrtc_library.c  loads the NVRTC that ../toolkit.c has chosen
 *   variant.c        compiles the variant of a kernel that graphs launch
 *   cubin.c          reads and patches binaries */
#ifndef LG_CUDA_COMPILER_H
#define LG_CUDA_COMPILER_H

#include "compile/compile.h"

extern const lg_compiler lg_nvrtc_compiler;

lugra_status lg_nvrtc_compile_variant(const lg_job *job, lg_program *program);

#endif
