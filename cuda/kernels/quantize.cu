// Turns rows of bf16 into FP8, as in fp8.cuh. A block takes one row, and holds it in registers.
#include "fp8.cuh"

namespace {

constexpr int kPieces = 4;  // of eight values, for each thread
static_assert(S1Q_MAX_FP8_WIDTH == 1024 * kPieces * 8);

__global__ __launch_bounds__(1024) void quantize(S1qQuantize args) {
  int row = blockIdx.x;
  auto column = [](int piece) { return 8 * int(piece * blockDim.x + threadIdx.x); };
  await_inputs_between_products(args.rows);
  uint4 raw[kPieces] = {};
#pragma unroll
  for (int i = 0; i < kPieces; i++) {
    if (column(i) < args.in.width) raw[i] = load_raw(row_of(args.in, row) + column(i));
  }
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kPieces; i++) largest = max(largest, largest_of(raw[i]));
  float inverse_scale = choose_scale(args.out, row, largest);
#pragma unroll
  for (int i = 0; i < kPieces; i++) {
    if (column(i) < args.in.width) store_codes(args.out, row, column(i), raw[i], inverse_scale);
  }
}

}  // namespace

S1Q_ENTRY(quantize, S1qQuantize) {
  launch(context, quantize, {dim3(args.rows), 32 * ceil_div(args.in.width, 32 * 8 * kPieces)}, args);
}
