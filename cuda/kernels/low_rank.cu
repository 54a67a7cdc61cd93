// A separate adapter's A·x, written beside x.
//
// The product is thin and deep, so that without split-K cuBLASLt leaves most of the card idle.
// Here the warps of a block share the depth, in a way that no batch can change.
#include "tiles.cuh"

namespace {

constexpr int kSide = 16;  // a block makes 16 rows of 16 outputs
constexpr int kWarps = 16;
constexpr int kStep = 32;

// A sum does not care how its depth is ordered, so each lane takes eight neighbouring columns of
// both operands and calls them what the instruction expects.
DEVICE void sum_share(const S1qLowRank& args, int first_row, int first_output, float2 (&sums)[4]) {
  int column = threadIdx.x / 32 * kStep + lane() % 4 * 8;
  const bf16 *in = row_of(args.in, first_row + lane() / 4), *weights = row_of(args.weights, first_output + lane() / 4);
#pragma unroll 4
  for (; column < args.weights.width; column += kWarps * kStep) {
    uint4 upper = load_raw(in + column), lower = load_raw(in + 8 * args.in.stride + column);
    uint32_t a[] = {upper.x, lower.x, upper.y, lower.y, upper.z, lower.z, upper.w, lower.w};
#pragma unroll
    for (int half = 0; half < 2; half++) {
      uint4 raw = load_raw(weights + 8 * half * args.weights.stride + column);
      uint32_t b[] = {raw.x, raw.y, raw.z, raw.w};
      mma_16x8x16(sums + 2 * half, a, b);
      mma_16x8x16(sums + 2 * half, a + 4, b + 2);
    }
  }
}

__global__ __launch_bounds__(32 * kWarps) void low_rank(S1qLowRank args) {
  __shared__ float2 shares[kWarps][4][32];
  int first_output = blockIdx.x * kSide, first_row = blockIdx.y * kSide, warp = threadIdx.x / 32;
  await_inputs();
  float2 sums[4] = {};
  if (first_output < args.end_output && first_output + kSide > args.first_output)
    sum_share(args, first_row, first_output, sums);
#pragma unroll
  for (int pair = 0; pair < 4; pair++) shares[warp][pair][lane()] = sums[pair];
  __syncthreads();
  if (int pair = warp; pair < 4) {
    float2 total = {};
#pragma unroll
    for (int from = 0; from < kWarps; from++)
      total = {total.x + shares[from][pair][lane()].x, total.y + shares[from][pair][lane()].y};
    bf16* to =
        row_of(args.in, first_row + pair_row(pair) % kSide) + args.weights.width + first_output + pair_column(pair);
    *reinterpret_cast<uint32_t*>(to) = pack(total.x, total.y);
  }
}

}  // namespace

S1Q_ENTRY(low_rank, S1qLowRank) {
  launch(context, low_rank, {dim3(args.outputs / kSide, args.rows / kSide), 32 * kWarps}, args);
}
