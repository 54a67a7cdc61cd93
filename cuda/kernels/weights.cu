// Lays out a checkpoint's weights as a bf16 matrix, folding in an adapter where asked.
#include <cuda_fp16.h>

#include "values.cuh"

namespace {

constexpr int kThreads = 256;

DEVICE float source_value(const S1qPlaceWeights& args, int64_t index) {
  switch (args.source_type) {
    case S1Q_BF16: return __bfloat162float(static_cast<const bf16*>(args.source)[index]);
    case S1Q_F16: return __half2float(static_cast<const __half*>(args.source)[index]);
    default: return static_cast<const float*>(args.source)[index];
  }
}

__global__ void place_weights(S1qPlaceWeights args) {
  await_inputs();
  int row = args.first_row + blockIdx.x, width = args.matrix.width;
  bf16* to = row_of(args.matrix, args.interleaved ? row + row / S1Q_GATE_RUN * S1Q_GATE_RUN : row);
  for (int column = threadIdx.x; column < width; column += kThreads) {
    float update = 0;
    for (int r = 0; r < args.rank; r++) update = fmaf(args.b[row * args.rank + r], args.a[r * width + column], update);
    to[column] =
        __float2bfloat16(fmaf(args.update_scale, update, source_value(args, int64_t(blockIdx.x) * width + column)));
  }
}

}  // namespace

S1Q_ENTRY(place_weights, S1qPlaceWeights) { launch(context, place_weights, {dim3(args.rows), kThreads}, args); }
