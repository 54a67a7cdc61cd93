// What the kernels of the language model's attention share: where their tiles lie, and how a result leaves.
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

template <int Head>
DEVICE const bf16* gates_of(const S1qAttention& args, const S1qBlock& block, int row, int head) {
  return row_of(args.projected, block.row + min(row, block.count - 1)) + (2 * head + 1) * Head;
}

// Applies any gate. A warp stores its own 16 rows, as many at a time as its lanes cover.
template <int Head, bool Gated>
DEVICE void store_result(const S1qAttention& args, const S1qBlock& block, int head, Tile* result) {
  constexpr int kPieces = Head / 8, kAtOnce = 32 / kPieces, kSteps = 16 / kAtOnce;
  int first = 16 * group_warp() + lane() / kPieces, column = lane() % kPieces * 8;
  uint4 gates[kSteps], values[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps; i++) {
    if constexpr (Gated) gates[i] = load_raw(gates_of<Head>(args, block, first + i * kAtOnce, head) + column);
    values[i] = load_raw(tiled_at(result, first + i * kAtOnce, column));
  }
  bf16* to = row_of(args.out, block.row + first) + head * Head + column;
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

// Calls body with the head's size as a constant.
template <class Body>
void for_head_size(const S1qAttention& args, Body body) {
  if (args.gated && args.head_size != 256) throw std::runtime_error("only heads of 256 can have a gate");
  switch (args.head_size) {
    case 64: return body(std::integral_constant<int, 64>());
    case 128: return body(std::integral_constant<int, 128>());
    case 256: return body(std::integral_constant<int, 256>());
    case 512: return body(std::integral_constant<int, 512>());
    default: throw std::runtime_error("no attention has heads of that size");
  }
}

void launch_wide_attention(const Context& context, const S1qAttention& args);
