// Attention for heads of 512, with the equations of flash.cuh.
//
// O is then more than one group's registers hold. So two groups take the same head of the same block: each
// computes all of S, and half of O's columns. That repeats a third of the work, which costs little, since
// loading 128 KiB for each tile of keys takes about as long. While one group is at its softmax, the other
// has the tensor cores.
//
// A tile's keys, and then its values, go through the ring in runs of tiles: few and long where there is room.
#include "attention.cuh"

namespace {

constexpr int kHead = 512, kWidth = kHead / kTile, kGroups = 2;

template <bool Hopper>
struct WideFlash {
  using Mma = Tensor<Hopper>;
  static constexpr int kRun = Hopper ? 4 : 1, kSlots = Hopper ? 5 : 4;
  static constexpr int kRuns = kWidth / kRun, kOwnRuns = kRuns / kGroups;
  static constexpr int kThreads = kGroups * kGroupThreads + (Hopper ? kGroupThreads : 32);
  using Output = AccumulatorOf<kRun * kTile>[kOwnRuns];

  Tile queries[kWidth];
  Tile slots[kSlots][kRun];
  Ring<Hopper, 1> query_ring;
  Ring<Hopper, kSlots> ring;

  DEVICE void init() {
    static_assert(Hopper || sizeof(WideFlash) <= kPortableSharedBytes);
    if (threadIdx.x == 0) {
      query_ring.init(1);
      ring.init(kGroups * kGroupThreads);
    }
    __syncthreads();
  }

  template <class KeysOf>
  DEVICE void feed(int key_tiles, const Tile* own_queries, KeysOf keys_of) {
    if constexpr (Hopper) Registers<kGroups>::give();
    if (group_warp() > 0) return;
    query_ring.fill(0, Copy{queries, own_queries, sizeof queries});
    unsigned n = 0;
    for (int tile = key_tiles - 1; tile >= 0; tile--) {
      const Tile* keys = keys_of(tile);
      for (int run = 0; run < 2 * kRuns; run++, n++)
        ring.fill(n, Copy{slots[n % kSlots], keys + run * kRun, sizeof slots[0]});
    }
    ring.finish_filling();
  }

  // A group's half of the result replaces that half of the queries.
  template <class Mask>
  DEVICE void attend(int group, int key_tiles, float scale, Mask mask) {
    if constexpr (Hopper) Registers<kGroups>::take();
    Softmax softmax{scale * kLog2E, 0};
    Output out = {};
    query_ring.await_full(0);
    unsigned n = 0;
    for (int step = 0; step < key_tiles; step++) {
      Accumulator scores;
      score(scores, n);
      step == 0 ? mask.last(scores) : mask.earlier(scores, step);
      if (softmax.absorb(scores)) scale_all(out, softmax.correction);
      skip(n, group * kOwnRuns);
      add_values(out, to_fragment(scores), n);
      skip(n, (kGroups - 1 - group) * kOwnRuns);
    }
    scale_all(out, {1 / lane_sum<4>(softmax.row_sum[0]), 1 / lane_sum<4>(softmax.row_sum[1])});
    asm volatile("bar.sync 1, %0;" ::"n"(kGroups * kGroupThreads) : "memory");  // neither needs the queries now
#pragma unroll
    for (int part = 0; part < kWidth / kGroups; part++)
      Mma::store(result(group)[part], to_fragment(out[part / kRun], part % kRun));
    __syncwarp();
  }

  DEVICE Tile* result(int group) { return queries + group * (kWidth / kGroups); }

 private:
  DEVICE static void scale_all(Output& out, const float (&factor)[2]) {
#pragma unroll
    for (int run = 0; run < kOwnRuns; run++) scale_rows(out[run], factor);
  }

  DEVICE void score(Accumulator& scores, unsigned& n) {
#pragma unroll
    for (int run = 0; run < kRuns; run++) {
      ring.await_full(n);
      Mma::begin();
#pragma unroll
      for (int i = 0; i < kRun; i++)
        Mma::times_transposed(scores, queries[run * kRun + i], slots[n % kSlots][i], run + i > 0);
      finish(scores, n);
    }
  }

  DEVICE void add_values(Output& out, const Fragment& weights, unsigned& n) {
#pragma unroll
    for (int run = 0; run < kOwnRuns; run++) {
      ring.await_full(n);
      Mma::settle(out[run]);
      Mma::begin();
      Mma::add_times(out[run], weights, slots[n % kSlots]);
      finish(out[run], n);
    }
  }

  template <int Columns>
  DEVICE void finish(AccumulatorOf<Columns>& accumulator, unsigned& n) {
    Mma::commit();
    Mma::template wait<0>();
    Mma::settle(accumulator);
    ring.release(n++);
  }

  // Passes over the other group's values. A slot's releases must not run ahead of its fills.
  DEVICE void skip(unsigned& n, int runs) {
    for (int run = 0; run < runs; run++) {
      ring.await_full(n);
      ring.release(n++);
    }
  }
};

template <bool Hopper>
__global__ __launch_bounds__(WideFlash<Hopper>::kThreads, 1) void attend_wide(S1qAttention args) {
  if constexpr (kHopperTarget || !Hopper) {
    int number = own_block(args), group = group_index();
    if (number == S1Q_NONE) return await_inputs();
    S1qBlock block = args.batch.blocks[number];
    int head = blockIdx.x, kv_head = head / (args.query_heads / args.kv_heads);
    auto& flash = shared_memory<WideFlash<Hopper>>();
    flash.init();
    await_inputs();
    if (group == kGroups) {
      flash.feed(block.key_blocks, queries_of<kHead>(args, number, head),
                 [&](int tile) { return keys_of<kHead>(args, block, tile, kv_head); });
    } else {
      flash.attend(group, block.key_blocks, args.scale, prompt_mask(block));
      store_result<kHead / kGroups, false>(args, block, head * kHead + group * kHead / kGroups, flash.result(group));
    }
  }
}

template <bool Hopper>
void launch_attend(const Context& context, const S1qAttention& args) {
  using S = WideFlash<Hopper>;
  launch(context, attend_wide<Hopper>, {dim3(args.query_heads, args.batch.max_blocks), S::kThreads, sizeof(S)}, args);
}

}  // namespace

void launch_wide_attention(const Context& context, const S1qAttention& args) {
  if (args.reach) fail("no sliding layer has heads of 512");
  context.hopper ? launch_attend<true>(context, args) : launch_attend<false>(context, args);
}
