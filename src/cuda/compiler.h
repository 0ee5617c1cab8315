/* The compiler of the cuda device. */
#ifndef LG_CUDA_COMPILER_H
#define LG_CUDA_COMPILER_H

#include "core/program.h"

extern const lg_compiler lg_nvrtc_compiler;

/* Fails, with the remedy, if NVRTC is missing or makes code that the driver (13000 for CUDA 13.0)
 * cannot run. It does not load NVRTC. */
lugra_status lg_nvrtc_check(int driver_version);

#endif
