// T = (I + L)⁻¹ for a strictly lower triangular L of 64×64, by a group of four warps.
//
// The matrices are cut into squares of 16×16. Each warp first inverts one square of the diagonal, by
// substitution. Then it finds one row of squares, from right to left, since T·(I + L) = I gives
//
//   T[r][c] = -(T[r][c+1]·L[c+1][c] + … + T[r][r]·L[r][c]) · T[c][c]
//
// The row stays in registers, and L and the diagonal are read from shared memory. All of it keeps
// about fp32's precision: 16-bit steps here can flip a decision.
#pragma once

#include "tiles.cuh"

constexpr int kSquare = 16;
constexpr int kSquares = kTile / kSquare;
constexpr int kSquarePairs = kPairs / kSquares;

// The padding keeps rows aligned for 16-byte loads, and in different banks.
using Triangle = float[kTile][kTile + 4];

// One warp replaces square r of L's diagonal with T's, a row to each lane.
DEVICE void invert_diagonal(Triangle& triangle, int r) {
  auto four_at = [&](int i, int j) { return reinterpret_cast<float4*>(&triangle[kSquare * r + i][kSquare * r + j]); };
  float row[kSquare];
#pragma unroll
  for (int j = 0; j < kSquare; j++) row[j] = j == lane();
#pragma unroll
  for (int i = kSquare - 1; i > 0; i--) {
#pragma unroll
    for (int j = 0; j < i; j += 4) {
      float4 l = *four_at(i, j);
      row[j] = fmaf(-row[i], l.x, row[j]);
      if (j + 1 < i) row[j + 1] = fmaf(-row[i], l.y, row[j + 1]);
      if (j + 2 < i) row[j + 2] = fmaf(-row[i], l.z, row[j + 2]);
      if (j + 3 < i) row[j + 3] = fmaf(-row[i], l.w, row[j + 3]);
    }
  }
  __syncwarp();
#pragma unroll
  for (int j = 0; j < kSquare; j += 4) {
    if (lane() < kSquare) *four_at(lane(), j) = {row[j], row[j + 1], row[j + 2], row[j + 3]};
  }
}

// A tensor core reads only the top 19 bits of a float, as tf32. The rest can go through it again.
DEVICE float tf32_rest(float x) { return x - __uint_as_float(__float_as_uint(x) & 0xffffe000); }

// sum += a·b, for 16×8 times 8×8. A sum does not care how its depth is ordered, so a is passed as an
// accumulator holds it, and b's rows are read to match.
DEVICE void mma_tf32(float2* sum, float2 upper, float2 lower, float2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0].x), "+f"(sum[0].y), "+f"(sum[1].x), "+f"(sum[1].y)
      : "r"(__float_as_uint(upper.x)), "r"(__float_as_uint(lower.x)), "r"(__float_as_uint(upper.y)),
        "r"(__float_as_uint(lower.y)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
}

// sum += a · (square [r][c] of the triangle)
DEVICE void add_square_product(float2* sum, const float2* a, const Triangle& triangle, int r, int c) {
  auto rest = [](float2 pair) { return float2{tf32_rest(pair.x), tf32_rest(pair.y)}; };
#pragma unroll
  for (int step = 0; step < 2; step++) {
    float2 upper = a[2 * step], lower = a[2 * step + 1];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      int row = kSquare * r + 8 * step + lane() % 4 * 2, column = kSquare * c + 8 * half + lane() / 4;
      float2 b = {triangle[row][column], triangle[row + 1][column]};
      mma_tf32(sum + 2 * half, rest(upper), rest(lower), b);
      mma_tf32(sum + 2 * half, upper, lower, rest(b));
      mma_tf32(sum + 2 * half, upper, lower, b);
    }
  }
}

// One warp's row r of T's squares, once the whole diagonal is inverted.
DEVICE Accumulator inverse_row(const Triangle& triangle, int r) {
  Accumulator row = {};  // a square holds its sum until it is finished
#pragma unroll
  for (int c = kSquares - 1; c >= 0; c--) {
    if (c > r) continue;
    float2* square = row.pairs + kSquarePairs * c;
    if (c == r) {
#pragma unroll
      for (int p = 0; p < kSquarePairs; p++) {
        square[p] =
            *reinterpret_cast<const float2*>(&triangle[kSquare * c + pair_row(p) % 16][kSquare * c + pair_column(p)]);
      }
    } else {
      float2 negated[kSquarePairs];
#pragma unroll
      for (int p = 0; p < kSquarePairs; p++) negated[p] = {-square[p].x, -square[p].y}, square[p] = {};
      add_square_product(square, negated, triangle, c, c);
    }
#pragma unroll
    for (int left = c - 1; left >= 0; left--)
      add_square_product(row.pairs + kSquarePairs * left, square, triangle, c, left);
  }
  return row;
}
