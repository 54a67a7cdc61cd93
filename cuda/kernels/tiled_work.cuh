// A tiled product's shapes, and what one launch of tiled_kernel.cuh is given.
#pragma once

#include "boxes.cuh"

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
  int first_weight;  // the row of W at which this launch starts
  int down, across;  // a cluster's blocks
  int row_patches, patches;
  int beside, epilogue;
  S1qUpdates updates;
};
