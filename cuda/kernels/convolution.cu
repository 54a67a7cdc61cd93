// The delta rule's causal convolution. For each channel of q, k and v, and each token t:
//
//   y[t] = silu(w[0]·x[t-3] + w[1]·x[t-2] + w[2]·x[t-1] + w[3]·x[t])
//
// A thread block takes one head of one block, 64 tokens × 128 channels, and writes it as two tiles.
// A thread holds four channels of eight tokens, and of the three before them.
#include "delta_rule.cuh"

namespace {

constexpr int kRun = 8;  // a warp takes this many tokens, and a lane four of their channels
constexpr int kThreads = kTile / kRun * 32;

DEVICE uint2& four_at(bf16* address) { return *reinterpret_cast<uint2*>(address); }

// Heads go queries, keys, values.
DEVICE Tile* destination(const S1qDeltaRule& args, int block, int head) {
  if (head < args.key_heads) return key_block(args, block, head).queries;
  if (head < 2 * args.key_heads) return key_block(args, block, head - args.key_heads).keys;
  return value_block(args, block, head - 2 * args.key_heads).values;
}

DEVICE float convolve(float4 taps, float a, float b, float c, float d) {
  return silu(fmaf(taps.w, d, fmaf(taps.z, c, fmaf(taps.y, b, taps.x * a))));
}

DEVICE uint32_t convolve(const float4* taps, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  return pack(convolve(taps[0], low(a), low(b), low(c), low(d)), convolve(taps[1], high(a), high(b), high(c), high(d)));
}

__global__ __launch_bounds__(kThreads, 4) void convolution(S1qDeltaRule args) {
  int head = blockIdx.x, first = threadIdx.x / 32 * kRun, channel = head * kDeltaHead + 4 * lane();
  float4 taps[4];
#pragma unroll
  for (int c = 0; c < 4; c++) taps[c] = reinterpret_cast<const float4*>(args.convolution)[channel + c];

  for_own_blocks(args.plan, [&](int number, const S1qBlock& block) {
    // The rows before a sequence come from its state, or are zero at a prompt's start.
    bool opens = first == 0 && block.first;
    bf16* rows = row_of(args.projected, block.row + first) + channel;
    bf16* earlier = opens ? history_row(args, block.resume, 0) + channel : rows - kHistory * args.projected.stride;
    int earlier_stride = opens ? channels(args) : args.projected.stride, present = block.count - first;
    uint2 inputs[kHistory + kRun] = {};
#pragma unroll
    for (int i = 0; i < kHistory; i++) {
      if (opens ? block.resume != S1Q_NONE : present > 0) inputs[i] = four_at(earlier + i * earlier_stride);
    }
#pragma unroll
    for (int i = 0; i < kRun; i++) {
      if (i < present) inputs[kHistory + i] = four_at(rows + i * args.projected.stride);
    }
    if (block.save != S1Q_NONE && first + kRun == kTile) {
#pragma unroll
      for (int i = 0; i < kHistory; i++) four_at(history_row(args, block.save, i) + channel) = inputs[kRun + i];
    }
    Tile* tiles = destination(args, number, head);
#pragma unroll
    for (int i = 0; i < kRun; i++) {
      const uint2* in = inputs + i;
      uint2 out = {convolve(taps, in[0].x, in[1].x, in[2].x, in[3].x),
                   convolve(taps + 2, in[0].y, in[1].y, in[2].y, in[3].y)};
      four_at(tiled_at(tiles, first + i, 4 * lane())) = i < present ? out : uint2{};
    }
  });
}

}  // namespace

S1Q_ENTRY(convolution, S1qDeltaRule) {
  launch(context, convolution, {over_blocks(2 * args.key_heads + args.value_heads, args.plan), kThreads}, args);
}
