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
// take turns to load what they have in common for all. A large tile's results wait in registers, and
// leave during the next tile's sums.
//
// A sum runs over the depth in order and stays in the tensor cores, so every tiling gives the same
// bits: in bf16, those of cuBLASLt without split-K. In FP8 they keep about 14 bits of a sum.
#pragma once

#include "gated_update.cuh"
#include "tiled_results.cuh"

// A product that runs beside the one before it has its inputs already, since that one has waited for them.
DEVICE void await_activations(const TiledWork& work) { work.beside ? release_next() : await_inputs(); }

// The first row and the first weight row of this block's tile. Patches go down the rows first, so
// that blocks running together share their weights in L2.
template <class T>
DEVICE int2 corner(const TiledWork& work, int patch) {
  return {int(patch % work.row_patches * work.down + blockIdx.x / work.across) * T::kRows,
          int(patch / work.row_patches * work.across + blockIdx.x % work.across) * T::kWidth + work.first_weight};
}

// A whole warp runs this, so that its addresses stay in the registers that tensor copies read. The weights need not
// wait for the kernel before this one.
template <bool Weights, class T>
DEVICE void feed(const TiledWork& work, T& shared) {
  const CUtensorMap& map = Weights ? work.weights : work.activations;
  int sharers = Weights ? work.down : work.across, apart = Weights ? work.across : 1;
  int own_turn = blockIdx.x / apart & sharers - 1, turn = 0;
  uint16_t blocks = 0;
  for (int i = 0; i < sharers; i++) blocks |= 1 << blockIdx.x + (i - own_turn) * apart;
  // Weights that all their patches read at once would only push activations, keys and states out of L2.
  uint64_t policy = cache_policy(Weights && work.row_patches <= gridDim.y);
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

// A group's way through the ring, one step of the sum in (1) at a time.
template <class T>
struct Steps {
  T& shared;
  uint64_t rows, weights;  // describe the first slot's boxes
  // Only releases that a block waits for are sent, so none can reach a block that has left.
  int releases;
  Place<T::kSlots> reading, done;
  bool arrived = false;

  DEVICE Steps(const TiledWork& work, T& shared, int group)
      : shared(shared),
        rows(Tensor<true>::describe(shared.slots[0].activations[0][group * T::kStack * kTile])),
        weights(Tensor<true>::describe(shared.slots[0].weights)),
        releases(lane() < gridDim.x ? ceil_div(work.patches - blockIdx.y, gridDim.y) * work.steps - T::kSlots : 0) {}

  // Starts a step, and waits for the one before it.
  DEVICE void take(int step, Sums<T>& sums, bool add) {
    constexpr int kRow = kBoxBytes / 16;  // as a description counts
    // The vote keeps the descriptions in the registers that wgmma reads.
    if (!__all_sync(kAllLanes, arrived)) shared.ring.await_full(reading);
    unsigned offset = reading.slot * unsigned(sizeof(typename T::Slot) / 16);
    reading.advance();
    arrived = shared.ring.is_full(reading);  // asked now, so that the products hide the answer's delay
    Tensor<true>::begin();
#pragma unroll
    for (int k = 0; k < 4 * T::kBoxes; k++) {
#pragma unroll
      for (int t = 0; t < T::kStack; t++) {
        wide_wgmma<T::kFp8>(sums[t], rows + offset + (k / 4 * T::kRows + t * kTile) * kRow + k % 4 * 2,
                            weights + offset + k / 4 * T::kWidth * kRow + k % 4 * 2, add || k > 0);
      }
    }
    Tensor<true>::commit();
    Tensor<true>::wait<1>();
    release(step > 0);
  }

  DEVICE void finish() {
    Tensor<true>::wait<0>();
    release(true);
  }

 private:
  DEVICE void release(bool due) {
    arrive_in_block(shared.ring.empty[done.slot], lane(), due && releases > 0);
    if (due) done.advance(), releases--;
  }
};

// Replaces the results with a patch's. If they are Late, their last runs are stored during its first steps.
template <bool Late, class T, bool Adapted>
DEVICE void sum_tile(const TiledWork& work, int patch, int group, Steps<T>& steps, Results<T, Adapted>& results) {
  using R = Results<T, Adapted>;
  constexpr int kLateSteps = Late ? R::kLateSteps : 0;
  Sums<T> sums = {};  // cleared here, so that the epilogue may use their registers
  if constexpr (Late) results.store(work, steps.shared, 0, R::kRuns - R::kLateRuns);
#pragma unroll
  for (int step = 0; step < kLateSteps; step++) {
    steps.take(step, sums, step > 0);
    int run = R::kRuns - R::kLateRuns + step * R::kRunsInStep;
    results.store(work, steps.shared, run, min(run + R::kRunsInStep, R::kRuns));
  }

  int2 first = corner<T>(work, patch);
  int row = results.row = first.x + group * T::kStack * kTile + 16 * group_warp();
  int column = results.column = T::kGated ? first.y / 2 : first.y;
  results.scales.load(work, row, first.y);  // the sums hide the wait
  GatedUpdate<T::kOutputs / 8> updates[T::kStack] = {};
  int step = kLateSteps;
  do {
    steps.take(step, sums, true);
    // The groups take turns, so that one keeps the tensor cores busy.
#pragma unroll
    for (int t = 0; t < T::kStack; t++) {
      if (Adapted && step == min(kLateSteps + 3 * (group + t * T::kGroups), work.steps - 1))
        updates[t].begin(work.updates, (row + t * kTile) / kBandRows, column);
    }
  } while (++step < work.steps);
  steps.finish();
  if (!has_rows<T>()) return;
  results.round(sums);
#pragma unroll
  for (int t = 0; t < T::kStack; t++) {
    if constexpr (Adapted) updates[t].add_to(results.rounded[t], work.updates, column);
  }
}

template <class T, bool Adapted>
DEVICE void multiply(const TiledWork& work, T& shared, int group) {
  using R = Results<T, Adapted>;
  Steps<T> steps(work, shared, group);
  await_activations(work);
  bool late = R::kLateSteps > 0 && work.steps > R::kLateSteps;
  unsigned chunks = 0;
  for (int patch = blockIdx.y; patch < work.patches;) {
    R results{chunks};
    sum_tile<false>(work, patch, group, steps, results);
    while ((patch += gridDim.y) < work.patches && late) sum_tile<true>(work, patch, group, steps, results);
#pragma unroll
    for (int run = 0; run < R::kRuns; run += R::kChunkRuns) {
      if (has_rows<T>()) results.store(work, shared, run, run + R::kChunkRuns);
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
    if constexpr (T::kGroups > 1) Registers<T::kGroups>::give();
    int warp = __shfl_sync(kAllLanes, group_warp(), 0);
    if (warp == 0) feed<true>(work, shared);
    if (warp == 1) feed<false>(work, shared);
  } else {
    if constexpr (T::kGroups > 1) Registers<T::kGroups>::take();
    multiply<T, Adapted>(work, shared, group);
  }
}
