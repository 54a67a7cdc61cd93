// From 8-bit pixels to the vision tower's first rows. A block takes one patch.
#include "values.cuh"

namespace {

constexpr int kSide = 16;
constexpr int kCutThreads = 3 * 2 * kSide * kSide / 8;

// A patch's values go channel, time, y, x, and both times hold the same pixels.
__global__ void cut_patches(S1qVision args) {
  await_inputs();
  S1qPatch patch = args.batch.patches[blockIdx.x];
  int channel = threadIdx.x / 64, y = patch.row * kSide + threadIdx.x / 2 % kSide,
      x = patch.column * kSide + threadIdx.x % 2 * 8;
  const uint8_t* pixels = args.batch.pixels + patch.pixels + (y * patch.columns * kSide + x) * 3 + channel;
  FloatX8 values;
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] = (pixels[3 * i] - 127.5f) / 127.5f;
  store(row_of(args.out, blockIdx.x) + 8 * threadIdx.x, values);
}

// Linear interpolation along one axis of the table, with its corners on the image's.
struct Taps {
  int at[2];
  float weight[2];

  DEVICE Taps(int index, int count, int side) {
    float place = float(index * (side - 1)) / (count - 1);
    at[0] = int(place);
    at[1] = min(at[0] + 1, side - 1);
    weight[1] = place - at[0];
    weight[0] = 1 - weight[1];
  }
};

__global__ void add_positions(S1qVision args) {
  await_inputs();
  S1qPatch patch = args.batch.patches[blockIdx.x];
  Taps down(patch.row, patch.rows, args.side), across(patch.column, patch.columns, args.side);
  bf16* residual = row_of(args.out, blockIdx.x) + 8 * threadIdx.x;
  FloatX8 values = load(residual);
#pragma unroll
  for (int corner = 0; corner < 4; corner++) {
    FloatX8 entry =
        load(args.table + (down.at[corner / 2] * args.side + across.at[corner % 2]) * args.out.width + 8 * threadIdx.x);
#pragma unroll
    for (int i = 0; i < 8; i++)
      values[i] = fmaf(down.weight[corner / 2] * across.weight[corner % 2], entry[i], values[i]);
  }
  store(residual, values);
}

}  // namespace

S1Q_ENTRY(cut_patches, S1qVision) { launch(context, cut_patches, {dim3(args.batch.rows), kCutThreads}, args); }
S1Q_ENTRY(add_positions, S1qVision) {
  launch(context, add_positions, {dim3(args.batch.rows), args.out.width / 8}, args);
}
