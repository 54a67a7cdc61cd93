// The read-out, in fp32:
//
//   output[row][j] = matrix[j] · x[row]
//   sum[row][n] = log Σ exp(cap(head[j] · x[row])), over the nth run of the whole output head's rows j
//
// A warp takes one output of one row at a time, so the order of a sum depends on the width alone.
#include <algorithm>

#include "values.cuh"

namespace {

constexpr int kMostWarps = 32;

template <class Weight>
DEVICE float dot(const bf16* x, const Weight* weights, int width) {
  float sum = 0;
#pragma unroll 5
  for (int column = 8 * lane(); column < width; column += 8 * 32) {
    FloatX8 values = load(x + column), factors = load(weights + column);
#pragma unroll
    for (int i = 0; i < 8; i++) sum = fmaf(values[i], factors[i], sum);
  }
  return lane_sum<32>(sum);
}

__global__ __launch_bounds__(32 * kMostWarps) void read_out(S1qReadOut args) {
  await_inputs();
  int output = blockIdx.y * kMostWarps + threadIdx.x / 32, width = args.in.width;
  if (output >= args.outputs) return;
  for (int row = blockIdx.x; row < args.batch.counts->reads; row += gridDim.x) {
    const float* matrix = args.own_matrices[row] ? args.own_matrices[row] : args.matrix;
    float sum = dot(row_of(args.in, row), matrix + output * width, width);
    if (lane() == 0) args.out[row * args.outputs + output] = sum;
  }
}

// Blocks that take the same run of the head start together, so they share it in L2.
__global__ __launch_bounds__(32 * kMostWarps) void log_sum_exp(S1qLogSumExp args) {
  __shared__ float logits[S1Q_HEAD_RUN];
  await_inputs();
  const bf16* x = row_of(args.in, args.rows[blockIdx.x]);
  int first = blockIdx.y * S1Q_HEAD_RUN, count = min(S1Q_HEAD_RUN, args.vocabulary - first);
  for (int j = threadIdx.x / 32; j < count; j += kMostWarps) {
    float logit = dot(x, row_of(args.head, first + j), args.in.width);
    if (lane() == 0) logits[j] = args.cap > 0 ? args.cap * tanhf(logit / args.cap) : logit;
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  float top = -INFINITY, sum = 0;
  for (int j = 0; j < count; j++) top = fmaxf(top, logits[j]);
  for (int j = lane(); j < count; j += 32) sum += expf(logits[j] - top);
  sum = lane_sum<32>(sum);
  if (lane() == 0) args.out[blockIdx.x * gridDim.y + blockIdx.y] = top + logf(sum);
}

}  // namespace

// The grid suits one read row for each sequence. A batch with more goes round it again.
S1Q_ENTRY(read_out, S1qReadOut) {
  dim3 grid(args.batch.max_sequences, ceil_div(args.outputs, kMostWarps));
  launch(context, read_out, {grid, 32 * std::min(args.outputs, kMostWarps)}, args);
}

S1Q_ENTRY(log_sum_exp, S1qLogSumExp) {
  launch(context, log_sum_exp, {dim3(args.count, ceil_div(args.vocabulary, S1Q_HEAD_RUN)), 32 * kMostWarps}, args);
}
