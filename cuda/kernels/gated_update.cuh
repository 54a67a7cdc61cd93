// Equation (2) of low_rank.cuh, in the epilogue of the gate and up product.
#pragma once

#include "low_rank.cuh"

// For one warp's band of rows and Runs runs of eight outputs. Nothing hides the epilogue, so the
// band's first slot is looked up while the tensor cores are busy with the product.
template <int Runs>
struct GatedUpdate {
  static_assert(S1Q_GATE_RUN == 8);
  SlotWalk walk;
  uint4 shrunk[2];  // gate, up

  DEVICE void begin(const S1qUpdates& updates, int band, int first_output) {
    if (band >= updates.bands || first_output >= updates.parts[0].outputs) return;
    walk = SlotWalk(updates, band);
    if (walk.done()) return;
#pragma unroll
    for (int p = 0; p < 2; p++) prefetch_b<8 * Runs>(walk.weights(updates), updates.parts[p], first_output);
    load_shrunk<2, 1>(shrunk, updates, walk, 0);
  }

  // The product's runs of gate and up alternate. Each has a pair in the upper row and in the lower.
  DEVICE void add_to(uint2 (&product)[2 * Runs], const S1qUpdates& updates, int first_output) {
    while (!walk.done()) {
      // The last tile reads past the end of B, into the rest of its slot, for outputs that are not stored.
      uint2 b[2 * Runs];
#pragma unroll
      for (int p = 0; p < 2; p++) {
        const uint2* row = row_of_b(walk.weights(updates), updates.parts[p], first_output + lane() / 4);
#pragma unroll
        for (int run = 0; run < Runs; run++) b[2 * run + p] = row[run * S1Q_GATE_RUN * kRowOfB];
      }
#pragma unroll
      for (int i = 0; i < 2 * Runs; i++) add_update(product[i].x, product[i].y, walk, shrunk[i % 2], b[i]);
      walk.advance(updates);
      if (!walk.done()) load_shrunk<2, 1>(shrunk, updates, walk, 0);
    }
  }
};
