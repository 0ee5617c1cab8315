// A whole file starts with the system's headers that nvcc includes unasked. They take the place of
// the parts of lg_math.h and lg_library.h that would clash with them.
#pragma once

#ifdef LG_REFLECTION_PASS
#define __noreturn__ __unused__  // so that none of their functions passes for a kernel
#endif

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>
#include <utility>

#undef __noreturn__
