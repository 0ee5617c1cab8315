/* The cuda device's compiler. It turns a job into a cubin with NVRTC or nvcc, and describes the
 * kernels from their DWARF and PTX. It needs no GPU and no context.
 *
 *   compile.c        the steps of a compile, and the choice between NVRTC and nvcc
 *   describe.c       finds the kernels and globals of one source
 *   options.c        reads the user's options, for both compilers
 *   messages.c       rewrites the errors and warnings of both
 *   nvcc.c           runs nvcc, to make PTX and to assemble and link it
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
