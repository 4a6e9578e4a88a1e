// The kernels for AVX2.
#define TFO_ISA avx2
#include "cc/cpu/kernels.h"
