// The kernels for AVX-512.

// GCC 12 warns about the undefined operands in its own intrinsics.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop

#define TFO_ISA avx512
#include "cc/cpu/kernels.h"
