// Carries the delta rule's state through a sequence, block by block, and finishes its output.
//
// A thread block takes 64 of a head's 128 values. Only (2) and (4) of delta_rule.cuh must wait for the
// block before, so one group of four warps, the carrier, does those and nothing else. It does them
// transposed, with solve from delta_solve:
//
//   (2a) Eᵀ = Vᵀ - Sᵀ·Kᵀ · diag(exp G)               what the state gets wrong
//   (2b) Uᵀ = Eᵀ · solveᵀ
//   (4)  Sᵀ ← exp(G[63]) · Sᵀ + Uᵀ · diag(exp(G[63] - G)) · K
//
// It holds Sᵀ, 64 values × 128 keys, in an accumulator. E and U are 64 values × 64 tokens. In this form
// each product's accumulator is the next one's left fragment, so the state never leaves the chip and the
// warps never wait for each other.
//
// Other groups, the readers, take the blocks in turn behind it. A reader gets Sᵀ and Uᵀ through shared
// memory, and computes O of (3), 64 tokens × 64 values. Two more warps load the inputs of both kinds.
//
// A thread block takes a whole lineage, so a sequence that branches from another resumes from values that the
// same thread has saved, and nothing waits on another thread block.
//
// The norm of (5) needs a whole head. On Hopper a head's two thread blocks are a pair, and send each
// other their sums of squares. Elsewhere the reader stores O, and gated_norm finishes it.
#include <algorithm>

#include "delta_rule.cuh"
#include "pair.cuh"

namespace {

struct CarrierInputs {
  Tile keys[kDeltaWidth], values, solve;
  Scales scales;
};

struct ReaderInputs {
  Tile queries[kDeltaWidth], scores;
  float query_scales[kTile];
};

struct Handover {
  Tile state[kDeltaWidth], update;
};

// A reader takes longer over a block than the carrier does, so Hopper has two. The portable shape fits
// the 99 KiB of shared memory that the smaller cards have.
template <bool Hopper>
struct Shared {
  static constexpr int kCarrierSlots = Hopper ? 3 : 1, kReaders = Hopper ? 2 : 1;
  // Registers move between whole groups, so on Hopper the loading warps bring two idle ones.
  static constexpr int kThreads = (1 + kReaders) * kGroupThreads + (Hopper ? kGroupThreads : 64);

  CarrierInputs carrier[kCarrierSlots];
  ReaderInputs reader[kReaders];
  Handover handovers[kReaders];
  Tile staging[kReaders];
  Ring<Hopper, kCarrierSlots> carrier_ring;
  Ring<Hopper, kReaders> reader_ring, handover_ring;
  // Two sets for each reader, since its twin in the pair can get one step ahead but not two.
  alignas(16) float squares[2 * kReaders][kDeltaWidth][kTile];
  Barrier squares_arrived[2 * kReaders];
};

using State = AccumulatorOf<kDeltaHead>;

DEVICE int own_head() { return blockIdx.x / kDeltaWidth; }
DEVICE int own_part() { return blockIdx.x % kDeltaWidth; }

DEVICE const bf16* z_at(const S1qDeltaRule& args, int row, int column) {
  return row_of(args.projected, min(row, args.batch.rows - 1)) + channels(args) + column;
}

// Runs body(first block, end block) for each lineage that falls to this thread block.
template <class Body>
DEVICE void for_own_lineages(const S1qBatch& batch, Body body) {
  for (int number = blockIdx.y, count = batch.counts->lineages; number < count; number += gridDim.y) {
    S1qLineage lineage = batch.lineages[number];
    body(lineage.first_block, lineage.first_block + lineage.blocks);
  }
}

template <bool Hopper>
DEVICE void feed(const S1qDeltaRule& args, Shared<Hopper>& shared, bool for_carrier) {
  int key_head = own_head() / (args.value_heads / args.key_heads);
  unsigned n = 0;
  for_own_lineages(args.batch, [&](int first, int end) {
    await_inputs();
    for (int number = first; number < end; number++, n++) {
      const KeyBlock& keys = key_block(args, number, key_head);
      const ValueBlock& values = value_block(args, number, own_head());
      if (for_carrier) {
        CarrierInputs& to = shared.carrier[n % shared.kCarrierSlots];
        shared.carrier_ring.fill(n, Copy{to.keys, keys.keys, sizeof to.keys},
                                 Copy{&to.values, &values.values[own_part()], sizeof(Tile)},
                                 Copy{&to.solve, &values.solve, sizeof(Tile) + sizeof(Scales)});
      } else {
        int row = args.batch.blocks[number].row;
        ReaderInputs& to = shared.reader[n % shared.kReaders];
        shared.reader_ring.fill(n, Copy{to.queries, keys.queries, sizeof to.queries},
                                Copy{&to.scores, &values.scores, sizeof(Tile)},
                                Copy{to.query_scales, values.scales.query, sizeof to.query_scales});
        for (int i = lane(); i < kTile && Hopper; i += 32) prefetch_line(z_at(args, row + i, blockIdx.x * kTile));
      }
    }
  });
  shared.carrier_ring.finish_filling();
}

template <class Visit>
DEVICE void visit_state(State& state, const S1qDeltaRule& args, int slot, Visit visit) {
  float* stored = recurrent_state(args, slot, own_head()) + own_part() * kTile * kDeltaHead;
#pragma unroll
  for (int p = 0; p < kDeltaWidth * kPairs; p++)
    visit(state.pairs[p], *reinterpret_cast<float2*>(stored + pair_row(p) * kDeltaHead + pair_column(p)));
}

// Advances the state by block n. Whatever the next product does not need is done while it runs.
template <bool Hopper>
DEVICE void advance(State& state, Shared<Hopper>& shared, unsigned n) {
  using Mma = Tensor<Hopper>;
  const CarrierInputs& in = shared.carrier[n % shared.kCarrierSlots];
  Handover& handover = shared.handovers[n % shared.kReaders];

  // (2a), and meanwhile the first term of (4).
  Fragment rounded[kDeltaWidth] = {to_fragment(state, 0), to_fragment(state, 1)};
  Accumulator recalled, update;
  Mma::begin();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++)
    Mma::times_transposed(recalled, rounded[part], in.keys[part], part > 0);
  Mma::commit();
  Fragment error = load_fragment<true>(in.values);
  ColumnFactors key_scales(in.scales.key);
  scale_rows(state, {in.scales.decay, in.scales.decay});
  Mma::settle(state);
  Mma::template wait<0>();
  Mma::settle(recalled);
#pragma unroll
  for (int p = 0; p < kPairs; p++) {
    float2 scale = key_scales.of(p);
    uint32_t& pair = error.pairs[p];
    pair = pack(fmaf(-scale.x, recalled.pairs[p].x, low(pair)), fmaf(-scale.y, recalled.pairs[p].y, high(pair)));
  }

  // (2b)
  Mma::begin();
  Mma::times_transposed(update, error, in.solve, false);
  Mma::commit();
  ColumnFactors update_scales(in.scales.update);
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++) Mma::store(handover.state[part], rounded[part]);
  Mma::template wait<0>();
  Mma::settle(update);

  // The second term of (4).
  Accumulator decayed = update;
  scale_columns(decayed, update_scales);
  Fragment written = to_fragment(decayed);
  Mma::begin();
  Mma::add_times(state, written, in.keys);
  Mma::commit();
  Mma::settle(update);
  Mma::store(handover.update, to_fragment(update));
  shared.handover_ring.mark_full(n);
  Mma::template wait<0>();
  Mma::settle(state);
}

template <bool Hopper>
DEVICE void carry(const S1qDeltaRule& args, Shared<Hopper>& shared) {
  unsigned n = 0;
  for_own_lineages(args.batch, [&](int first, int end) {
    State state = {};
    auto resume_from = [&](int slot) {
      if (slot != S1Q_NONE) visit_state(state, args, slot, [](float2& held, float2& kept) { held = kept; });
    };
    // A lineage's first state was written by an earlier pass, so it can be read early.
    resume_from(args.batch.blocks[first].resume);
    await_inputs();
    for (int number = first; number < end; number++, n++) {
      shared.handover_ring.await_empty(n);
      shared.carrier_ring.await_full(n);
      const Scales& scales = shared.carrier[n % shared.kCarrierSlots].scales;
      int save = scales.save;
      if (number > first) resume_from(scales.resume);
      advance(state, shared, n);
      shared.carrier_ring.release(n);
      if (save != S1Q_NONE) visit_state(state, args, save, [](float2& held, float2& kept) { kept = held; });
    }
  });
}

// (3)
template <bool Hopper, class Meanwhile>
DEVICE Accumulator read_block(Shared<Hopper>& shared, unsigned n, Meanwhile meanwhile) {
  using Mma = Tensor<Hopper>;
  const ReaderInputs& in = shared.reader[n % shared.kReaders];
  const Handover& handover = shared.handovers[n % shared.kReaders];
  shared.reader_ring.await_full(n);
  float scales[2] = {in.query_scales[pair_row(0)], in.query_scales[pair_row(1)]};
  shared.handover_ring.await_full(n);
  Mma::publish_stores();  // the carrier's, which has no time for it
  Accumulator earlier, out;
  Mma::begin();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++)
    Mma::times_transposed(earlier, in.queries[part], handover.state[part], part > 0);
  Mma::times_transposed(out, in.scores, handover.update, false);
  Mma::commit();
  meanwhile();
  Mma::template wait<0>();
  Mma::settle(earlier);
  Mma::settle(out);
  shared.reader_ring.release(n);
  shared.handover_ring.release(n);
#pragma unroll
  for (int p = 0; p < kPairs; p++) {
    out.pairs[p] = {fmaf(scales[p % 2], earlier.pairs[p].x, out.pairs[p].x),
                    fmaf(scales[p % 2], earlier.pairs[p].y, out.pairs[p].y)};
  }
  return out;
}

// Four lanes share two rows of O. Each sends one row's sum to one block of the pair.
DEVICE void send_squares(const Accumulator& out, float (&to)[kDeltaWidth][kTile], Barrier& arrived) {
  float sums[2] = {};
#pragma unroll
  for (int p = 0; p < kPairs; p++)
    sums[p % 2] = fmaf(out.pairs[p].x, out.pairs[p].x, fmaf(out.pairs[p].y, out.pairs[p].y, sums[p % 2]));
  float upper = lane_sum<4>(sums[0]), lower = lane_sum<4>(sums[1]);
  if (group_thread() == 0) arrived.arrive_expecting(sizeof to);
  send_to_block(lane() / 2 % 2, &to[own_part()][pair_row(lane())], lane() % 2 ? lower : upper, arrived);
}

// (5) comes in two steps, since the sum of squares arrives last.
DEVICE FloatX8 gate(FloatX8 o, const FloatX8& weight, const FloatX8& z) {
#pragma unroll
  for (int i = 0; i < 8; i++) o[i] *= weight[i] * quick_silu(z[i]);
  return o;
}

DEVICE uint4 normalise(FloatX8 gated, float squares, float epsilon) {
  float scale = fast_rsqrt(fmaf(squares, 1.0f / kDeltaHead, epsilon));
#pragma unroll
  for (int i = 0; i < 8; i++) gated[i] *= scale;
  return pack(gated);
}

// Block n, which has the rows from first_row to end_row. O passes through the staging
// tile, after which a thread has eight neighbouring values in each of four rows.
template <bool Hopper>
DEVICE void finish_block(const S1qDeltaRule& args, Shared<Hopper>& shared, unsigned n, int first_row, int end_row,
                         const FloatX8& weight) {
  constexpr int kRows = 4, kSets = 2 * Shared<Hopper>::kReaders;
  int own = 16 * group_warp() + lane() / 8 * kRows, in_tile = lane() % 8 * 8, column = blockIdx.x * kTile + in_tile;
  uint4 z[kRows], results[kRows];
  Accumulator out = read_block(shared, n, [&] {
    const bf16* from = z_at(args, first_row + own, column);
#pragma unroll
    for (int i = 0; i < kRows && Hopper; i++)
      z[i] = first_row + own + i < end_row ? load_raw(from + i * args.projected.stride) : uint4{};
  });
  if constexpr (Hopper) send_squares(out, shared.squares[n % kSets], shared.squares_arrived[n % kSets]);
  Tile& staging = shared.staging[n % shared.kReaders];
  __syncwarp();
  Tensor<Hopper>::store(staging, to_fragment(out));
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kRows; i++) results[i] = load_raw(staging.at(own + i, in_tile));

  if constexpr (Hopper) {
    FloatX8 gated[kRows];
#pragma unroll
    for (int i = 0; i < kRows; i++) gated[i] = gate(unpack(results[i]), weight, unpack(z[i]));
    shared.squares_arrived[n % kSets].template wait<Hopper>(n / kSets % 2);
    const auto& squares = shared.squares[n % kSets];
#pragma unroll
    for (int i = 0; i < kRows; i++)
      results[i] = normalise(gated[i], squares[0][own + i] + squares[1][own + i], args.epsilon);
  }
  bf16* to = row_of(args.out, first_row + own) + column;
#pragma unroll
  for (int i = 0; i < kRows; i++) store_if(first_row + own + i < end_row, to + i * args.out.stride, results[i]);
}

template <bool Hopper>
DEVICE void read(const S1qDeltaRule& args, Shared<Hopper>& shared, int reader) {
  FloatX8 weight = load(args.norm + own_part() * kTile + lane() % 8 * 8);
  unsigned n = 0;
  for_own_lineages(args.batch, [&](int first, int end) {
    await_inputs();
    for (int number = first; number < end; number++, n++) {
      const S1qBlock& block = args.batch.blocks[number];
      if (n % shared.kReaders == reader) finish_block(args, shared, n, block.row, block.row + block.count, weight);
    }
  });
}

template <bool Hopper>
DEVICE void scan(const S1qDeltaRule& args) {
  auto& shared = shared_memory<Shared<Hopper>>();
  if (threadIdx.x == 0) {
    for (Barrier& barrier : shared.squares_arrived) barrier.init(1);
    shared.handover_ring.init(kGroupThreads, kGroupThreads);
    shared.carrier_ring.init(kGroupThreads);
    shared.reader_ring.init(kGroupThreads);
  }
  if constexpr (Hopper) share_barriers();
  __syncthreads();
  if (int group = group_index(); group == 0) {
    if constexpr (Hopper) take_registers<200>();
    carry(args, shared);
  } else if (group <= shared.kReaders) {
    if constexpr (Hopper) take_registers<136>();
    read(args, shared, group - 1);
  } else {
    if constexpr (Hopper) give_registers<40>();
    if (group_warp() < 2) feed(args, shared, group_warp() == 0);
  }
}

__global__ S1Q_IN_PAIRS __launch_bounds__(Shared<true>::kThreads, 1) void scan_in_pairs(S1qDeltaRule args) {
  if constexpr (kHopperTarget) scan<kHopperTarget>(args);
}

__global__ __launch_bounds__(Shared<false>::kThreads, 1) void scan_alone(S1qDeltaRule args) { scan<false>(args); }

constexpr int kNormThreads = 256;

// (5), in place. Sixteen lanes share a head.
__global__ __launch_bounds__(kNormThreads) void gated_norm(S1qDeltaRule args) {
  int index = blockIdx.x * kNormThreads + threadIdx.x, per_row = args.out.width / 8;
  int row = index / per_row, column = index % per_row * 8;
  FloatX8 weight = load(args.norm + column % kDeltaHead);
  await_inputs();
  bf16* out = row_of(args.out, row) + column;
  FloatX8 o = load(out), z = load(z_at(args, row, column));
  store(out, normalise(gate(o, weight, z), lane_sum<kDeltaHead / 8>(sum_of_squares(o)), args.epsilon));
}

}  // namespace

S1Q_ENTRY(delta_scan, S1qDeltaRule) {
  int per_sequence = args.value_heads * kDeltaWidth;
  dim3 grid(per_sequence, std::clamp(context.processors / per_sequence, 1, args.batch.max_sequences));
  if (context.hopper) return launch(context, scan_in_pairs, {grid, Shared<true>::kThreads, sizeof(Shared<true>)}, args);
  static_assert(sizeof(Shared<false>) <= kPortableSharedBytes);
  launch(context, scan_alone, {grid, Shared<false>::kThreads, sizeof(Shared<false>)}, args);
  // Rows come in multiples of 16, so every thread has a share.
  launch(context, gated_norm, {dim3(args.batch.rows * (args.out.width / 8) / kNormThreads), kNormThreads}, args);
}
