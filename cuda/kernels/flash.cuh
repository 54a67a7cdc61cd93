// Flash attention for groups of 64 queries that share their keys, for language and for vision.
//
// O = softmax(scale · Q·Kᵀ) · V is built up one tile of 64 keys at a time. Each row keeps its largest
// score so far, m, and the sum of its weights, l:
//
//   (1) S = Q·Kᵀ
//   (2) m' = max(m, rowmax S)     P = exp(scale · (S - m'))     c = exp(scale · (m - m'))
//   (3) l ← c·l + rowsum P        O ← c·O + P·V
//   (4) O ← O / l, after the last tile
//
// A group of four warps has its queries in shared memory, and S, 64×64, and O, 64 × the head's size,
// in accumulators. P goes from S's accumulator to a left fragment without leaving the registers. One
// more warp loads tiles of K and V into a ring that all the groups read.
//
// Keys are walked in tiles at fixed positions, from the last tile to the first, and only the
// last is masked. So a query's result does not depend on what else is in the batch.
#pragma once

#include "ring.cuh"

// The running softmax of the two rows that a thread has a share in.
struct Softmax {
  float scale;  // of the scores, times log2(e)
  float row_max[2] = {-INFINITY, -INFINITY};
  float row_sum[2] = {0, 0};
  float correction[2];  // c

  // (2), in place, and l of (3).
  DEVICE void absorb(Accumulator& scores) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float highest = row_max[half];
#pragma unroll
      for (int p = half; p < kPairs; p += 2) highest = fmaxf(highest, fmaxf(scores.pairs[p].x, scores.pairs[p].y));
      highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, 1));
      highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, 2));
      correction[half] = fast_exp2((row_max[half] - highest) * scale);
      row_max[half] = highest;
      float shift = -highest * scale, sum = row_sum[half] * correction[half];
#pragma unroll
      for (int p = half; p < kPairs; p += 2) {
        float2& pair = scores.pairs[p];
        pair = {fast_exp2(fmaf(pair.x, scale, shift)), fast_exp2(fmaf(pair.y, scale, shift))};
        sum += pair.x + pair.y;
      }
      row_sum[half] = sum;
    }
  }
};

// Lives in shared memory. Width is the head's size in tiles.
template <bool Hopper, int Width, int Groups, int Slots>
struct Flash {
  using Mma = Tensor<Hopper>;
  static constexpr int kGroups = Groups;
  // Registers move between whole groups, so on Hopper the loading warp brings three idle ones.
  static constexpr int kThreads = Groups * kGroupThreads + (Hopper ? kGroupThreads : 32);
  static constexpr int kHeadBytes = Width * sizeof(Tile);

  Tile queries[Groups][Width];
  Tile slots[Slots][Width];
  Ring<Hopper, Groups> query_ring;
  Ring<Hopper, Slots> ring;

  DEVICE void init() {
    if (threadIdx.x == 0) {
      query_ring.init(1);
      ring.init(Groups * kGroupThreads);
    }
    __syncthreads();
  }

  // Run by one warp. keys_of(tile) points at that tile's keys, which its values follow.
  template <class QueriesOf, class KeysOf>
  DEVICE void feed(int key_tiles, QueriesOf queries_of, KeysOf keys_of) {
    for (int group = 0; group < Groups; group++)
      query_ring.fill(group, Copy{queries[group], queries_of(group), kHeadBytes});
    unsigned n = 0;
    const Tile* values = nullptr;
    for (int tile = key_tiles - 1; tile >= 0; tile--) {
      const Tile* keys = keys_of(tile);
      push(n++, keys);
      if (values) push(n++, values);
      values = keys + Width;
    }
    push(n, values);
    ring.finish_filling();
  }

  // Run by each group. visible(row) counts the keys of the last tile that a row may see.
  // The result replaces the group's queries, and each warp may read its own rows of it.
  template <class Visible>
  DEVICE void attend(int group, int key_tiles, float scale, Visible visible) {
    Softmax softmax{scale * kLog2E};
    Accumulator scores, out[Width];
    clear(out);
    query_ring.await_full(group);
    ring.await_full(0);
    score(scores, group, 0);
    await_scores<0>(scores, 0);
#pragma unroll
    for (int p = 0; p < kPairs; p++) {
      int spare = visible(pair_row(p)) - pair_column(p);
      if (spare <= 0) scores.pairs[p].x = -INFINITY;
      if (spare <= 1) scores.pairs[p].y = -INFINITY;
    }
    softmax.absorb(scores);
    Fragment weights = to_fragment(scores);
    ring.await_full(1);

    // One tile's softmax runs while the tensor cores add up the values of the tile before.
    for (unsigned n = 1; n < 2 * key_tiles - 1; n += 2) {
      score(scores, group, n);
      ring.await_full(n + 1);
      add_values(out, weights, n + 1);
      await_scores<1>(scores, n);
      softmax.absorb(scores);
      ring.await_full(n + 2);  // here, its loop stops the compiler from moving the next wait above the softmax
      await_values(out, n + 1);
#pragma unroll
      for (int part = 0; part < Width; part++) scale_rows(out[part], softmax.correction);
      weights = to_fragment(scores);
    }
    add_values(out, weights, 2 * key_tiles - 1);
    await_values(out, 2 * key_tiles - 1);

    // (4). Four lanes share a row.
    float normalise[2] = {1 / lane_sum<4>(softmax.row_sum[0]), 1 / lane_sum<4>(softmax.row_sum[1])};
    sync_group();
#pragma unroll
    for (int part = 0; part < Width; part++) {
      scale_rows(out[part], normalise);
      store_fragment(queries[group][part], to_fragment(out[part]));
    }
    __syncwarp();
  }

 private:
  DEVICE void push(unsigned n, const Tile* tiles) { ring.fill(n, Copy{slots[n % Slots], tiles, kHeadBytes}); }

  // (1)
  DEVICE void score(Accumulator& scores, int group, unsigned n) {
    Mma::begin();
#pragma unroll
    for (int part = 0; part < Width; part++)
      Mma::times_transposed(scores, queries[group][part], slots[n % Slots][part], part > 0);
    Mma::commit();
    if constexpr (!Hopper) ring.release(n);
  }

  template <int Pending>
  DEVICE void await_scores(Accumulator& scores, unsigned n) {
    Mma::template wait<Pending>();
    Mma::settle(scores);
    if constexpr (Hopper) ring.release(n);
  }

  // P·V of (3)
  DEVICE void add_values(Accumulator (&out)[Width], const Fragment& weights, unsigned n) {
#pragma unroll
    for (int part = 0; part < Width; part++) Mma::settle(out[part]);
    Mma::begin();
#pragma unroll
    for (int part = 0; part < Width; part++) Mma::add_times(out[part], weights, slots[n % Slots][part]);
    Mma::commit();
  }

  DEVICE void await_values(Accumulator (&out)[Width], unsigned n) {
    Mma::template wait<0>();
#pragma unroll
    for (int part = 0; part < Width; part++) Mma::settle(out[part]);
    ring.release(n);
  }
};
