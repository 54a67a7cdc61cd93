// Flash attention for groups of 64 queries that share their keys, for language and for vision.
//
// Keys are walked in tiles at fixed positions, from the last tile to the first, and only the
// last is masked. So a query's result does not depend on what else is in the batch.
#pragma once

#include "ring.cuh"

// The running softmax of the two rows that a thread has a share in.
struct Softmax {
  float scale;  // of the scores, times log2(e)
  float top[2] = {-INFINITY, -INFINITY};
  float total[2] = {0, 0};
  float shrink[2];  // what the last tile did to the weight of those before it

  // Turns scores into weights.
  DEVICE void absorb(Sums& scores) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float highest = top[half];
#pragma unroll
      for (int p = half; p < kPairs; p += 2) highest = fmaxf(highest, fmaxf(scores.pairs[p].x, scores.pairs[p].y));
      highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, 1));
      highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, 2));
      shrink[half] = fast_exp2((top[half] - highest) * scale);
      top[half] = highest;
      float shift = -highest * scale, sum = total[half] * shrink[half];
#pragma unroll
      for (int p = half; p < kPairs; p += 2) {
        float2& pair = scores.pairs[p];
        pair = {fast_exp2(fmaf(pair.x, scale, shift)), fast_exp2(fmaf(pair.y, scale, shift))};
        sum += pair.x + pair.y;
      }
      total[half] = sum;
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
    Sums scores, out[Width];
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
    Operand weights = to_operand(scores);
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
      for (int part = 0; part < Width; part++) scale_rows(out[part], softmax.shrink);
      weights = to_operand(scores);
    }
    add_values(out, weights, 2 * key_tiles - 1);
    await_values(out, 2 * key_tiles - 1);

    float normalise[2] = {1 / lane_sum<4>(softmax.total[0]), 1 / lane_sum<4>(softmax.total[1])};
    sync_group();
#pragma unroll
    for (int part = 0; part < Width; part++) {
      scale_rows(out[part], normalise);
      store_operand(queries[group][part], to_operand(out[part]));
    }
    __syncwarp();
  }

 private:
  DEVICE void push(unsigned n, const Tile* tiles) { ring.fill(n, Copy{slots[n % Slots], tiles, kHeadBytes}); }

  DEVICE void score(Sums& scores, int group, unsigned n) {
    Mma::begin();
#pragma unroll
    for (int part = 0; part < Width; part++)
      Mma::times_transposed(scores, queries[group][part], slots[n % Slots][part], part > 0);
    Mma::commit();
    if constexpr (!Hopper) ring.release(n);
  }

  template <int Pending>
  DEVICE void await_scores(Sums& scores, unsigned n) {
    Mma::template wait<Pending>();
    Mma::settle(scores);
    if constexpr (Hopper) ring.release(n);
  }

  DEVICE void add_values(Sums (&out)[Width], const Operand& weights, unsigned n) {
#pragma unroll
    for (int part = 0; part < Width; part++) Mma::settle(out[part]);
    Mma::begin();
#pragma unroll
    for (int part = 0; part < Width; part++) Mma::add_times(out[part], weights, slots[n % Slots][part]);
    Mma::commit();
  }

  DEVICE void await_values(Sums (&out)[Width], unsigned n) {
    Mma::template wait<0>();
#pragma unroll
    for (int part = 0; part < Width; part++) Mma::settle(out[part]);
    ring.release(n);
  }
};
