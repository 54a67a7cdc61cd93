// Rows in FP8 (E4M3), each with one scale:
//
//   scale = the least power of two for which max|x| / scale ≤ 448, the largest FP8 number
//   code  = x / scale, rounded to FP8
//
// FP8 is a floating-point format, so a scale that is up to twice too large costs no precision. In
// return, scaling is exact: it gives the same bits before a rounding to bf16 as after it.
#pragma once

#include <cuda_fp8.h>

#include "values.cuh"

// Magnitudes are compared as the bits of a bf16, where a NaN is larger than any number.
DEVICE uint32_t largest_of(uint4 raw) {
  constexpr uint32_t kMagnitudes = 0x7fff7fff;
  uint32_t pair =
      __vmaxu2(__vmaxu2(raw.x & kMagnitudes, raw.y & kMagnitudes), __vmaxu2(raw.z & kMagnitudes, raw.w & kMagnitudes));
  return max(pair & 0xffff, pair >> 16);
}

// Every thread of a block that holds one row calls this once. Returns 1 / scale. A row that is not
// finite gets a NaN, so that its products are not finite either.
DEVICE float choose_scale(const S1qFp8Rows& rows, int row, uint32_t largest) {
  constexpr int kFractionBits = 7, kInfinity = 0x7f80, kNaN = 0x7fff;
  __shared__ uint32_t partial[32];
  largest = __reduce_max_sync(kAllLanes, largest);
  if (lane() == 0) partial[threadIdx.x / 32] = largest;
  __syncthreads();
  largest = __reduce_max_sync(kAllLanes, lane() < blockDim.x / 32 ? partial[lane()] : 0);
  // 448 is 1.75 × 2⁸. A fraction above 0.75 carries into the exponent.
  int exponent = max(int(largest + 0x1f >> kFractionBits) - 8, 1);
  if (threadIdx.x == 0) rows.scales[row] = __ushort_as_bfloat16(largest < kInfinity ? exponent << kFractionBits : kNaN);
  return __int_as_float(254 - exponent << 23);
}

DEVICE void store_codes(const S1qFp8Rows& rows, int row, int column, uint4 raw, float inverse_scale) {
  auto two = [&](uint32_t pair) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({low(pair) * inverse_scale, high(pair) * inverse_scale}, __NV_SATFINITE, __NV_E4M3);
  };
  *reinterpret_cast<uint2*>(rows.codes + int64_t(row) * rows.width + column) = {two(raw.x) | two(raw.y) << 16,
                                                                                two(raw.z) | two(raw.w) << 16};
}

// Takes a pair of rounded sums of codes to the product's own units.
DEVICE uint32_t rescale(uint32_t sums, uint32_t weight_scales, uint32_t row_scales) {
  constexpr uint32_t kMinusZeros = 0x80008000;  // sm_80 has no plain product of pairs
  asm("fma.rn.bf16x2 %0, %0, %1, %3; fma.rn.bf16x2 %0, %0, %2, %3;"
      : "+r"(sums)
      : "r"(weight_scales), "r"(row_scales), "r"(kMinusZeros));
  return sums;
}

// A row's scale, in both halves of a pair.
DEVICE uint32_t scale_pair(const bf16* scales, int row) { return __bfloat16_as_ushort(scales[row]) * 0x10001u; }
