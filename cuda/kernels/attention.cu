// Gated attention over paged keys and values. For each head of 256:
//
//   (1) q, k ← rotate((1 + weight) ⊙ x / rms(x))     only the first 64 values turn, by position
//   (2) o = softmax(q·Kᵀ / 16) · V                    over the keys up to the query's own, or both ways over all
//   (3) out = o ⊙ sigmoid(gate)
//
// prepare does (1), a warp to a row, and stores each block of 64 tokens as four 64×64 tiles. attend
// gives a group of four warps one head of one block, for (2) as in flash.cuh, and then (3).
#include "blocks.cuh"
#include "flash.cuh"

namespace {

constexpr int kHead = 256;
constexpr int kWidth = kHead / kTile;
constexpr int kRotaryPairs = 32;
static_assert(S1Q_QUERY_BYTES == kWidth * sizeof(Tile) && S1Q_PAGE_BYTES == 2 * kWidth * sizeof(Tile));

DEVICE Tile* queries_of(const S1qAttention& args, int block, int head) {
  return static_cast<Tile*>(args.queries) + (block * args.query_heads + head) * kWidth;
}

DEVICE Tile* keys_of(const S1qAttention& args, int page, int head) {
  return reinterpret_cast<Tile*>(args.pages + page * args.page_bytes + head * S1Q_PAGE_BYTES);
}

__global__ void rotations(S1qRotations args) {
  await_inputs();
  int row = blockIdx.x * blockDim.x / 32 + threadIdx.x / 32, pair = lane();
  float frequency = 1 / float(pow(args.base, double(pair) / kRotaryPairs));
  float2 turn;
  sincosf(args.batch.tokens[row].position[pair % 3] * frequency, &turn.y, &turn.x);
  reinterpret_cast<float2*>(args.batch.rotations)[row * kRotaryPairs + pair] = turn;
}

// (1). A warp holds one head. Lanes 0 to 3 rotate against lanes 4 to 7.
DEVICE uint4 normalise_and_rotate(uint4 raw, const FloatX8& weight, const float* turns, float epsilon) {
  FloatX8 x = unpack(raw);
  float scale = rsqrtf(lane_sum<32>(sum_of_squares(x)) / kHead + epsilon);
  FloatX8 turn[2] = {load(turns + lane() % 4 * 16), load(turns + lane() % 4 * 16 + 8)};
#pragma unroll
  for (int i = 0; i < 8; i++) {
    x[i] *= scale * (1 + weight[i]);
    float partner = __shfl_xor_sync(kAllLanes, x[i], 4);
    float cosine = turn[i / 4][i % 4 * 2], sine = turn[i / 4][i % 4 * 2 + 1];
    if (lane() < 8) x[i] = fmaf(x[i], cosine, (lane() < 4 ? -partner : partner) * sine);
  }
  return pack(x);
}

constexpr int kPrepareWarps = 16;
constexpr int kRowsPerWarp = kTile / kPrepareWarps;

// Writes one head of one block as tiles: queries to scratch, keys and values to their page.
// Rows past the block's end become zero, since a weight of zero would not hide a stale NaN.
__global__ __launch_bounds__(32 * kPrepareWarps, 2) void prepare(S1qAttention args) {
  int head = blockIdx.x, kv = head - args.query_heads, first = threadIdx.x / 32 * kRowsPerWarp;
  bool is_query = kv < 0, is_value = kv >= args.kv_heads;
  int column = (is_query ? 2 * head : 2 * args.query_heads + kv) * kHead + 8 * lane();
  FloatX8 weight = load((is_query ? args.query_norm : args.key_norm) + 8 * lane());
  for_own_blocks(args.batch, [&](int number, const S1qBlock& block) {
    Tile* tiles = is_query ? queries_of(args, number, head)
                           : keys_of(args, args.batch.page_table[block.pages + block.index], kv % args.kv_heads) +
                                 is_value * kWidth;
    uint4 raw[kRowsPerWarp] = {};
#pragma unroll
    for (int i = 0; i < kRowsPerWarp; i++) {
      if (first + i < block.count) raw[i] = load_raw(row_of(args.projected, block.row + first + i) + column);
    }
#pragma unroll
    for (int i = 0; i < kRowsPerWarp; i++) {
      if (!is_value && first + i < block.count) {
        raw[i] = normalise_and_rotate(raw[i], weight, args.batch.rotations + (block.row + first + i) * 2 * kRotaryPairs,
                                      args.epsilon);
      }
      store(tiled_at(tiles, first + i, 8 * lane()), raw[i]);
    }
  });
}

DEVICE const bf16* gates_of(const S1qAttention& args, const S1qBlock& block, int row, int head) {
  return row_of(args.projected, block.row + min(row, block.count - 1)) + (2 * head + 1) * kHead;
}

// (3)
DEVICE void gate_and_store(const S1qAttention& args, const S1qBlock& block, int head, Tile* result) {
  int first = 16 * group_warp();
  uint4 gates[16], values[16];
#pragma unroll
  for (int i = 0; i < 16; i++) {
    gates[i] = load_raw(gates_of(args, block, first + i, head) + 8 * lane());
    values[i] = load_raw(tiled_at(result, first + i, 8 * lane()));
  }
  bf16* to = row_of(args.out, block.row + first) + head * kHead + 8 * lane();
#pragma unroll
  for (int i = 0; i < 16; i++) {
    FloatX8 value = unpack(values[i]), gate = unpack(gates[i]);
#pragma unroll
    for (int j = 0; j < 8; j++) value[j] *= sigmoid(gate[j]);
    store_if(first + i < block.count, to + i * args.out.stride, pack(value));
  }
}

// The groups are query heads that share each load of their keys. The portable shape fits the 99 KiB of
// shared memory that the smaller cards have.
template <bool Hopper, int Groups>
using Shared = Flash<Hopper, kHead, Groups, Hopper ? 7 - Groups : 2>;

template <bool Hopper, int Groups>
__global__ __launch_bounds__(Shared<Hopper, Groups>::kThreads, 1) void attend(S1qAttention args) {
  if constexpr (kHopperTarget || !Hopper) {
    if (blockIdx.y >= args.batch.counts->blocks) return await_inputs();
    int number = args.batch.deepest_first[blockIdx.y], head = blockIdx.x * Groups, group = group_index();
    S1qBlock block = args.batch.blocks[number];
    if (args.reads_only && !block.read) return await_inputs();
    int key_tiles = args.both_ways ? ceil_div(block.prompt_tokens, kTile) : block.index + 1;
    auto& flash = shared_memory<Shared<Hopper, Groups>>();
    flash.init();
    await_inputs();

    if (group == Groups) {
      int kv_head = head / (args.query_heads / args.kv_heads);
      flash.feed(
          key_tiles, [&](int group) { return queries_of(args, number, head + group); },
          [&](int tile) { return keys_of(args, args.batch.page_table[block.pages + tile], kv_head); });
    } else {
      for (int line = group_thread() % 2; line < kWidth; line += 2)
        prefetch_line(gates_of(args, block, group_thread() / 2, head + group) + line * kTile);
      // The products hide the softmax of so large a head, and slack would gain nothing.
      flash.attend(group, key_tiles, 1.0f / 16, 0,
                   [&](int row) { return args.both_ways ? block.prompt_tokens - (key_tiles - 1) * kTile : row + 1; });
      gate_and_store(args, block, head + group, flash.queries[group]);
    }
  }
}

template <bool Hopper, int Groups>
void launch_attend(const Context& context, const S1qAttention& args) {
  using S = Shared<Hopper, Groups>;
  launch(context, attend<Hopper, Groups>,
         {dim3(args.query_heads / Groups, args.batch.max_blocks), S::kThreads, sizeof(S)}, args);
}

}  // namespace

S1Q_ENTRY(rotations, S1qRotations) { launch(context, rotations, {dim3(args.batch.rows / 4), 4 * 32}, args); }

S1Q_ENTRY(attention_prepare, S1qAttention) {
  launch(context, prepare, {over_blocks(args.query_heads + 2 * args.kv_heads, args.batch), 32 * kPrepareWarps}, args);
}

S1Q_ENTRY(attention, S1qAttention) {
  if (!context.hopper) return launch_attend<false, 1>(context, args);
  // A short batch has a processor for every head. The bits are the same either way.
  bool heads_pair_up = args.query_heads / args.kv_heads % 2 == 0;
  bool crowded = ceil_div(args.batch.rows, kTile) * args.query_heads > context.processors;
  if (heads_pair_up && crowded) return launch_attend<true, 2>(context, args);
  launch_attend<true, 1>(context, args);
}
