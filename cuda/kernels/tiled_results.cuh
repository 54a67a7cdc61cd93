// The epilogue of tiled_kernel.cuh, whose equations these are: from a tile's sums to the rows of out.
#pragma once

#include "fp8.cuh"
#include "tiled_work.cuh"
#include "wide_wgmma.cuh"

template <class T>
using Sums = float2[T::kStack][T::kWidth / 4];

template <class T>
DEVICE bool has_rows() {
  return 16 * group_warp() < T::kRows;
}

// The scales that a warp needs for a tile.
template <class T>
struct Scales {
  uint32_t rows[T::kStack][2];
  uint32_t weights[ceil_div(T::kWidth, 64)];  // a pair for each lane

  DEVICE void load(const TiledWork& work, int first_row, int first_weight) {
    if constexpr (T::kFp8) {
#pragma unroll
      for (int i = 0; i < 2 * T::kStack; i++) {
        int row = first_row + i / 2 * kTile + i % 2 * 8 + lane() / 4;
        rows[i / 2][i % 2] = scale_pair(work.row_scales, min(row, work.rows - 1));
      }
#pragma unroll
      for (int i = 0; i < ceil_div(T::kWidth, 64); i++) {
        int pair = min(first_weight + 64 * i + 2 * lane(), work.weight_rows - 2);
        weights[i] = *reinterpret_cast<const uint32_t*>(work.weight_scales + pair);
      }
    }
  }

  // y of (1), from the rounded sums of a run of eight columns.
  DEVICE uint2 apply(uint2 sums, int band, int run) const {
    if constexpr (!T::kFp8) return sums;
    uint32_t columns = __shfl_sync(kAllLanes, weights[run / 8], run % 8 * 4 + lane() % 4);
    return {rescale(sums.x, columns, rows[band][0]), rescale(sums.y, columns, rows[band][1])};
  }
};

// A warp's share of a tile, a band of 16 rows in each accumulator of the stack, on its way from sums to out.
// Runs of eight columns are numbered through all the bands.
template <class T, bool Adapted>
struct Results {
  static constexpr int kBandRuns = T::kWidth / 8, kRuns = T::kStack * kBandRuns;
  static constexpr int kChunkRuns = T::kChunk / 8 * (T::kGated ? 2 : 1);
  // The last runs can be late: stored a few at each of the next tile's first steps, which keeps the tensor cores
  // busy. Each takes two registers that the sums, the updates and the loop have left.
  static constexpr int kRunsInStep = 4;
  static constexpr int kTakenRegisters = 36 + T::kStack * (T::kWidth / 2 + (Adapted ? 20 : 4));
  static constexpr int kSpareRegisters = T::kGroups == 1 ? 0 : kGroupRegisters<T::kGroups> - kTakenRegisters;
  static constexpr int kLateRuns = std::min(kRuns, kSpareRegisters / 2 / kRunsInStep * kRunsInStep);
  static constexpr int kLateSteps = ceil_div(kLateRuns, kRunsInStep);

  unsigned& chunks;  // that the warp has stored
  int row, column;
  Scales<T> scales;
  uint2 rounded[T::kStack][kBandRuns];  // scaled already if an update is added to them

  DEVICE void round(Sums<T>& sums) {
#pragma unroll
    for (int t = 0; t < T::kStack; t++) {
      settle_wide(sums[t]);
#pragma unroll
      for (int run = 0; run < kBandRuns; run++) {
        rounded[t][run] = round_run(sums[t], run);
        if constexpr (Adapted) rounded[t][run] = scales.apply(rounded[t][run], t, run);
      }
    }
  }

  // The runs must be stored in order.
  DEVICE void store(const TiledWork& work, T& shared, int first, int end) {
    if (T::kGated && work.epilogue == S1Q_GEGLU) return store_as<S1Q_GEGLU>(work, shared, first, end);
    store_as<S1Q_SWIGLU>(work, shared, first, end);
  }

 private:
  DEVICE uint2 y(int band, int run) const {
    return Adapted ? rounded[band][run] : scales.apply(rounded[band][run], band, run);
  }

  // (2). Outputs leave through shared memory, a chunk at a time.
  template <int Epilogue>
  DEVICE void store_as(const TiledWork& work, T& shared, int first, int end) {
    constexpr int kInputs = T::kGated ? 2 : 1;
    uint2 outputs[kRuns / kInputs];
#pragma unroll
    for (int n = first; n < end; n += kInputs) {
      uint2& output = outputs[n / kInputs] = y(n / kBandRuns, n % kBandRuns);
      if constexpr (T::kGated) {
        uint2 up = y(n / kBandRuns, n % kBandRuns + 1);
        output = {glu<Epilogue>(output.x, up.x), glu<Epilogue>(output.y, up.y)};
      }
    }
#pragma unroll
    for (int n = first; n < end; n += kInputs) {
      int run = n % kBandRuns / kInputs, in_chunk = run % (T::kChunk / 8);
      char* staged = shared.staged[threadIdx.x / 32][chunks % T::kBuffers];
      if (in_chunk == 0) {
        if (lane() == 0) await_stores<T::kBuffers - 1>();
        __syncwarp();
      }
      asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(
                       shared_address(staged) + offset_in_box<2 * T::kChunk>(lane() % 16, 16 * in_chunk)),
                   "r"(outputs[n / kInputs].x), "r"(outputs[n / kInputs].y)
                   : "memory");
      if (in_chunk == T::kChunk / 8 - 1) {
        Tensor<true>::publish_stores();
        __syncwarp();
        if (lane() == 0) store_box(work.out, 2 * (column + 8 * (run - in_chunk)), row + n / kBandRuns * kTile, staged);
        chunks++;
      }
    }
  }
};
