// t = A·x, equation (1) of low_rank.cuh.
//
// The product is thin and deep, so its depth is shared out, in a way that no batch can change. A
// block takes one part, one split of 2,560 inputs, and a run of bands. Each of its 16 warps holds 160
// of those inputs in registers, for a band's 16 rows and for A's 16, and makes a 16×16 accumulator.
// The block adds those up in fp32. Whoever reads t adds up the splits. A stays in the registers for
// as long as the bands use the same slot.
#include <algorithm>

#include "low_rank.cuh"

namespace {

constexpr int kWarps = 16;
constexpr int kStep = 32;
constexpr int kSteps = S1Q_SPLIT_DEPTH / kWarps / kStep;

// Two rows of an operand. A sum does not care how its depth is ordered, so at each step a lane takes
// eight neighbouring inputs of both operands and calls them what the instruction expects.
using RowPair = uint4[kSteps][2];

DEVICE void load_rows(RowPair& rows, const bf16* first, const bf16* second, int depth) {
#pragma unroll
  for (int step = 0; step < kSteps; step++) {
    int input = blockIdx.y * S1Q_SPLIT_DEPTH + (step * kWarps + threadIdx.x / 32) * kStep + lane() % 4 * 8;
    rows[step][0] = input < depth ? load_raw(first + input) : uint4{};
    rows[step][1] = input < depth ? load_raw(second + input) : uint4{};
  }
}

// A large x has left L2 by now. A warp starts to fetch one row of this split, a 128-byte line a lane.
DEVICE void prefetch_band(const S1qRows& x, int band) {
  static_assert(kWarps == kBandRows);
  const bf16* row = row_of(x, band * kBandRows + threadIdx.x / 32);
  int first = blockIdx.y * S1Q_SPLIT_DEPTH, end = min(first + S1Q_SPLIT_DEPTH, x.width);
  for (int input = first + 64 * lane(); input < end; input += 64 * 32)
    asm volatile("prefetch.global.L2::evict_normal [%0];" ::"l"(row + input));
}

DEVICE void multiply(float2 (&accumulator)[4], const RowPair& x, const RowPair& a) {
#pragma unroll
  for (int step = 0; step < kSteps; step++) {
    uint4 upper = x[step][0], lower = x[step][1];
    uint32_t left[] = {upper.x, lower.x, upper.y, lower.y, upper.z, lower.z, upper.w, lower.w};
#pragma unroll
    for (int half = 0; half < 2; half++) {
      uint32_t right[] = {a[step][half].x, a[step][half].y, a[step][half].z, a[step][half].w};
      mma_16x8x16(accumulator + 2 * half, left, right);
      mma_16x8x16(accumulator + 2 * half, left + 4, right + 2);
    }
  }
}

__global__ __launch_bounds__(32 * kWarps) void shrink(const __grid_constant__ S1qShrink args, int bands_in_block) {
  __shared__ float4 shares[2][kWarps][2][32];  // two sets, so that one barrier for each product is enough
  const S1qUpdates& updates = args.updates;
  int part = blockIdx.x, split = blockIdx.y, warp = threadIdx.x / 32, depth = args.in.width;
  int band = blockIdx.z * bands_in_block, end = min(band + bands_in_block, updates.bands);
  RowPair x, a;
  int held = S1Q_NONE, set = 0;
  auto hold_a = [&](const SlotWalk& walk) {
    if (walk.done() || walk.slot == held) return;
    // This order of A's rows leaves each lane with four neighbouring ranks.
    const bf16* row = walk.weights(updates) + updates.parts[part].a + (lane() / 8 * 4 + lane() / 4 % 2) * depth;
    load_rows(a, row, row + 2 * depth, depth);
    held = walk.slot;
  };
  SlotWalk walk(updates, band);
  hold_a(walk);
  await_inputs();
  for (bool first = true; band < end; band++, first = false) {
    const bf16* upper = row_of(args.in, band * kBandRows + lane() / 4);
    load_rows(x, upper, upper + 8 * args.in.stride, depth);
    if (band + 1 < end) prefetch_band(args.in, band + 1);
    if (!first) walk = SlotWalk(updates, band);
    for (; !walk.done(); walk.advance(updates), set ^= 1) {
      hold_a(walk);
      float2 accumulator[4] = {};
      multiply(accumulator, x, a);
#pragma unroll
      for (int half = 0; half < 2; half++) {
        float2 left = accumulator[half], right = accumulator[2 + half];
        shares[set][warp][half][lane()] = {left.x, left.y, right.x, right.y};
      }
      __syncthreads();
      if (int half = warp; half < 2 && walk.owns(half)) {
        float4 total = {};
#pragma unroll 4
        for (int from = 0; from < kWarps; from++) total += shares[set][from][half][lane()];
        *walk.shrunk(updates, part, split, half) = total;
      }
    }
  }
}

}  // namespace

S1Q_ENTRY(shrink, S1qShrink) {
  const S1qUpdates& updates = args.updates;
  int runs = std::max(context.processors / (updates.part_count * updates.splits), 1);
  int bands_in_block = ceil_div(updates.bands, runs);
  dim3 grid(updates.part_count, updates.splits, ceil_div(updates.bands, bands_in_block));
  launch(context, shrink, {grid, 32 * kWarps}, args, bands_in_block);
}
