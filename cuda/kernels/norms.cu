// The residual's update fused with the norm that follows it. With x ← x + update first:
//
//   add_norm         out = weight ⊙ x / √(mean(x²) + ε)
//   add_layer_norm   out = weight ⊙ c / √(mean(c²) + ε) + bias, where c = x - mean(x)
//
// sandwich_norm is add_norm after x ← (x + update_weight ⊙ update / √(mean(update²) + ε)) · scalar.
// pool_norm is x / √(mean(x²) + ε), for x = (the mean of some rows · scale - bias) ⊙ factors.
//
// A block takes one row, and a thread holds eight of its values.
#include "fp8.cuh"

namespace {

DEVICE float block_sum(float value, float (&partial)[32]) {
  value = lane_sum<32>(value);
  if (lane() == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  return lane_sum<32>(lane() < blockDim.x / 32 ? partial[lane()] : 0);
}

// The norm sees the residual as it is stored: rounded.
DEVICE FloatX8 update_residual(const S1qAddNorm& args, int row, int column) {
  bf16* residual = row_of(args.residual, row) + column;
  FloatX8 values = load(residual);
  if (!args.update.data) return values;
  FloatX8 update = load(row_of(args.update, row) + column);
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] += update[i];
  uint4 rounded = pack(values);
  store(residual, rounded);
  return unpack(rounded);
}

DEVICE void normalise(FloatX8& values, const FloatX8& weight, const S1qAddNorm& args, float (&partial)[32]) {
  float scale = rsqrtf(block_sum(sum_of_squares(values), partial) / args.residual.width + args.epsilon);
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] *= scale * weight[i];
}

template <bool Fp8>
DEVICE void store_norm(FloatX8 values, const FloatX8& weight, const S1qAddNorm& args) {
  __shared__ float partial[32];
  int row = blockIdx.x, column = 8 * threadIdx.x;
  bool inside = column < args.residual.width;
  normalise(values, weight, args, partial);
  uint4 rounded = pack(values);
  if (inside) store(row_of(args.out, row) + column, rounded);
  if constexpr (Fp8) {
    float inverse_scale = choose_scale(args.fp8_out, row, largest_of(rounded));
    if (inside) store_codes(args.fp8_out, row, column, rounded, inverse_scale);
  }
}

template <bool Fp8>
__global__ void add_norm(S1qAddNorm args) {
  int column = 8 * threadIdx.x;
  bool inside = column < args.residual.width;
  FloatX8 weight = inside ? load(args.weight + column) : FloatX8{};
  await_inputs_between_products(args.rows);
  store_norm<Fp8>(inside ? update_residual(args, blockIdx.x, column) : FloatX8{}, weight, args);
}

template <bool Fp8>
__global__ __launch_bounds__(1024) void sandwich_norm(S1qAddNorm args) {
  __shared__ float partial[32];
  int row = blockIdx.x, column = 8 * threadIdx.x;
  bool inside = column < args.residual.width;
  auto own = [&](const auto* all) { return inside && all ? load(all + column) : FloatX8{}; };
  FloatX8 update_weight = own(args.update_weight), weight = own(args.weight);
  float scalar = args.scalar ? *args.scalar : 1;
  await_inputs_between_products(args.rows);
  FloatX8 values = own(row_of(args.residual, row));
  if (args.update.data) {
    FloatX8 update = own(row_of(args.update, row));
    normalise(update, update_weight, args, partial);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = (values[i] + update[i]) * scalar;
    uint4 rounded = pack(values);
    if (inside) store(row_of(args.residual, row) + column, rounded);
    values = unpack(rounded);
  }
  if (args.out.data) store_norm<Fp8>(values, weight, args);
}

__global__ void add_layer_norm(S1qAddNorm args) {
  __shared__ float partial[2][32];
  int row = blockIdx.x, column = 8 * threadIdx.x, width = args.residual.width;
  bool inside = column < width;
  await_inputs();
  FloatX8 values = inside ? update_residual(args, row, column) : FloatX8{};
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) sum += values[i];
  float mean = block_sum(sum, partial[0]) / width;
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] -= mean;
  float scale = rsqrtf(block_sum(inside ? sum_of_squares(values) : 0, partial[1]) / width + args.epsilon);
  if (!inside) return;
  FloatX8 weight = load(args.weight + column), bias = load(args.bias + column);
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] = fmaf(values[i] * scale, weight[i], bias[i]);
  int merged = args.out.width / width;
  store(row_of(args.out, row / merged) + row % merged * width + column, values);
}

__global__ __launch_bounds__(1024) void pool_norm(S1qPoolNorm args) {
  __shared__ float partial[32];
  int row = blockIdx.x, column = 8 * threadIdx.x;
  bool inside = column < args.in.width;
  await_inputs();
  FloatX8 values = {};
  for (int n = 0; inside && n < args.pooled; n++) {
    FloatX8 patch = load(row_of(args.in, row * args.pooled + n) + column);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] += patch[i];
  }
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] *= args.scale / args.pooled;
  if (inside && args.bias) {
    FloatX8 bias = load(args.bias + column), factors = load(args.factors + column);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = (values[i] - bias[i]) * factors[i];
  }
  float scale = rsqrtf(block_sum(sum_of_squares(values), partial) / args.in.width + args.epsilon);
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] *= scale;
  if (inside) store(row_of(args.out, row) + column, values);
}

Launch row_per_block(int rows, int width) { return {dim3(rows), ceil_div(width, 8 * 32) * 32}; }
Launch row_per_block(const S1qAddNorm& args) { return row_per_block(args.rows, args.residual.width); }

}  // namespace

S1Q_ENTRY(add_norm, S1qAddNorm) {
  launch(context, args.fp8_out.codes ? add_norm<true> : add_norm<false>, row_per_block(args), args);
}
S1Q_ENTRY(sandwich_norm, S1qAddNorm) {
  launch(context, args.fp8_out.codes ? sandwich_norm<true> : sandwich_norm<false>, row_per_block(args), args);
}
S1Q_ENTRY(add_layer_norm, S1qAddNorm) { launch(context, add_layer_norm, row_per_block(args), args); }
S1Q_ENTRY(pool_norm, S1qPoolNorm) { launch(context, pool_norm, row_per_block(args.rows, args.in.width), args); }
