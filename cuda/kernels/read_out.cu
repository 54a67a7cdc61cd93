// The read-out, in fp32:
//
//   output[row][j] = matrix[j] · x[row]
//
// A warp takes one output of one row at a time, so the order of a sum depends on the width alone.
#include <algorithm>

#include "values.cuh"

namespace {

constexpr int kMostWarps = 32;

__global__ __launch_bounds__(32 * kMostWarps) void read_out(S1qReadOut args) {
  await_inputs();
  int output = blockIdx.y * kMostWarps + threadIdx.x / 32, width = args.in.width;
  if (output >= args.outputs) return;
  for (int row = blockIdx.x; row < args.batch.counts->reads; row += gridDim.x) {
    const float* matrix = args.own_matrices[row] ? args.own_matrices[row] : args.matrix;
    float sum = 0;
#pragma unroll 5
    for (int column = 8 * lane(); column < width; column += 8 * 32) {
      FloatX8 values = load(row_of(args.in, row) + column), weights = load(matrix + output * width + column);
#pragma unroll
      for (int i = 0; i < 8; i++) sum = fmaf(values[i], weights[i], sum);
    }
    sum = lane_sum<32>(sum);
    if (lane() == 0) args.out[row * args.outputs + output] = sum;
  }
}

}  // namespace

// The grid suits one read row for each sequence. A batch with more goes round it again.
S1Q_ENTRY(read_out, S1qReadOut) {
  dim3 grid(args.batch.max_sequences, ceil_div(args.outputs, kMostWarps));
  launch(context, read_out, {grid, 32 * std::min(args.outputs, kMostWarps)}, args);
}
