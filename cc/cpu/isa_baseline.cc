// The kernels for every processor: SSE2 on x86-64, NEON on Arm.
#define TFO_ISA baseline
#include "cc/cpu/kernels.h"
