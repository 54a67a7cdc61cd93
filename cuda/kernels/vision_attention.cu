// Bidirectional attention within each image. For each head, of 64 or 72 values:
//
//   (1) q, k ← rotate(q), rotate(k)          by the patch's row and column
//   (2) out = softmax(q·Kᵀ / √head) · V      over all the image's patches
//
// Axial attention first takes the RMS norm of q, k and v, rotates otherwise, and does not divide by √head.
//
// The first kernel does (1), and stores Q, K and V of each block of 64 patches as tiles. The second
// gives a group of four warps one head of one block, for (2) as in flash.cuh. A tensor core takes 16
// values at a time, so a head of 72 is padded to 80 with zeros, and reaches into a second tile.
#include "flash.cuh"

namespace {

__host__ __device__ constexpr int padded(int head) { return ceil_div(head, 16) * 16; }

template <int Head>
struct HeadTiles {
  static constexpr int kWidth = ceil_div(Head, kTile);
  Tile parts[3][kWidth];  // queries, keys, values
  static_assert(sizeof parts == kWidth * S1Q_VISION_BYTES);
};

template <int Head>
DEVICE HeadTiles<Head>& tiles_of(const S1qVision& args, int block, int head) {
  return static_cast<HeadTiles<Head>*>(args.scratch)[head * args.batch.max_blocks + block];
}

constexpr int kRotationRows = 8;

// The first half of a head's pairs turn with the patch's row, and the second with its column.
template <int Base>
__global__ void rotations(S1qVision args) {
  await_inputs();
  int pairs = args.batch.head_size / 2, per_axis = pairs / 2;
  int row = blockIdx.x * kRotationRows + threadIdx.x / pairs, pair = threadIdx.x % pairs;
  S1qPatch patch = args.batch.patches[row];
  float frequency = 1 / powf(Base, float(pair % per_axis) / per_axis);
  float2 turn;
  sincosf((pair < per_axis ? patch.row : patch.column) * frequency, &turn.y, &turn.x);
  reinterpret_cast<float2*>(args.batch.rotations)[row * pairs + pair] = turn;
}

DEVICE void rotate(uint32_t& a, uint32_t& b, const float* turns) {
  uint32_t first = a;
  a = pack(low(first) * turns[0] - low(b) * turns[1], high(first) * turns[2] - high(b) * turns[3]);
  b = pack(low(b) * turns[0] + low(first) * turns[1], high(b) * turns[2] + high(first) * turns[3]);
}

// Writes one head of one block as tiles. A thread has four columns of two rows, and the four they turn
// against, half a head on. Q·Kᵀ does not care how its depth is ordered, so Q and K keep those eight side by side.
template <int Head>
__global__ __launch_bounds__(padded(Head) / 8 * kTile / 2) void prepare(S1qVision args) {
  constexpr int kPerRow = padded(Head) / 8;
  int number = blockIdx.y, head = blockIdx.x, first = threadIdx.x / kPerRow * 2, column = threadIdx.x % kPerRow * 8;
  if (number >= args.batch.counts->blocks) return await_inputs();
  S1qPatchBlock block = args.batch.blocks[number];
  await_inputs();

  uint4 eights[2][3] = {};
  FloatX8 turns[2] = {};
#pragma unroll
  for (int i = 0; i < 2; i++) {
    if (first + i >= block.count || column >= Head) continue;
    const bf16* from = row_of(args.in, block.row + first + i) + head * Head;
    turns[i] = load(args.batch.rotations + (block.row + first + i) * Head + column);
#pragma unroll
    for (int part = 0; part < 2; part++) {
      auto* four = reinterpret_cast<const uint2*>(from + part * args.out.width + column / 2);
      eights[i][part] = {four[0].x, four[0].y, four[Head / 8].x, four[Head / 8].y};
    }
    eights[i][2] = load_raw(from + 2 * args.out.width + column);
  }
#pragma unroll
  for (int i = 0; i < 2; i++) {
#pragma unroll
    for (int part = 0; part < 3; part++) {
      uint4& eight = eights[i][part];
      if (part < 2) rotate(eight.x, eight.z, turns[i].values), rotate(eight.y, eight.w, turns[i].values + 4);
      store(tiled_at(tiles_of<Head>(args, number, head).parts[part], first + i, column), eight);
    }
  }
}

constexpr int kAxialThreads = 256;
// The lanes that share a row's norms. Those past the head write its padding, or nothing.
__host__ __device__ constexpr int axial_lanes(int head) { return head <= 64 ? 8 : 16; }

// Turns two values against the next two, by two cosines and sines.
DEVICE void rotate(float* four, float4 turns) {
  float a = four[0], b = four[1];
  four[0] = a * turns.x - four[2] * turns.y, four[1] = b * turns.z - four[3] * turns.w;
  four[2] = four[2] * turns.x + a * turns.y, four[3] = four[3] * turns.z + b * turns.w;
}

// The same for axial attention, where a head's first quarter turns against its second by the column, and
// its third against its fourth by the row. A thread has two values from each quarter of Q and of K.
template <int Head>
__global__ __launch_bounds__(kAxialThreads) void prepare_axial(S1qVision args) {
  constexpr int kLanes = axial_lanes(Head);
  int number = blockIdx.y, head = blockIdx.x;
  int row = (blockIdx.z * kAxialThreads + threadIdx.x) / kLanes, place = threadIdx.x % kLanes;
  if (number >= args.batch.counts->blocks) return await_inputs();
  S1qPatchBlock block = args.batch.blocks[number];
  await_inputs();

  FloatX8 parts[3] = {}, weights[2] = {};
  float4 by_row = {}, by_column = {};
  if (row < block.count && place < Head / 8) {
    const bf16* from = row_of(args.in, block.row + row) + head * Head;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      int part = i / 4, quarter = i % 4, column = quarter * (Head / 4) + 2 * place;
      uint32_t two = *reinterpret_cast<const uint32_t*>(from + part * args.out.width + column);
      const float* weight = (part == 0 ? args.query_norm : args.key_norm) + column;
      parts[part][2 * quarter] = low(two), parts[part][2 * quarter + 1] = high(two);
      weights[part][2 * quarter] = weight[0], weights[part][2 * quarter + 1] = weight[1];
    }
    parts[2] = load(from + 2 * args.out.width + 8 * place);
    auto* turns = reinterpret_cast<const float4*>(args.batch.rotations + (block.row + row) * Head);
    by_row = turns[place], by_column = turns[Head / 8 + place];
  }
#pragma unroll
  for (int part = 0; part < 3; part++) {
    FloatX8& values = parts[part];
    float scale = rsqrtf(lane_sum<kLanes>(sum_of_squares(values)) / Head + args.epsilon);
    if (part == 0) scale *= sqrtf(Head);  // which (2) takes out again
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] *= part < 2 ? scale * weights[part % 2][i] : scale;
    if (part < 2) rotate(values.values, by_column), rotate(values.values + 4, by_row);
    if (8 * place < padded(Head))
      store(tiled_at(tiles_of<Head>(args, number, head).parts[part], row, 8 * place), values);
  }
}

template <int Head>
DEVICE void store_result(const S1qVision& args, S1qPatchBlock block, int head, Tile* result) {
  constexpr int kPerRow = Head / 8;
#pragma unroll
  for (int piece = lane(); piece < 16 * kPerRow; piece += 32) {
    int row = 16 * group_warp() + piece / kPerRow, column = piece % kPerRow * 8;
    if (row < block.count)
      store(row_of(args.out, block.row + row) + head * Head + column, load_raw(tiled_at(result, row, column)));
  }
}

// With heads this small the softmax takes as long as the products, so Hopper runs four groups,
// and one's softmax hides under another's products. Four groups lack the registers for a wider head.
template <bool Hopper, int Head>
using Shared =
    Flash<Hopper, padded(Head), Hopper && Head == kTile ? S1Q_PATCH_BLOCK_RUN : 2, Hopper || Head == kTile ? 8 : 4>;

template <bool Hopper, int Head>
__global__ __launch_bounds__(Shared<Hopper, Head>::kThreads, 1) void attend(S1qVision args) {
  if constexpr (kHopperTarget || !Hopper) {
    constexpr int kGroups = Shared<Hopper, Head>::kGroups;
    int number = blockIdx.x * kGroups, head = blockIdx.y, group = group_index();
    if (number >= args.batch.counts->blocks) return await_inputs();
    int patches = args.batch.blocks[number].image_patches, key_tiles = ceil_div(patches, kTile);
    auto& flash = shared_memory<Shared<Hopper, Head>>();
    flash.init();
    await_inputs();

    if (group == kGroups) {
      int image_block = args.batch.blocks[number].image_block;
      flash.feed(
          key_tiles, [&](int group) { return tiles_of<Head>(args, number + group, head).parts[0]; },
          [&](int tile) { return tiles_of<Head>(args, image_block + tile, head).parts[1]; });
    } else {
      flash.attend(group, key_tiles, 1 / sqrtf(Head), kSlack,
                   PrefixMask{[&](int) { return patches - (key_tiles - 1) * kTile; }});
      store_result<Head>(args, args.batch.blocks[number + group], head, flash.queries[group]);
    }
  }
}

template <bool Hopper, int Head>
void launch_attend(const Context& context, const S1qVision& args) {
  using S = Shared<Hopper, Head>;
  launch(context, attend<Hopper, Head>,
         {dim3(args.batch.max_blocks / S::kGroups, args.out.width / Head), S::kThreads, sizeof(S)}, args);
}

// Calls body with the head's size as a constant.
template <class Body>
void for_head_size(const S1qVision& args, Body body) {
  switch (args.batch.head_size) {
    case 64: return body(std::integral_constant<int, 64>());
    case 72: return body(std::integral_constant<int, 72>());
    default: fail("no vision attention has heads of that size");
  }
}

}  // namespace

S1Q_ENTRY(vision_rotations, S1qVision) {
  launch(context, args.query_norm ? rotations<S1Q_AXIAL_BASE> : rotations<10000>,
         {dim3(args.batch.rows / kRotationRows), kRotationRows * args.batch.head_size / 2}, args);
}

S1Q_ENTRY(vision_attention_prepare, S1qVision) {
  for_head_size(args, [&](auto head) {
    dim3 grid(args.out.width / head, args.batch.max_blocks);
    if (!args.query_norm) return launch(context, prepare<head>, {grid, padded(head) / 8 * kTile / 2}, args);
    grid.z = kTile * axial_lanes(head) / kAxialThreads;
    launch(context, prepare_axial<head>, {grid, kAxialThreads}, args);
  });
}

S1Q_ENTRY(vision_attention, S1qVision) {
  for_head_size(args, [&](auto head) {
    context.hopper ? launch_attend<true, head>(context, args) : launch_attend<false, head>(context, args);
  });
}
