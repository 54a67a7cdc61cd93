// Bidirectional attention within each image. For each head of 64:
//
//   (1) q, k ← rotate(q), rotate(k)     by the patch's row and column
//   (2) out = softmax(q·Kᵀ / 8) · V     over all the image's patches
//
// The first kernel does (1), and stores Q, K and V of each block of 64 patches as a tile each. The
// second gives a group of four warps one head of one block, for (2) as in flash.cuh.
#include "flash.cuh"

namespace {

constexpr int kRotaryPairs = 32;

struct HeadTiles {
  Tile queries, keys, values;
};
static_assert(sizeof(HeadTiles) == S1Q_VISION_BYTES);

DEVICE HeadTiles& tiles_of(const S1qVision& args, int block, int head) {
  return static_cast<HeadTiles*>(args.scratch)[head * args.plan.max_blocks + block];
}

// Half of the pairs turn with the patch's row and half with its column.
__global__ void rotations(S1qVision args) {
  await_inputs();
  int row = blockIdx.x * blockDim.x / 32 + threadIdx.x / 32, pair = lane();
  S1qPatch patch = args.plan.patches[row];
  float frequency = 1 / powf(10000, pair % 16 / 16.0f);
  float2 turn;
  sincosf((pair < 16 ? patch.row : patch.column) * frequency, &turn.y, &turn.x);
  reinterpret_cast<float2*>(args.plan.rotations)[row * kRotaryPairs + pair] = turn;
}

// Writes one head of one block as tiles. A thread has eight columns and the eight they rotate against.
__global__ __launch_bounds__(4 * kTile) void prepare(S1qVision args) {
  int number = blockIdx.y, head = blockIdx.x, row = threadIdx.x / 4, column = threadIdx.x % 4 * 8;
  if (number >= args.plan.counts->blocks) return await_inputs();
  S1qPatchBlock block = args.plan.blocks[number];
  await_inputs();

  FloatX8 halves[3][2] = {}, turn[2] = {};
  if (row < block.count) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      turn[half] = load(args.plan.rotations + ((block.row + row) * kRotaryPairs + column) * 2 + 8 * half);
#pragma unroll
      for (int part = 0; part < 3; part++) {
        halves[part][half] = load(row_of(args.in, block.row + row) + part * args.out.width + head * kTile +
                                  half * kRotaryPairs + column);
      }
    }
  }
  Tile* tiles = &tiles_of(args, number, head).queries;
#pragma unroll
  for (int part = 0; part < 3; part++) {
    FloatX8 &a = halves[part][0], &b = halves[part][1];
#pragma unroll
    for (int i = 0; i < 8 && part < 2; i++) {
      float cosine = turn[i / 4][i % 4 * 2], sine = turn[i / 4][i % 4 * 2 + 1], first = a[i];
      a[i] = first * cosine - b[i] * sine;
      b[i] = b[i] * cosine + first * sine;
    }
    store(tiles[part].at(row, column), a);
    store(tiles[part].at(row, column + kRotaryPairs), b);
  }
}

DEVICE void store_result(const S1qVision& args, S1qPatchBlock block, int head, const Tile& result) {
#pragma unroll
  for (int i = 0; i < 4; i++) {
    int row = 16 * group_warp() + 4 * i + lane() / 8, column = lane() % 8 * 8;
    if (row < block.count)
      store(row_of(args.out, block.row + row) + head * kTile + column, load_raw(result.at(row, column)));
  }
}

// With heads this small the softmax takes as long as the products, so Hopper runs four groups,
// and one's softmax hides under another's products.
template <bool Hopper>
using Shared = Flash<Hopper, 1, Hopper ? S1Q_PATCH_BLOCK_RUN : 2, 8>;

template <bool Hopper>
__global__ __launch_bounds__(Shared<Hopper>::kThreads, 1) void attend(S1qVision args) {
  if constexpr (kHopperTarget || !Hopper) {
    constexpr int kGroups = Shared<Hopper>::kGroups;
    int number = blockIdx.x * kGroups, head = blockIdx.y, group = group_index();
    if (number >= args.plan.counts->blocks) return await_inputs();
    int patches = args.plan.blocks[number].image_patches, key_tiles = ceil_div(patches, kTile);
    auto& flash = shared_memory<Shared<Hopper>>();
    flash.init();
    await_inputs();

    if (group == kGroups) {
      if constexpr (Hopper) Registers<kGroups>::give();
      if (group_warp() > 0) return;
      int image_block = args.plan.blocks[number].image_block;
      flash.feed(
          key_tiles, [&](int group) { return &tiles_of(args, number + group, head).queries; },
          [&](int tile) { return &tiles_of(args, image_block + tile, head).keys; });
    } else {
      if constexpr (Hopper) Registers<kGroups>::take();
      flash.attend(group, key_tiles, 1.0f / 8, [&](int) { return patches - (key_tiles - 1) * kTile; });
      store_result(args, args.plan.blocks[number + group], head, flash.queries[group][0]);
    }
  }
}

template <bool Hopper>
void launch_attend(const Context& context, const S1qVision& args) {
  using S = Shared<Hopper>;
  launch(context, attend<Hopper>,
         {dim3(args.plan.max_blocks / S::kGroups, args.out.width / kTile), S::kThreads, sizeof(S)}, args);
}

}  // namespace

S1Q_ENTRY(vision_rotations, S1qVision) { launch(context, rotations, {dim3(args.plan.rows / 4), 4 * 32}, args); }

S1Q_ENTRY(vision_attention_prepare, S1qVision) {
  launch(context, prepare, {dim3(args.out.width / kTile, args.plan.max_blocks), 4 * kTile}, args);
}

S1Q_ENTRY(vision_attention, S1qVision) {
  context.hopper ? launch_attend<true>(context, args) : launch_attend<false>(context, args);
}
