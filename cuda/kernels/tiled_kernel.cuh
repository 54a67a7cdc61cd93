// Our own matrix product, on wgmma and tensor copies. With ⌊⌉ for rounding to bf16:
//
//   (1) y = ⌊x·Wᵀ⌉
//       y = ⌊codes of x · codes of Wᵀ⌉ × W's scale × x's scale      in FP8: see fp8.cuh
//   (2) out = activation(y's gate) ⊙ y's up, in the MLP, and elsewhere out = y
//
// Gate and up alternate in runs of eight rows of W, so that one thread gets both halves of an output.
//
// A block stays resident and takes one tile of y after another. Each of its groups of four warps
// holds a stack of 64-row accumulators. Two more warps feed them a ring of steps, one with
// activations and one with weights. The blocks of a cluster take a patch of neighbouring tiles, and
// take turns to load what they have in common for all.
//
// A sum runs over the depth in order and stays in the tensor cores, so every tiling gives the same
// bits: in bf16, those of cuBLASLt without split-K. In FP8 they keep about 14 bits of a sum.
#pragma once

#include "boxes.cuh"
#include "fp8.cuh"
#include "gated_update.cuh"
#include "wide_wgmma.cuh"

constexpr int kBoxBytes = 128;
// It leaves a processor room for the small kernels that come before and after.
constexpr int kSharedBytes = 225 << 10;

// A tile's shape, and its block's shared memory. A warp stores Chunk outputs at a time, and has
// room for Buffers such chunks. A small tile's products are over before its barriers are, so its steps
// are several Boxes deep. A tile of 32 rows multiplies whatever follows them as 32 more, and drops those sums.
template <bool Fp8, bool Gated, int Rows, int Width, int Chunk, int Buffers, int Boxes = 1>
struct Tiled {
  static constexpr bool kFp8 = Fp8, kGated = Gated;
  static constexpr int kRows = Rows, kWidth = Width, kChunk = Chunk, kBuffers = Buffers;
  static constexpr int kStack = Rows == 256 ? 2 : 1, kGroups = ceil_div(Rows, kTile) / kStack;
  static constexpr int kOutputs = kGated ? Width / 2 : Width, kThreads = (kGroups + 1) * kGroupThreads;
  static constexpr int kBoxes = Boxes;
  static_assert(kOutputs % Chunk == 0);

  struct alignas(1024) Slot {
    char activations[kBoxes][Rows][kBoxBytes], weights[kBoxes][Width][kBoxBytes];
  };
  using Staged = char[std::min(Rows / 16, 4 * kGroups)][Buffers][16 * Chunk * sizeof(bf16)];
  static constexpr int kSlots = (kSharedBytes - 1024 - sizeof(Staged)) / sizeof(Slot);

  Slot slots[kSlots];
  Staged staged;
  Ring<true, kSlots> ring;
};

struct TiledWork {
  CUtensorMap activations, weights, out;
  const bf16 *row_scales, *weight_scales;
  int rows, weight_rows, steps;
  int down, across;  // a cluster's blocks
  int row_patches, patches;
  int beside, epilogue;
  S1qUpdates updates;
};

// A product that runs beside the one before it has its inputs already, since that one has waited for them.
DEVICE void await_activations(const TiledWork& work) { work.beside ? release_next() : await_inputs(); }

// The first row and the first weight row of this block's tile. Patches go down the rows first, so
// that blocks running together share their weights in L2.
template <class T>
DEVICE int2 corner(const TiledWork& work, int patch) {
  return {int(patch % work.row_patches * work.down + blockIdx.x / work.across) * T::kRows,
          int(patch / work.row_patches * work.across + blockIdx.x % work.across) * T::kWidth};
}

// A whole warp runs this, so that its addresses stay in the registers that tensor copies read. The weights need not
// wait for the kernel before this one.
template <bool Weights, class T>
DEVICE void feed(const TiledWork& work, T& shared) {
  const CUtensorMap& map = Weights ? work.weights : work.activations;
  int sharers = Weights ? work.down : work.across, apart = Weights ? work.across : 1;
  int own_turn = blockIdx.x / apart & sharers - 1, turn = 0;
  uint16_t blocks = (Weights ? 1 | sharers - 1 << apart : (1 << sharers) - 1) << blockIdx.x - own_turn * apart;
  // Weights that no other patch reads would only push activations, keys and states out of L2.
  uint64_t policy = cache_policy(Weights && work.row_patches == 1);
  Place<T::kSlots> filling;
  for (int patch = blockIdx.y; patch < work.patches; patch += gridDim.y) {
    int row = Weights ? corner<T>(work, patch).y : corner<T>(work, patch).x;
    if (!Weights && patch == blockIdx.y) await_activations(work);
    for (int step = 0; step < work.steps; step++, filling.advance(), turn = turn + 1 & sharers - 1) {
      auto& slot = shared.slots[filling.slot];
      Barrier& arrived = shared.ring.full[filling.slot];
      shared.ring.await_empty(filling);
      if (!is_elected()) continue;
      if constexpr (Weights) arrived.arrive_expecting(sizeof slot);
      void* to = Weights ? slot.weights[0] : slot.activations[0];
      int3 first = T::kBoxes == 1 ? int3{step * kBoxBytes, row, 0} : int3{0, row, step * T::kBoxes};
      if (sharers == 1) {
        load_boxes(to, map, first, arrived, policy);
      } else if (turn == own_turn) {
        load_boxes_for(blocks, to, map, first, arrived, policy);
      }
    }
  }
}

// The scales that a warp needs for a tile. They are fetched before the sums, which hide the wait.
template <class T>
struct Scales {
  uint32_t rows[T::kStack][2];
  uint32_t weights[ceil_div(T::kWidth, 64)];  // a pair for each lane

  DEVICE Scales(const TiledWork& work, int first_row, int first_weight) {
    if constexpr (T::kFp8) {
#pragma unroll
      for (int i = 0; i < 2 * T::kStack; i++) {
        int row = first_row + i / 2 * kTile + i % 2 * 8 + lane() / 4;
        rows[i / 2][i % 2] = scale_pair(work.row_scales, min(row, work.rows - 1));
      }
#pragma unroll
      for (int i = 0; i < ceil_div(T::kWidth, 64); i++) {
        int pair = min(first_weight + 64 * i + 2 * lane(), work.weight_rows - 2);
        weights[i] = *reinterpret_cast<const uint32_t*>(work.weight_scales + pair);
      }
    }
  }

  // y of (1), for a run of eight columns.
  DEVICE uint2 apply(const float2* sums, int tile, int run) const {
    uint2 pairs = round_run(sums, run);
    if constexpr (T::kFp8) {
      uint32_t columns = __shfl_sync(kAllLanes, weights[run / 8], run % 8 * 4 + lane() % 4);
      pairs = {rescale(pairs.x, columns, rows[tile][0]), rescale(pairs.y, columns, rows[tile][1])};
    }
    return pairs;
  }
};

// (2). A warp's 16 rows leave through shared memory, and the copies run on behind the next tile's sums.
template <int Epilogue, class T>
DEVICE void store_band(const TiledWork& work, T& shared, unsigned& chunks, int row, int column,
                       const uint2 (&y)[T::kWidth / 8]) {
  constexpr int kRuns = T::kChunk / 8;
#pragma unroll
  for (int chunk = 0; chunk < T::kOutputs / T::kChunk; chunk++) {
    uint2 results[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; run++) {
      const uint2* from = y + (chunk * kRuns + run) * (T::kGated ? 2 : 1);
      results[run] = from[0];
      if constexpr (T::kGated) results[run] = {glu<Epilogue>(from[0].x, from[1].x), glu<Epilogue>(from[0].y, from[1].y)};
    }
    char* staged = shared.staged[threadIdx.x / 32][chunks++ % T::kBuffers];
    if (lane() == 0) await_stores<T::kBuffers - 1>();
    __syncwarp();
#pragma unroll
    for (int run = 0; run < kRuns; run++) {
      asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(
                       shared_address(staged) + offset_in_box<2 * T::kChunk>(lane() % 16, 16 * run)),
                   "r"(results[run].x), "r"(results[run].y)
                   : "memory");
    }
    Tensor<true>::publish_stores();
    __syncwarp();
    if (lane() == 0) store_box(work.out, 2 * (column + chunk * T::kChunk), row, staged);
  }
}

// One step of the sum in (1). rows and weights describe the slot's first boxes.
template <class T>
DEVICE void add_step(float2 (&sums)[T::kStack][T::kWidth / 4], uint64_t rows, uint64_t weights) {
  constexpr int kRow = kBoxBytes / 16;  // as a description counts
  Tensor<true>::begin();
#pragma unroll
  for (int k = 0; k < 4 * T::kBoxes; k++) {
#pragma unroll
    for (int t = 0; t < T::kStack; t++) {
      wide_wgmma<T::kFp8>(sums[t], rows + (k / 4 * T::kRows + t * kTile) * kRow + k % 4 * 2,
                          weights + k / 4 * T::kWidth * kRow + k % 4 * 2);
    }
  }
  Tensor<true>::commit();
}

template <class T, bool Adapted>
DEVICE void multiply(const TiledWork& work, T& shared, int group) {
  uint64_t rows = Tensor<true>::describe(shared.slots[0].activations[0][group * T::kStack * kTile]);
  uint64_t weights = Tensor<true>::describe(shared.slots[0].weights);
  // Only releases that a block waits for are sent, so none can reach a block that has left.
  int releases = lane() < gridDim.x ? ceil_div(work.patches - blockIdx.y, gridDim.y) * work.steps - T::kSlots : 0;
  Place<T::kSlots> reading, done;
  auto release = [&](bool due) {
    arrive_in_block(shared.ring.empty[done.slot], lane(), due && releases > 0);
    if (due) done.advance(), releases--;
  };
  await_activations(work);
  unsigned chunks = 0;
  bool arrived = false;
  for (int patch = blockIdx.y; patch < work.patches; patch += gridDim.y) {
    int2 first = corner<T>(work, patch);
    int row = first.x + group * T::kStack * kTile + 16 * group_warp(), column = T::kGated ? first.y / 2 : first.y;
    Scales<T> scales(work, row, first.y);
    GatedUpdate<T::kOutputs / 8> updates[T::kStack] = {};
    float2 sums[T::kStack][T::kWidth / 4] = {};  // cleared here, so that the epilogue may use their registers
    for (int step = 0; step < work.steps; step++) {
      // The vote keeps the descriptions in the registers that wgmma reads.
      if (!__all_sync(kAllLanes, arrived)) shared.ring.await_full(reading);
      unsigned offset = reading.slot * unsigned(sizeof(typename T::Slot) / 16);
      reading.advance();
      arrived = shared.ring.is_full(reading);  // asked now, so that the products hide the answer's delay
      add_step<T>(sums, rows + offset, weights + offset);
      Tensor<true>::wait<1>();
      release(step > 0);
      // The groups take turns, so that one keeps the tensor cores busy.
#pragma unroll
      for (int t = 0; t < T::kStack; t++) {
        if (Adapted && step == min(4 * (group + t * T::kGroups), work.steps - 1))
          updates[t].begin(work.updates, (row + t * kTile) / kBandRows, column);
      }
    }
    Tensor<true>::wait<0>();
    release(true);
    if (16 * group_warp() >= T::kRows) continue;
    uint2 y[T::kStack][T::kWidth / 8];
#pragma unroll
    for (int t = 0; t < T::kStack; t++) {
      settle_wide(sums[t]);
#pragma unroll
      for (int run = 0; run < T::kWidth / 8; run++) y[t][run] = scales.apply(sums[t], t, run);
    }
#pragma unroll
    for (int t = 0; t < T::kStack; t++) {
      if constexpr (Adapted) updates[t].add_to(y[t], work.updates, column);
      if (T::kGated && work.epilogue == S1Q_GEGLU) {
        store_band<S1Q_GEGLU>(work, shared, chunks, row + t * kTile, column, y[t]);
      } else {
        store_band<S1Q_SWIGLU>(work, shared, chunks, row + t * kTile, column, y[t]);
      }
    }
  }
  if (lane() == 0) await_stores<0>();
  __syncwarp();
  // Whatever waits for this kernel must also have waited for the one that it ran beside.
  if (work.beside && blockIdx.y == gridDim.y - 1) await_inputs();
}

template <class T, bool Adapted>
DEVICE void multiply_tiles(const TiledWork& work) {
  T& shared = shared_memory<T>();
  if (threadIdx.x == 0) shared.ring.init(gridDim.x * 4 * T::kGroups);
  if (threadIdx.x == 32) prefetch_map(work.weights), prefetch_map(work.activations), prefetch_map(work.out);
  share_barriers();
  if (int group = group_index(); group == T::kGroups) {
    if constexpr (T::kGroups == 2) Registers<2>::give();
    int warp = __shfl_sync(kAllLanes, group_warp(), 0);
    if (warp == 0) feed<true>(work, shared);
    if (warp == 1) feed<false>(work, shared);
  } else {
    if constexpr (T::kGroups == 2) Registers<2>::take();
    multiply<T, Adapted>(work, shared, group);
  }
}
