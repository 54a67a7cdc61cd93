//go:build amd64 && cgo

#define KERNELS s1q_avx512
#define TARGET "avx512f"
#define LANES 16
#define TILE_VECTORS 4 // 24 sums in 32 registers
#define INTRINSIC(name) _mm512_##name##_ps
#include "vector_kernels.h"
