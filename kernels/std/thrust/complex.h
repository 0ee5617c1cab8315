// Thrust's header has a few functions for the host, which NVRTC refuses even if nothing calls them.
#pragma once
#include <thrust/detail/config.h>

#include <complex>

#pragma push_macro("__host__")
#undef __host__
#define __host__
#include <thrust/./complex.h>  // the toolkit's, and not this file
#pragma pop_macro("__host__")
