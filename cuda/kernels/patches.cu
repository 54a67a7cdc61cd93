// From 8-bit pixels to the vision tower's first rows. A block takes one row, which is a patch or a merged square.
#include "values.cuh"

namespace {

constexpr int kSide = 16;

// A patch's values go channel, time, y, x, and both times hold the same pixels.
__global__ void cut_two_frames(S1qPatchRows args) {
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

// A row's first patch, which is its top left one.
DEVICE S1qPatch corner_of(const S1qPatchRows& args) { return args.batch.patches[blockIdx.x * args.merge * args.merge]; }

// The values go y, x, channel, as the picture's do.
__global__ __launch_bounds__(1024) void cut_interleaved(S1qPatchRows args) {
  await_inputs();
  S1qPatch patch = corner_of(args);
  int line = 3 * kSide * args.merge, y = patch.row * kSide + 8 * threadIdx.x / line;
  const uint8_t* pixels =
      args.batch.pixels + patch.pixels + (y * patch.columns + patch.column) * kSide * 3 + 8 * threadIdx.x % line;
  FloatX8 values;
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] = args.kind == S1Q_LEVELS ? pixels[i] : (pixels[i] - 127.5f) / 127.5f;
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

__global__ void add_sampled_positions(S1qPatchRows args) {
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

__global__ __launch_bounds__(1024) void add_axis_positions(S1qPatchRows args) {
  await_inputs();
  S1qPatch patch = corner_of(args);
  bf16* residual = row_of(args.out, blockIdx.x) + 8 * threadIdx.x;
  auto entry = [&](int axis, int place) {
    int index = args.kind == S1Q_AXIS_FIRST ? axis * args.side + place : 2 * place + axis;
    return load(args.table + int64_t(index) * args.out.width + 8 * threadIdx.x);
  };
  FloatX8 values = load(residual);
  FloatX8 across = entry(0, patch.column / args.merge), down = entry(1, patch.row / args.merge);
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] += across[i] + down[i];
  store(residual, values);
}

Launch row_per_block(const S1qPatchRows& args) {
  return {dim3(args.batch.rows / (args.merge * args.merge)), args.out.width / 8};
}

}  // namespace

S1Q_ENTRY(cut_patches, S1qPatchRows) {
  launch(context, args.kind == S1Q_TWO_FRAMES ? cut_two_frames : cut_interleaved, row_per_block(args), args);
}

S1Q_ENTRY(add_positions, S1qPatchRows) {
  launch(context, args.kind == S1Q_SAMPLED ? add_sampled_positions : add_axis_positions, row_per_block(args), args);
}
