// Carries the delta rule's state through a sequence, block by block, and finishes its output.
//
// These are (2) to (4) of delta_rule.cuh, transposed, with solve and scores from delta_solve:
//
//   (2a) Eᵀ = Vᵀ - Sᵀ·Kᵀ · diag(exp G)               what the state gets wrong
//   (2b) Uᵀ = Eᵀ · solveᵀ
//   (3)  Oᵀ = Sᵀ·Qᵀ · diag(exp G) + Uᵀ · scoresᵀ
//   (4)  Sᵀ ← exp(G[63]) · Sᵀ + Uᵀ · diag(exp(G[63] - G)) · K
//
// A group of four warps holds half of a head's Sᵀ, 64 values × 128 keys, as two accumulators. E, U
// and O are 64 values × 64 tokens. In this form each product's accumulator is the next one's left
// fragment, so the state never leaves the chip and the warps never wait for each other. A fifth warp
// loads Q, K, V, solve and scores into shared memory, ahead of them.
#include <algorithm>

#include "delta_rule.cuh"
#include "ring.cuh"

namespace {

constexpr int kThreads = kGroupThreads + 32;

struct Slot {
  KeyBlock block;
  Tile values;
  Mixing mixing;
};

template <bool Hopper>
struct Shared {
  static constexpr int kSlots = Hopper ? 3 : 1;
  Slot slots[kSlots];
  Ring<Hopper, kSlots> ring;
};

using State = Accumulator[kDeltaWidth];

template <class Visit>
DEVICE void visit_state(State& state, float* stored, Visit visit) {
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++) {
#pragma unroll
    for (int p = 0; p < kPairs; p++) {
      visit(state[part].pairs[p],
            *reinterpret_cast<float2*>(stored + pair_row(p) * kDeltaHead + part * kTile + pair_column(p)));
    }
  }
}

DEVICE float2 column_scales(const float* scales, int pair) {
  return *reinterpret_cast<const float2*>(scales + pair_column(pair));
}

DEVICE void scale_columns(Accumulator& accumulator, const float* scales) {
#pragma unroll
  for (int p = 0; p < kPairs; p++) {
    float2 scale = column_scales(scales, p);
    accumulator.pairs[p] = {accumulator.pairs[p].x * scale.x, accumulator.pairs[p].y * scale.y};
  }
}

// Advances the state by one block and returns the block's output, transposed.
template <bool Hopper>
DEVICE Fragment advance(State& state, const Slot& slot) {
  using Mma = Tensor<Hopper>;
  const Mixing& mixing = slot.mixing;
  // Sᵀ·Kᵀ for (2a) and Sᵀ·Qᵀ for (3).
  Fragment rounded[kDeltaWidth] = {to_fragment(state[0]), to_fragment(state[1])};
  Accumulator recalled, out, update;
  Mma::begin();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++)
    Mma::times_transposed(recalled, rounded[part], slot.block.keys[part], part > 0);
  Mma::commit();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++)
    Mma::times_transposed(out, rounded[part], slot.block.queries[part], part > 0);
  Mma::commit();

  // (2a)
  Fragment error = load_fragment<true>(slot.values);
  Mma::template wait<1>();
  Mma::settle(recalled);
#pragma unroll
  for (int p = 0; p < kPairs; p++) {
    float2 scale = column_scales(mixing.key_scale, p);
    uint32_t& pair = error.pairs[p];
    pair = pack(fmaf(-scale.x, recalled.pairs[p].x, low(pair)), fmaf(-scale.y, recalled.pairs[p].y, high(pair)));
  }
  // (2b), and meanwhile the first terms of (4) and (3).
  Mma::begin();
  Mma::times_transposed(update, error, mixing.solve, false);
  Mma::commit();
  float decay = mixing.decay;
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++) {
    scale_rows(state[part], {decay, decay});
    Mma::settle(state[part]);
  }

  Mma::template wait<1>();
  Mma::settle(out);
  scale_columns(out, mixing.query_scale);
  Mma::settle(out);
  Mma::template wait<0>();
  Mma::settle(update);
  // The second terms of (3) and (4). The caller waits for the last.
  Fragment plain = to_fragment(update);
  scale_columns(update, mixing.update_scale);
  Fragment decayed = to_fragment(update);
  Mma::begin();
  Mma::times_transposed(out, plain, mixing.scores, true);
  Mma::commit();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++) Mma::add_times(state[part], decayed, slot.block.keys[part]);
  Mma::commit();
  Mma::template wait<1>();
  Mma::settle(out);
  return to_fragment(out);
}

DEVICE uint32_t transpose_8x8(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Within each 16 columns, pairs are left in the order 0 4 1 5 2 6 3 7, which lets a thread store
// eight bytes at once. gated_norm puts them back.
DEVICE void store_output(const S1qRows& out, const S1qBlock& block, int column, const Fragment& transposed) {
  bf16* to = row_of(out, block.row + lane() / 4) + column + 16 * group_warp() + lane() % 4 * 4;
#pragma unroll
  for (int p = 0; p < kPairs; p += 2) {
    uint2 pairs = {transpose_8x8(transposed.pairs[p]), transpose_8x8(transposed.pairs[p + 1])};
    if (4 * p + lane() / 4 < block.count) *reinterpret_cast<uint2*>(to) = pairs;
    to += 8 * out.stride;
  }
}

// Runs body(first block, end block) for each sequence that falls to this thread block.
template <class Body>
DEVICE void for_own_sequences(const S1qPlan& plan, Body body) {
  for (int number = blockIdx.y, count = plan.counts->sequences; number < count; number += gridDim.y) {
    S1qSequence sequence = plan.sequences[number];
    body(sequence.first_block, sequence.first_block + sequence.blocks);
  }
}

template <bool Hopper>
__global__ __launch_bounds__(kThreads, 1) void scan(S1qDeltaRule args) {
  if constexpr (kHopperTarget || !Hopper) {
    constexpr int kSlots = Shared<Hopper>::kSlots;
    int head = blockIdx.x / kDeltaWidth, part = blockIdx.x % kDeltaWidth,
        key_head = head / (args.value_heads / args.key_heads);
    auto& shared = shared_memory<Shared<Hopper>>();
    if (threadIdx.x == 0) shared.ring.init(kGroupThreads);
    __syncthreads();
    unsigned n = 0;

    if (group_index() == 1) {
      for_own_sequences(args.plan, [&](int first, int end) {
        await_inputs();
        for (int number = first; number < end; number++, n++) {
          Slot& slot = shared.slots[n % kSlots];
          const ValueBlock& values = value_block(args, number, head);
          shared.ring.fill(n, Copy{&slot.block, &key_block(args, number, key_head), sizeof(KeyBlock)},
                           Copy{&slot.values, &values.values[part], sizeof(Tile)},
                           Copy{&slot.mixing, &values.mixing, sizeof(Mixing)});
        }
      });
      return shared.ring.finish_filling();
    }

    auto stored = [&](int slot) { return recurrent_state(args, slot, head) + part * kTile * kDeltaHead; };
    for_own_sequences(args.plan, [&](int first, int end) {
      // A state that is resumed was written by an earlier pass, so it can be read early.
      State state;
      clear(state);
      if (int resume = args.plan.blocks[first].resume; resume != S1Q_NONE) {
        visit_state(state, stored(resume), [](float2& held, float2& kept) { held = kept; });
      }
      await_inputs();
      for (int number = first; number < end; number++, n++) {
        shared.ring.await_full(n);
        const Slot& slot = shared.slots[n % kSlots];
        S1qBlock block = slot.mixing.block;
        store_output(args.out, block, blockIdx.x * kTile, advance<Hopper>(state, slot));
        Tensor<Hopper>::template wait<0>();
#pragma unroll
        for (int i = 0; i < kDeltaWidth; i++) Tensor<Hopper>::settle(state[i]);
        shared.ring.release(n);
        if (block.save != S1Q_NONE)
          visit_state(state, stored(block.save), [](float2& held, float2& kept) { kept = held; });
      }
    });
  }
}

constexpr int kNormThreads = 256;
constexpr int kNormColumns = 16;

// In place, for each head: o ← weight ⊙ o / rms(o) ⊙ silu(z). Eight lanes share a head.
__global__ __launch_bounds__(kNormThreads) void gated_norm(S1qDeltaRule args) {
  int index = blockIdx.x * kNormThreads + threadIdx.x, per_row = args.out.width / kNormColumns;
  int row = index / per_row, column = index % per_row * kNormColumns;
  if (row >= args.plan.rows) return await_inputs();
  FloatX8 weights[2] = {load(args.norm + column % kDeltaHead), load(args.norm + column % kDeltaHead + 8)};
  await_inputs();

  bf16* out = row_of(args.out, row) + column;
  const bf16* z = row_of(args.projected, row) + channels(args) + column;
  uint4 first = load_raw(out), second = load_raw(out + 8);
  FloatX8 gates[2] = {load(z), load(z + 8)};
  FloatX8 values[2] = {unpack({first.x, first.z, second.x, second.z}), unpack({first.y, first.w, second.y, second.w})};
  float squares = lane_sum<kDeltaHead / kNormColumns>(sum_of_squares(values[0]) + sum_of_squares(values[1]));
  float scale = rsqrtf(squares / kDeltaHead + args.epsilon);
#pragma unroll
  for (int half = 0; half < 2; half++) {
#pragma unroll
    for (int i = 0; i < 8; i++) values[half][i] *= scale * weights[half][i] * silu(gates[half][i]);
    store(out + 8 * half, values[half]);
  }
}

}  // namespace

S1Q_ENTRY(delta_scan, S1qDeltaRule) {
  int per_sequence = args.value_heads * kDeltaWidth;
  dim3 grid(per_sequence, std::clamp(context.processors / per_sequence, 1, args.plan.max_sequences));
  context.hopper ? launch(context, scan<true>, {grid, kThreads, sizeof(Shared<true>)}, args)
                 : launch(context, scan<false>, {grid, kThreads, sizeof(Shared<false>)}, args);
}

S1Q_ENTRY(gated_norm, S1qDeltaRule) {
  launch(context, gated_norm,
         {dim3(ceil_div(args.plan.rows * (args.out.width / kNormColumns), kNormThreads)), kNormThreads}, args);
}
