// The MLP's gate and up product with SwiGLU in its epilogue, on wgmma and TMA.
//
//   out = silu(x·Wgateᵀ) ⊙ (x·Wupᵀ)
//
// A tile is 128, 192 or 256 rows of x by 144 weight rows, in which gate and up alternate in runs of
// eight, so that one thread gets both halves of an output. Each group of four warps holds one or two
// 64×144 accumulators. One more thread feeds them a ring of steps, each 64 deep.
//
// Blocks stay resident and work in pairs: the two take neighbouring weights, and each loads half
// of the activations for both. A sum runs over the depth in order, as cuBLASLt's do without
// split-K, so the two give the same bits.
#include <algorithm>

#include "boxes.cuh"
#include "gated_product.cuh"
#include "gated_update.cuh"
#include "wide_wgmma.cuh"

namespace {

using Mma = Tensor<true>;

// The 4B's 18,432 weight rows make 128 such tiles: one for nearly every processor.
constexpr int kWeightRows = 144;
constexpr int kOutputs = kWeightRows / 2;
constexpr int kRuns = kOutputs / S1Q_GATE_RUN;
constexpr int kAccumulatorPairs = kWeightRows / 4;
constexpr int kPrefetchSteps = 8;
constexpr int kStepBytes = kTile * sizeof(bf16);

template <int TileRows>
struct Shared {
  static constexpr int kGroups = TileRows == 192 ? 3 : 2;
  static constexpr int kTilesPerGroup = TileRows / kTile / kGroups;
  static constexpr int kSlots = TileRows == 128 ? 6 : 4;
  static constexpr int kThreads = (kGroups + 1) * kGroupThreads;

  struct Slot {
    Tile activations[TileRows / kTile];
    bf16 weights[kWeightRows * kTile];
  };
  Slot slots[kSlots];
  bf16 outputs[4 * kGroups][16][kOutputs];
  Ring<true, kSlots> ring;
};

struct Work {
  CUtensorMap activations, weights;
  S1qRows out;
  int rows, steps, row_tiles, tiles;  // a tile is one pair's work
  S1qUpdates updates;
};

// Tiles go down the rows first, so that blocks running together share their weights in L2.
DEVICE int weight_tile(const Work& work, int tile) { return tile / work.row_tiles * 2 + blockIdx.x % 2; }

template <int TileRows>
DEVICE void feed(const Work& work, Shared<TileRows>& shared) {
  constexpr int kSlots = Shared<TileRows>::kSlots;
  for (int step = 0; step < min(kPrefetchSteps, work.steps); step++) {
    prefetch_box(work.weights, step * kStepBytes, weight_tile(work, blockIdx.x / 2) * kWeightRows);
  }
  await_inputs();
  int own_half = blockIdx.x % 2 * TileRows / 2;
  unsigned n = 0;
  for (int tile = blockIdx.x / 2; tile < work.tiles; tile += gridDim.x / 2) {
    int row = tile % work.row_tiles * TileRows + own_half, weight_row = weight_tile(work, tile) * kWeightRows;
    for (int step = 0; step < work.steps; step++, n++) {
      auto& slot = shared.slots[n % kSlots];
      Barrier& arrived = shared.ring.full[n % kSlots];
      shared.ring.await_empty(n);
      arrived.arrive_expecting(sizeof slot);
      load_box(slot.weights, work.weights, step * kStepBytes, weight_row, arrived);
      load_box_for(0b11, reinterpret_cast<bf16*>(slot.activations) + own_half * kTile, work.activations,
                   step * kStepBytes, row, arrived);
    }
  }
}

// A warp's 16 rows of the product, as GatedUpdate takes them.
using Rounded = uint2[2 * kRuns];

DEVICE void round_product(Rounded& rounded, float2 (&accumulator)[kAccumulatorPairs]) {
  settle_wide(accumulator);
#pragma unroll
  for (int run = 0; run < 2 * kRuns; run++) rounded[run] = round_run(accumulator, run);
}

// One warp's 16 rows pass through shared memory, to be stored 16 bytes at a time.
DEVICE void gate_and_store(const Work& work, const Rounded& rounded, bf16 (&staged)[16][kOutputs], int first_row,
                           int first_column) {
#pragma unroll
  for (int p = 0; p < 2 * kRuns; p++) {
    uint2 gate = rounded[p / 2 * 2], up = rounded[p / 2 * 2 + 1];
    *reinterpret_cast<uint32_t*>(&staged[pair_row(p) % 16][pair_column(p)]) =
        p % 2 ? swiglu(gate.y, up.y) : swiglu(gate.x, up.x);
  }
  __syncwarp();
#pragma unroll
  for (int piece = lane(); piece < 16 * kRuns; piece += 32) {
    int row = piece / kRuns, column = piece % kRuns * 8;
    if (first_row + row < work.rows && first_column + column < work.out.width) {
      store(row_of(work.out, first_row + row) + first_column + column, load_raw(&staged[row][column]));
    }
  }
  __syncwarp();
}

template <int TileRows, bool Adapted>
DEVICE void multiply(const Work& work, Shared<TileRows>& shared, int group) {
  constexpr int kSlots = Shared<TileRows>::kSlots, kTiles = Shared<TileRows>::kTilesPerGroup;
  auto release = [&](unsigned n) {
    if (lane() < 2) arrive_in_block(shared.ring.empty[n % kSlots], lane());
  };
  await_inputs();
  unsigned n = 0;
  for (int tile = blockIdx.x / 2; tile < work.tiles; tile += gridDim.x / 2) {
    int row = tile % work.row_tiles * TileRows + group * kTiles * kTile + 16 * group_warp();
    int column = weight_tile(work, tile) * kOutputs;
    float2 accumulator[kTiles][kAccumulatorPairs] = {};  // cleared here, so that the epilogue may use their registers
    GatedUpdate<kRuns> updates[kTiles] = {};
    for (int step = 0; step < work.steps; step++, n++) {
      auto& slot = shared.slots[n % kSlots];
      shared.ring.await_full(n);
      Mma::begin();
#pragma unroll
      for (int k = 0; k < 4; k++) {
#pragma unroll
        for (int t = 0; t < kTiles; t++) {
          wide_wgmma<false>(accumulator[t], Mma::describe(&slot.activations[group * kTiles + t]) + 2 * k,
                            Mma::describe(slot.weights) + 2 * k, step > 0 || k > 0);
        }
      }
      Mma::commit();
      Mma::wait<1>();
      if (step > 0) release(n - 1);
      // The groups take turns, so that one keeps the tensor cores busy.
#pragma unroll
      for (int t = 0; t < kTiles; t++) {
        if (Adapted && step == min(4 * (group + t * Shared<TileRows>::kGroups), work.steps - 1))
          updates[t].begin(work.updates, (row + t * kTile) / kBandRows, column);
      }
    }
    Mma::wait<0>();
    release(n - 1);
    Rounded rounded[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; t++) round_product(rounded[t], accumulator[t]);
#pragma unroll
    for (int t = 0; t < kTiles; t++) {
      if constexpr (Adapted) updates[t].add_to(rounded[t], work.updates, column);
      gate_and_store(work, rounded[t], shared.outputs[threadIdx.x / 32], row + t * kTile, column);
    }
  }
}

template <int TileRows, bool Adapted>
__global__ S1Q_IN_PAIRS __launch_bounds__(Shared<TileRows>::kThreads,
                                          1) void gated_product(const __grid_constant__ Work work) {
  if constexpr (kHopperTarget) {
    constexpr int kGroups = Shared<TileRows>::kGroups;
    auto& shared = shared_memory<Shared<TileRows>>();
    if (threadIdx.x == 0) {
      shared.ring.init(2 * 4 * kGroups);
      publish_barriers();
    }
    sync_cluster();
    // Neither block may leave while the other can still signal its barriers.
    if (int group = group_index(); group == kGroups) {
      if constexpr (kGroups == 2) Registers<kGroups>::give();
      if (group_thread() == 0) feed(work, shared);
      __syncwarp();
      sync_cluster();
    } else {
      if constexpr (kGroups == 2) Registers<kGroups>::take();
      multiply<TileRows, Adapted>(work, shared, group);
      sync_cluster();
    }
  }
}

template <int TileRows>
void launch_tiles(const Context& context, const S1qProduct& args) {
  int depth = args.weights.width, row_tiles = ceil_div(args.rows, TileRows);
  Work work{map_boxes(bytes_of(args.in, args.rows), TileRows / 2, kStepBytes),
            map_boxes(bytes_of(args.weights, args.outputs), kWeightRows, kStepBytes),
            args.out,
            args.rows,
            ceil_div(depth, kTile),
            row_tiles,
            row_tiles * ceil_div(args.outputs, 2 * kWeightRows),
            args.updates};
  int pairs = std::min(work.tiles, context.processors / 2);
  launch(context, args.updates.segments ? gated_product<TileRows, true> : gated_product<TileRows, false>,
         {dim3(2 * pairs), Shared<TileRows>::kThreads, sizeof(Shared<TileRows>)}, work);
}

}  // namespace

void launch_gated_product(const Context& context, const S1qProduct& args) {
  switch (args.algorithm.gated_tile_rows) {
    case 128: return launch_tiles<128>(context, args);
    case 192: return launch_tiles<192>(context, args);
    case 256: return launch_tiles<256>(context, args);
    default: throw std::runtime_error("no gated product has that tile");
  }
}
