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
#include <cuda.h>

#include <algorithm>

#include "gated_product.cuh"
#include "low_rank.cuh"
#include "ring.cuh"

namespace {

using Mma = Tensor<true>;

// The 4B's 18,432 weight rows make 128 such tiles: one for nearly every processor.
constexpr int kWeightRows = 144;
constexpr int kOutputs = kWeightRows / 2;
constexpr int kRuns = kOutputs / S1Q_GATE_RUN;
constexpr int kAccumulatorPairs = kWeightRows / 4;
constexpr int kPrefetchSteps = 8;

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

DEVICE void sync_pair() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

DEVICE void arrive_in_block(Barrier& barrier, int block) {
  asm volatile(
      "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::
          "r"(barrier.address()),
      "r"(block)
      : "memory");
}

DEVICE void prefetch_box(const CUtensorMap& map, int column, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(column), "r"(row));
}

DEVICE void load_box(void* to, const CUtensorMap& map, int column, int row, Barrier& arrived) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          shared_address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(arrived.address())
      : "memory");
}

DEVICE void load_box_for_pair(void* to, const CUtensorMap& map, int column, int row, Barrier& arrived) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%2, "
      "%3}], [%4], %5;" ::"r"(shared_address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(arrived.address()), "h"(uint16_t(3))
      : "memory");
}

#define S1Q_ALL_PAIRS(p) S1Q_SIXTEEN_PAIRS(p, 0), S1Q_SIXTEEN_PAIRS(p, 16), S1Q_FOUR_PAIRS(p, 32)

DEVICE void wgmma(float2 (&accumulator)[kAccumulatorPairs], uint64_t a, uint64_t b, bool add) {
  asm volatile(
      "{.reg .pred add; setp.ne.b32 add, %74, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n144k16.f32.bf16.bf16 {" S1Q_FIRST_32_OPERANDS
      ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51"
      ",%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71}, %72, %73, add, 1, 1, 0, 0;}"
      : S1Q_ALL_PAIRS(accumulator)
      : "l"(a), "l"(b), "r"(int(add)));
}

// Tiles go down the rows first, so that blocks running together share their weights in L2.
DEVICE int weight_tile(const Work& work, int tile) { return tile / work.row_tiles * 2 + blockIdx.x % 2; }

template <int TileRows>
DEVICE void feed(const Work& work, Shared<TileRows>& shared) {
  constexpr int kSlots = Shared<TileRows>::kSlots;
  for (int step = 0; step < min(kPrefetchSteps, work.steps); step++) {
    prefetch_box(work.weights, step * kTile, weight_tile(work, blockIdx.x / 2) * kWeightRows);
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
      load_box(slot.weights, work.weights, step * kTile, weight_row, arrived);
      load_box_for_pair(reinterpret_cast<bf16*>(slot.activations) + own_half * kTile, work.activations, step * kTile,
                        row, arrived);
    }
  }
}

// A warp's 16 rows of the product, rounded: [run][gate, up][upper row, lower row].
using Rounded = uint32_t[kRuns][2][2];

DEVICE void round_product(Rounded& rounded, float2 (&accumulator)[kAccumulatorPairs]) {
  static_assert(S1Q_GATE_RUN == 8);
  asm volatile("" : S1Q_ALL_PAIRS(accumulator)::"memory");
#pragma unroll
  for (int p = 0; p < kAccumulatorPairs; p++)
    rounded[p / 4][p / 2 % 2][p % 2] = pack(accumulator[p].x, accumulator[p].y);
}

// What equation (2) of low_rank.cuh needs for one band and slot. Nothing hides the epilogue, so a
// band's first slot is looked up while the tensor cores are busy with the product.
struct Update {
  SlotWalk walk;
  uint4 shrunk[2];  // gate, up
};

DEVICE void begin_update(Update& update, const Work& work, int first_row, int first_column) {
  const S1qUpdates& updates = work.updates;
  if (first_row >= work.rows) return;
  update.walk = SlotWalk(updates, first_row / kBandRows);
  if (update.walk.done()) return;
#pragma unroll
  for (int p = 0; p < 2; p++) prefetch_b<kOutputs>(update.walk.weights(updates), updates.parts[p], first_column);
  load_shrunk<2, 1>(update.shrunk, updates, update.walk, 0);
}

DEVICE void add_updates(Rounded& rounded, Update& update, const S1qUpdates& updates, int first_column) {
  for (SlotWalk& walk = update.walk; !walk.done();) {
    // The last tile reads past the end of B, into the rest of its slot, for outputs that are not stored.
    uint2 b[kRuns][2];
#pragma unroll
    for (int p = 0; p < 2; p++) {
      const uint2* row = row_of_b(walk.weights(updates), updates.parts[p], first_column + lane() / 4);
#pragma unroll
      for (int run = 0; run < kRuns; run++) b[run][p] = row[run * S1Q_GATE_RUN * kRowOfB];
    }
#pragma unroll
    for (int i = 0; i < 2 * kRuns; i++) {
      uint32_t (&pairs)[2] = rounded[i / 2][i % 2];
      add_update(pairs[0], pairs[1], walk, update.shrunk[i % 2], b[i / 2][i % 2]);
    }
    walk.advance(updates);
    if (!walk.done()) load_shrunk<2, 1>(update.shrunk, updates, walk, 0);
  }
}

// One warp's 16 rows pass through shared memory, to be stored 16 bytes at a time.
DEVICE void gate_and_store(const Work& work, const Rounded& rounded, bf16 (&staged)[16][kOutputs], int first_row,
                           int first_column) {
#pragma unroll
  for (int p = 0; p < 2 * kRuns; p++) {
    *reinterpret_cast<uint32_t*>(&staged[pair_row(p) % 16][pair_column(p)]) =
        swiglu(rounded[p / 2][0][p % 2], rounded[p / 2][1][p % 2]);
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
    Update updates[kTiles] = {};
    for (int step = 0; step < work.steps; step++, n++) {
      auto& slot = shared.slots[n % kSlots];
      shared.ring.await_full(n);
      Mma::begin();
#pragma unroll
      for (int k = 0; k < 4; k++) {
#pragma unroll
        for (int t = 0; t < kTiles; t++) {
          wgmma(accumulator[t], Mma::describe(&slot.activations[group * kTiles + t]) + 2 * k,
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
          begin_update(updates[t], work, row + t * kTile, column);
      }
    }
    Mma::wait<0>();
    release(n - 1);
    Rounded rounded[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; t++) round_product(rounded[t], accumulator[t]);
#pragma unroll
    for (int t = 0; t < kTiles; t++) {
      if constexpr (Adapted) add_updates(rounded[t], updates[t], work.updates, column);
      gate_and_store(work, rounded[t], shared.outputs[threadIdx.x / 32], row + t * kTile, column);
    }
  }
}

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
#define S1Q_IN_PAIRS __cluster_dims__(2, 1, 1)
#else
#define S1Q_IN_PAIRS
#endif

template <int TileRows, bool Adapted>
__global__ S1Q_IN_PAIRS __launch_bounds__(Shared<TileRows>::kThreads,
                                          1) void gated_product(const __grid_constant__ Work work) {
  if constexpr (kHopperTarget) {
    constexpr int kGroups = Shared<TileRows>::kGroups;
    auto& shared = shared_memory<Shared<TileRows>>();
    if (threadIdx.x == 0) {
      shared.ring.init(2 * 4 * kGroups);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    sync_pair();
    // Neither block may leave while the other can still signal its barriers.
    if (int group = group_index(); group == kGroups) {
      if constexpr (kGroups == 2) Registers<kGroups>::give();
      if (group_thread() == 0) feed(work, shared);
      __syncwarp();
      sync_pair();
    } else {
      if constexpr (kGroups == 2) Registers<kGroups>::take();
      multiply<TileRows, Adapted>(work, shared, group);
      sync_pair();
    }
  }
}

// Boxes that reach past the matrix are filled with zeros.
CUtensorMap map_boxes(const S1qRows& matrix, int width, int rows, int box_rows) {
  static auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  CUtensorMap map;
  cuuint64_t size[] = {cuuint64_t(width), cuuint64_t(rows)}, pitch[] = {matrix.stride * sizeof(bf16)};
  cuuint32_t box[] = {kTile, cuuint32_t(box_rows)}, dense[] = {1, 1};
  CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.data, size, pitch, box, dense,
                           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw std::runtime_error("tensor map refused with driver error " + std::to_string(status));
  return map;
}

template <int TileRows>
void launch_tiles(const Context& context, const S1qProduct& args) {
  int depth = args.weights.width, row_tiles = ceil_div(args.rows, TileRows);
  Work work{map_boxes(args.in, depth, args.rows, TileRows / 2),
            map_boxes(args.weights, depth, args.outputs, kWeightRows),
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
