// What the kernels of the language model's attention share: where their tiles lie, which keys a block
// sees, and how a result leaves.
#pragma once

#include "flash.cuh"

template <int Head>
DEVICE Tile* queries_of(const S1qAttention& args, int block, int head) {
  return static_cast<Tile*>(args.queries) + (block * args.query_heads + head) * (Head / kTile);
}

DEVICE char* block_at(const S1qKeys& keys, int entry) {
  return entry >= 0 ? keys.pages + entry * keys.page_bytes : keys.fresh + ~entry * keys.fresh_bytes;
}

// One head's keys in a block of the same prompt. Its values follow them.
template <int Head>
DEVICE Tile* keys_of(const S1qAttention& args, const S1qBlock& block, int index, int head) {
  return reinterpret_cast<Tile*>(block_at(args.keys, args.batch.page_table[block.pages + index])) +
         head * (2 * Head / kTile);
}

// The block that a thread block attends for, or S1Q_NONE if it has nothing to do.
DEVICE int own_block(const S1qAttention& args) {
  if (blockIdx.y >= args.batch.counts->blocks) return S1Q_NONE;
  int number = args.batch.deepest_first[blockIdx.y];
  return args.reads_only && !args.batch.blocks[number].read ? S1Q_NONE : number;
}

// The mask of a layer that has no window.
DEVICE auto prompt_mask(const S1qBlock& block) {
  auto visible = [last_keys = block.last_keys](int row) { return last_keys ? last_keys : row + 1; };
  return PrefixMask{visible, ShortTile{block.key_blocks - 1 - block.short_block, block.short_keys}};
}

// Which of a prompt's blocks a block attends to, and what it sees of them.
struct WholePrompt {
  int first = 0, count;

  DEVICE WholePrompt(const S1qAttention&, const S1qBlock& block) : count(block.key_blocks) {}
  DEVICE auto mask(const S1qAttention&, const S1qBlock& block) const { return prompt_mask(block); }
};

// Hides what lies outside the reach of a thread's two rows, which count places from the last tile's first.
struct WindowMask {
  S1qReach reach[2];
  ShortTile short_tile;

  DEVICE void last(Accumulator& scores) const { earlier(scores, 0); }
  DEVICE void earlier(Accumulator& scores, int step) const {
    int keys = step == short_tile.step ? short_tile.keys : kTile, from[2], to[2];
#pragma unroll
    for (int half = 0; half < 2; half++)
      from[half] = reach[half].from + step * kTile, to[half] = min(reach[half].to + step * kTile, keys);
    if (__all_sync(kAllLanes, max(from[0], from[1]) <= 0 && min(to[0], to[1]) == kTile)) return;
#pragma unroll
    for (int p = 0; p < kPairs; p++) {
      int column = pair_column(p);
      if (column < from[p % 2] || column >= to[p % 2]) scores.pairs[p].x = -INFINITY;
      if (column + 1 < from[p % 2] || column + 1 >= to[p % 2]) scores.pairs[p].y = -INFINITY;
    }
  }
};

// Both ends of a reach rise from row to row, so the block's first and last rows bound the tiles.
struct Window {
  int first, count;

  DEVICE Window(const S1qAttention& args, const S1qBlock& block)
      : first(args.reach[block.row].from / kTile),
        count(ceil_div(args.reach[block.row + block.count - 1].to, kTile) - first) {}
  DEVICE WindowMask mask(const S1qAttention& args, const S1qBlock& block) const {
    int last = first + count - 1;
    WindowMask mask{{}, {last - block.short_block, block.short_keys}};
#pragma unroll
    for (int half = 0; half < 2; half++) {
      S1qReach reach = args.reach[block.row + min(pair_row(half), block.count - 1)];
      mask.reach[half] = {reach.from - last * kTile, reach.to - last * kTile};
    }
    return mask;
  }
};

// The gate of one of the output's columns. Each head's follow its queries.
constexpr int kGatedHead = 256;
DEVICE const bf16* gate_at(const S1qAttention& args, const S1qBlock& block, int row, int column) {
  return row_of(args.projected, block.row + min(row, block.count - 1)) + column + (column / kGatedHead + 1) * kGatedHead;
}

// Stores so many columns, from the first, times any gate. A warp stores its own 16 rows, as many at a time as its
// lanes cover.
template <int Columns, bool Gated>
DEVICE void store_result(const S1qAttention& args, const S1qBlock& block, int first_column, Tile* result) {
  constexpr int kPieces = Columns / 8, kAtOnce = 32 / kPieces, kSteps = 16 / kAtOnce;
  int first = 16 * group_warp() + lane() / kPieces, column = lane() % kPieces * 8;
  uint4 gates[kSteps], values[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps; i++) {
    if constexpr (Gated) gates[i] = load_raw(gate_at(args, block, first + i * kAtOnce, first_column) + column);
    values[i] = load_raw(tiled_at(result, first + i * kAtOnce, column));
  }
  bf16* to = row_of(args.out, block.row + first) + first_column + column;
#pragma unroll
  for (int i = 0; i < kSteps; i++) {
    if constexpr (Gated) {
      FloatX8 value = unpack(values[i]), gate = unpack(gates[i]);
#pragma unroll
      for (int j = 0; j < 8; j++) value[j] *= sigmoid(gate[j]);
      values[i] = pack(value);
    }
    store_if(first + i * kAtOnce < block.count, to + i * kAtOnce * args.out.stride, values[i]);
  }
}

// The heads of all blocks, if the blocks are full.
inline int lone_groups(const S1qAttention& args) { return ceil_div(args.batch.rows, kTile) * args.query_heads; }

// Calls body with the head's size as a constant.
template <class Body>
void for_head_size(const S1qAttention& args, Body body) {
  if (args.gated && args.head_size != kGatedHead) fail("only heads of 256 can have a gate");
  switch (args.head_size) {
    case 64: return body(std::integral_constant<int, 64>());
    case 128: return body(std::integral_constant<int, 128>());
    case 256: return body(std::integral_constant<int, 256>());
    case 512: return body(std::integral_constant<int, 512>());
    default: fail("no attention has heads of that size");
  }
}

void launch_spread_attention(const Context& context, const S1qAttention& args);
void launch_wide_attention(const Context& context, const S1qAttention& args);
