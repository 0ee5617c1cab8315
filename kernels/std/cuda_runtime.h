// Its device half is built in. Under nvcc it brings these with it, and sources come to rely on
// that.
#pragma once
#include <limits.h>
#include <math.h>
#include <stddef.h>
