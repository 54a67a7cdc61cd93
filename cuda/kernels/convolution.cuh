// The delta rule's causal convolution. For each channel of q, k and v, and each token t:
//
//   y[t] = silu(w[0]·x[t-3] + w[1]·x[t-2] + w[2]·x[t-1] + w[3]·x[t])
//
// A thread holds eight channels of eight tokens, and of the three before them. So 16 lanes hold a
// head, and eight warps two heads of one block.
#pragma once

#include "delta_rule.cuh"

// The weights of a warp's 256 channels, in shared memory: [channel % 8][lane]. The padding spreads
// the writes over the banks.
using Taps = float4[8][33];

// channel_of(lane) is the first of that lane's channels.
template <class ChannelOf>
DEVICE void load_taps(Taps& taps, const S1qDeltaRule& args, ChannelOf channel_of) {
  taps[threadIdx.x % 8][threadIdx.x / 8] =
      reinterpret_cast<const float4*>(args.convolution)[channel_of(threadIdx.x / 8) + threadIdx.x % 8];
}

struct Convolution {
  static constexpr int kRun = 8;  // tokens
  static constexpr int kThreads = kTile / kRun * 32;

  int channel;  // the first of the thread's
  float4 taps[8];
  uint4 inputs[kHistory + kRun];

  DEVICE static int first_token() { return threadIdx.x / 32 * kRun; }

  DEVICE uint4 load_earlier(const S1qDeltaRule& args, S1qEarlier earlier) const {
    if (earlier.row == S1Q_NONE) return {};
    bool in_batch = earlier.state == S1Q_NONE;
    return load_raw((in_batch ? row_of(args.projected, earlier.row) : history_row(args, earlier.state, earlier.row)) +
                    channel);
  }

  // Starts the loads.
  DEVICE Convolution(const S1qDeltaRule& args, int number, const S1qBlock& block, int channel, const Taps& all_taps)
      : channel(channel), inputs{} {
    int first = first_token(), present = block.count - first;
    const bf16* rows = row_of(args.projected, block.row + first) + channel;
    if (first == 0 && block.opens) {
      const S1qEarlier* listed = args.batch.blocks[number].history;
      S1qEarlier history[kHistory] = {listed[0], listed[1], listed[2]};
#pragma unroll
      for (int i = 0; i < kHistory; i++) inputs[i] = load_earlier(args, history[i]);
    } else if (present > 0) {
#pragma unroll
      for (int i = 0; i < kHistory; i++) inputs[i] = load_raw(rows + (i - kHistory) * args.projected.stride);
    }
#pragma unroll
    for (int i = 0; i < kRun; i++) {
      if (i < present) inputs[kHistory + i] = load_raw(rows + i * args.projected.stride);
    }
#pragma unroll
    for (int c = 0; c < 8; c++) taps[c] = all_taps[c][lane()];
  }

  // Asks L2 for the inputs of a block that starts at this row. Eight lanes share a line.
  DEVICE static void prefetch(const S1qDeltaRule& args, int row, int channel) {
    prefetch_line(row_of(args.projected, min(row + first_token() + lane() % 8, args.batch.rows - 1)) + channel);
  }

  // Asks L2 for any rows of a state that the block looks back at.
  DEVICE static void prefetch_history(const S1qDeltaRule& args, int number, int channel) {
    if (threadIdx.x / 32 >= kHistory || number >= args.batch.counts->blocks) return;
    S1qEarlier earlier = args.batch.blocks[number].history[threadIdx.x / 32];
    if (earlier.state != S1Q_NONE && earlier.row != S1Q_NONE)
      prefetch_line(history_row(args, earlier.state, earlier.row) + channel);
  }

  // Three warps each save one of the block's last rows. A very short block has some from before it.
  DEVICE void save_history(const S1qDeltaRule& args, int number, const S1qBlock& block) const {
    int i = kThreads / 32 - 1 - threadIdx.x / 32, token = block.count - kHistory + i;
    if (block.save == S1Q_NONE || i >= kHistory) return;
    S1qEarlier from =
        token >= 0 ? S1qEarlier{S1Q_NONE, block.row + token} : args.batch.blocks[number].history[kHistory + token];
    store(history_row(args, block.save, i) + channel, load_earlier(args, from));
  }

  // y of the thread's i-th token. Up to three tokens past a block's end are not zero, but are finite,
  // and have a beta of zero.
  DEVICE FloatX8 output(int i) const {
    FloatX8 a = unpack(inputs[i]), b = unpack(inputs[i + 1]), c = unpack(inputs[i + 2]), y = unpack(inputs[i + 3]);
#pragma unroll
    for (int j = 0; j < 8; j++)
      y[j] = quick_silu(fmaf(taps[j].w, y[j], fmaf(taps[j].z, c[j], fmaf(taps[j].y, b[j], taps[j].x * a[j]))));
    return y;
  }
};
