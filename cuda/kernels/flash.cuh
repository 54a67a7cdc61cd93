// Flash attention for groups of 64 queries that share their keys, for language and for vision.
//
// O = softmax(scale · Q·Kᵀ) · V is built up one tile of 64 keys at a time. Each row keeps a score m
// that its weights are measured from, and their sum l:
//
//   (1) S = Q·Kᵀ
//   (2) m' = rowmax S, if that is above m by more than some slack, or else m
//       P = exp(scale · (S - m'))     c = exp(scale · (m - m'))
//   (3) l ← c·l + rowsum P            O ← c·O + P·V
//   (4) O ← O / l, after the last tile
//
// Any m gives the same O, so long as P does not overflow. Slack leaves c at 1 for nearly every tile, and
// O need not be touched. Its price is one more rounding: a row's largest weight is no longer exactly 1.
//
// A group of four warps has its queries in shared memory, and S, 64×64, and O, 64 × the head's size,
// in accumulators. P goes from S's accumulator to a left fragment without leaving the registers. One
// more warp loads tiles of K and V into a ring that all the groups read.
//
// Keys are walked in tiles at fixed positions, from the last tile to the first. So a query's result
// does not depend on what else is in the batch.
#pragma once

#include "ring.cuh"

// The running softmax of the two rows that a thread has a share in.
struct Softmax {
  float scale;                         // of the scores, times log2(e)
  float slack;                         // a weight may reach two to this power
  float origin[2] = {-1e30f, -1e30f};  // m, times the scale; finite, since a row may see none of a tile
  float row_sum[2] = {0, 0};
  float correction[2];  // c

  // (2), in place, and l of (3). Returns whether any row of the warp has a correction.
  DEVICE bool absorb(Accumulator& scores) {
    float2 own = highest(scores);
    bool moved = __any_sync(kAllLanes, own.x > origin[0] + slack || own.y > origin[1] + slack);
    if (moved) meet(over_rows(own)), correct_sums();
    add(weigh(scores));
    return moved;
  }

  // The steps of that follow. In a pair, x is for the upper row and y for the lower.

  // Of the thread's own scores, times the scale.
  DEVICE float2 highest(const Accumulator& scores) const {
    auto of = [&](int half) {
      float2 two = scores.pairs[half];
#pragma unroll
      for (int p = half + 2; p < kPairs; p += 2)
        two = {fmaxf(two.x, scores.pairs[p].x), fmaxf(two.y, scores.pairs[p].y)};
      return fmaxf(two.x, two.y) * scale;
    };
    return {of(0), of(1)};
  }

  // Four lanes share a row.
  DEVICE static float2 over_rows(float2 highest) {
    auto of = [](float top) {
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      return fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
    };
    return {of(highest.x), of(highest.y)};
  }

  // Finds m' and c from a tile's highest scores. A row that stays keeps its bits, whatever other rows do.
  DEVICE void meet(float2 tops) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float top = half ? tops.y : tops.x;
      bool moves = top > origin[half] + slack;
      correction[half] = moves ? fast_exp2(origin[half] - top) : 1;
      origin[half] = moves ? top : origin[half];
    }
  }

  // These products must never be fused with the next sums.
  DEVICE void correct_sums() {
    row_sum[0] = __fmul_rn(row_sum[0], correction[0]), row_sum[1] = __fmul_rn(row_sum[1], correction[1]);
  }

  // Turns S into P, and returns the thread's share of its sums.
  DEVICE float2 weigh(Accumulator& scores) const {
    float sums[2];
#pragma unroll
    for (int p = 0; p < kPairs; p++) {
      float2& pair = scores.pairs[p];
      pair = {fast_exp2(fmaf(pair.x, scale, -origin[p % 2])), fast_exp2(fmaf(pair.y, scale, -origin[p % 2]))};
      sums[p % 2] = p < 2 ? pair.x + pair.y : sums[p % 2] + (pair.x + pair.y);
    }
    return {sums[0], sums[1]};
  }

  DEVICE void add(float2 sums) { row_sum[0] += sums.x, row_sum[1] += sums.y; }

  // (4)
  template <int Columns>
  DEVICE void divide(AccumulatorOf<Columns>& out) const {
    scale_rows(out, {1 / lane_sum<4>(row_sum[0]), 1 / lane_sum<4>(row_sum[1])});
  }
};

// The slack for heads whose softmax takes about as long as their products. It saves an eighth of the time.
constexpr float kSlack = 8;

// A tile, other than the last, that has only its first keys. Steps count the tiles from the last.
struct ShortTile {
  int step = -1, keys = kTile;
};

template <class Visible>
DEVICE void hide_keys(Accumulator& scores, Visible visible) {
#pragma unroll
  for (int p = 0; p < kPairs; p++) {
    int spare = visible(pair_row(p)) - pair_column(p);
    if (spare <= 0) scores.pairs[p].x = -INFINITY;
    if (spare <= 1) scores.pairs[p].y = -INFINITY;
  }
}

// A mask hides scores of the last tile, and of the tile so many steps before it. In this one,
// visible(row) counts the keys of the last tile that a row may see.
template <class Visible>
struct PrefixMask {
  Visible visible;
  ShortTile short_tile;

  DEVICE PrefixMask(Visible visible, ShortTile short_tile = {}) : visible(visible), short_tile(short_tile) {}
  DEVICE void last(Accumulator& scores) const { hide_keys(scores, visible); }
  DEVICE void earlier(Accumulator& scores, int step) const {
    if (step == short_tile.step) hide_keys(scores, [&](int) { return short_tile.keys; });
  }
};

// Lives in shared memory. Head is a multiple of 16, and need not fill its last tile. Where there are the
// registers for it, a group HoldsQueries in them, which halves what (1) reads of shared memory.
template <bool Hopper, int Head, int Groups, int Slots, bool HoldsQueries = false>
struct Flash {
  using Mma = Tensor<Hopper>;
  using Output = AccumulatorOf<Head>;
  static constexpr int kGroups = Groups;
  static constexpr int kWidth = ceil_div(Head, kTile);
  // Registers move between whole groups, so where they do, the loading warp brings three idle ones.
  static constexpr bool kMovesRegisters = Hopper && Groups > 1;
  static constexpr int kThreads = Groups * kGroupThreads + (kMovesRegisters ? kGroupThreads : 32);
  static constexpr int kHeadBytes = kWidth * sizeof(Tile);

  Tile queries[Groups][kWidth];
  Tile slots[Slots][kWidth];
  Ring<Hopper, Groups> query_ring;
  Ring<Hopper, Slots> ring;

  DEVICE void init() {
    static_assert(Hopper || sizeof(Flash) <= kPortableSharedBytes);
    if (threadIdx.x == 0) {
      query_ring.init(1);
      ring.init(Groups * kGroupThreads);
    }
    __syncthreads();
  }

  // Run by the threads after the groups. keys_of(tile) points at that tile's keys, which its values follow.
  template <class QueriesOf, class KeysOf>
  DEVICE void feed(int key_tiles, QueriesOf queries_of, KeysOf keys_of) {
    if constexpr (kMovesRegisters) Registers<Groups>::give();
    if (group_warp() > 0) return;
    for (int group = 0; group < Groups; group++)
      query_ring.fill(group, Copy{queries[group], queries_of(group), kHeadBytes});
    unsigned n = 0;
    const Tile* values = nullptr;
    for (int tile = key_tiles - 1; tile >= 0; tile--) {
      const Tile* keys = keys_of(tile);
      push(n++, keys);
      if (values) push(n++, values);
      values = keys + kWidth;
    }
    push(n, values);
    ring.finish_filling();
  }

  // Run by each group. The result replaces the group's queries, and each warp may read its own rows of it.
  template <class Mask>
  DEVICE void attend(int group, int key_tiles, float scale, float slack, Mask mask) {
    if constexpr (kMovesRegisters) Registers<Groups>::take();
    Softmax softmax{scale * kLog2E, slack};
    Accumulator scores;
    Output out = {};
    query_ring.await_full(group);
    Fragment held[kWidth];
#pragma unroll
    for (int part = 0; part < kWidth && HoldsQueries; part++) held[part] = load_fragment<false>(queries[group][part]);
    ring.await_full(0);
    score(scores, held, group, 0);
    await_scores<0>(scores, 0);
    mask.last(scores);
    softmax.absorb(scores);
    Fragment weights = to_fragment(scores);
    ring.await_full(1);

    // One tile's softmax runs while the tensor cores add up the values of the tile before.
    for (unsigned n = 1; n < 2 * key_tiles - 1; n += 2) {
      score(scores, held, group, n);
      ring.await_full(n + 1);
      add_values(out, weights, n + 1);
      await_scores<1>(scores, n);
      mask.earlier(scores, n / 2 + 1);
      bool corrected = softmax.absorb(scores);
      Mma::settle(scores);  // these two stop the compiler from putting the softmax off until after the next wait
      ring.await_full(n + 2);
      await_values(out, n + 1);
      if (corrected) scale_rows(out, softmax.correction);
      weights = to_fragment(scores);
    }
    add_values(out, weights, 2 * key_tiles - 1);
    await_values(out, 2 * key_tiles - 1);

    softmax.divide(out);
    sync_group();
#pragma unroll
    for (int part = 0; part < kWidth; part++) Mma::store(queries[group][part], to_fragment(out, part));
    __syncwarp();
  }

 private:
  DEVICE void push(unsigned n, const Tile* tiles) { ring.fill(n, Copy{slots[n % Slots], tiles, kHeadBytes}); }

  // (1)
  DEVICE void score(Accumulator& scores, const Fragment* held, int group, unsigned n) {
    Mma::begin();
#pragma unroll
    for (int part = 0; part < kWidth; part++) {
      int depth = part < Head / kTile ? kTile : Head % kTile;
      if constexpr (HoldsQueries) {
        Mma::times_transposed(scores, held[part], slots[n % Slots][part], part > 0, depth);
      } else {
        Mma::times_transposed(scores, queries[group][part], slots[n % Slots][part], part > 0, depth);
      }
    }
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
  DEVICE void add_values(Output& out, const Fragment& weights, unsigned n) {
    Mma::settle(out);
    Mma::begin();
    Mma::add_times(out, weights, slots[n % Slots]);
    Mma::commit();
  }

  DEVICE void await_values(Output& out, unsigned n) {
    Mma::template wait<0>();
    Mma::settle(out);
    ring.release(n);
  }
};
