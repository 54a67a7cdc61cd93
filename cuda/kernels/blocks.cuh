// Spreads a batch's 64-token blocks over a grid.
#pragma once

#include <algorithm>

#include "values.cuh"

// The grid suits a batch of few sequences, since even idle thread blocks take time to launch.
// A batch of many goes round it again.
inline dim3 over_blocks(int heads, const S1qBatch& batch) {
  return dim3(heads, std::min(batch.max_blocks, batch.rows / 64 + 3));
}

// Runs body(number, block), once the kernel's inputs are ready.
template <class Body>
DEVICE void for_own_blocks(const S1qBatch& batch, Body body) {
  int count = batch.counts->blocks;
  S1qBlock block = batch.blocks[blockIdx.y];
  await_inputs();
#pragma unroll 1
  for (int number = blockIdx.y; number < count;) {
    body(number, block);
    if ((number += gridDim.y) < count) block = batch.blocks[number];
  }
}
