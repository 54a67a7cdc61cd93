// attention.cu's work on Hopper, for a batch so short that most processors would idle while a few read all
// the keys. A cluster of two or four thread blocks takes one head of 256, and gives the bits that flash.cuh gives.
//
// The tiles of keys are taken in rounds, of one for each thread block:
//
//   (a) A block's scoring group finds S for its tile, and tells every block its rows' highest scores.
//   (b) From those it knows m, so it finds P, and sends that to every block.
//   (c) A block's adding group has a part of O's columns, and adds P·V for the round's tiles in their order.
//
// Three rounds are under way at once, each at another step. Two more warps load the keys and the values.
#include "attention.cuh"
#include "boxes.cuh"

namespace {

using Mma = Tensor<true>;
constexpr int kHead = 256, kWidth = kHead / kTile, kSlots = 2;
// Registers move between whole groups, so the loading warps bring two idle ones.
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kRoundsAhead = 4;  // of what L2 is asked for

// Sixteen rows of P, as a warp holds them.
struct Weights {
  uint4 fragment[kPairs / 4][32];
  float2 sums[32];
};

// A value for each of a thread's two rows, which four lanes share.
using ByRow = float2[kGroupThreads / 4];

template <int Parts>
struct Shared {
  Tile keys[kSlots][kWidth], values[kSlots][Parts][kWidth / Parts], result[kWidth / Parts];
  Weights weights[kSlots][Parts][4];
  ByRow corrections[kSlots][Parts];
  // A block sends a round's highest scores only when it has read the last round's, so these need no release.
  ByRow tops[kSlots][Parts];
  Barrier tops_arrived[kSlots];
  Ring<true, kSlots> key_ring, value_ring, weight_ring;
};

DEVICE int own_part() { return blockIdx.x; }

// One head of one block of the batch. Steps count its tiles of keys from the last.
template <class Keys, int Parts>
struct Task {
  static constexpr int kColumns = kHead / Parts;

  const S1qAttention& args;
  Shared<Parts>& shared;
  int number, head;
  S1qBlock block;
  Keys keys;
  int rounds;
  unsigned before;  // the rounds of earlier tasks

  DEVICE Task(const S1qAttention& args, Shared<Parts>& shared, int number, int head, unsigned before)
      : args(args),
        shared(shared),
        number(number),
        head(head),
        block(args.batch.blocks[number]),
        keys(args, block),
        rounds(ceil_div(keys.count, Parts)),
        before(before) {}

  DEVICE int sharers() const { return args.query_heads / args.kv_heads; }
  DEVICE bool has_rows() const { return 16 * group_warp() < block.count; }

  // The steps that fill up the last round repeat a tile, and count for nothing.
  DEVICE const Tile* keys_at(int round, int part) const {
    return keys_of<kHead>(args, block, keys.first + max(keys.count - 1 - round * Parts - part, 0), head / sharers());
  }

  // The heads that share these keys and values each ask for a piece of them.
  DEVICE void prefetch(int round) const {
    int bytes = 2 * sizeof shared.keys[0] / sharers() / 16 * 16;
    if (round < rounds)
      prefetch_bytes(reinterpret_cast<const char*>(keys_at(round, own_part())) + head % sharers() * bytes, bytes);
  }

  DEVICE void load_keys() const {
    if (lane() < kRoundsAhead) prefetch(lane());
    for (int round = 0; round < rounds; round++) {
      const Tile* from = keys_at(round, own_part());
      if (round == 0) await_inputs();
      unsigned n = before + round;
      shared.key_ring.fill(n, Copy{shared.keys[n % kSlots], from, sizeof shared.keys[0]});
      if (lane() == 0) prefetch(round + kRoundsAhead);
    }
  }

  template <int... Part>
  DEVICE void load_values(std::integer_sequence<int, Part...>) const {
    for (int round = 0; round < rounds; round++) {
      const Tile* from[] = {keys_at(round, Part) + kWidth + own_part() * (kWidth / Parts)...};
      if (round == 0) await_inputs();
      unsigned n = before + round;
      shared.value_ring.fill(n, Copy{shared.values[n % kSlots][Part], from[Part], sizeof shared.result}...);
    }
  }

  DEVICE void start_scores(Accumulator& scores, const Fragment (&queries)[kWidth], unsigned n) const {
    shared.key_ring.await_full(n);
    Mma::begin();
#pragma unroll
    for (int i = 0; i < kWidth; i++) Mma::times_transposed(scores, queries[i], shared.keys[n % kSlots][i], i > 0);
    Mma::commit();
  }

  // The rest of (a). Each of a row's lanes tells one block.
  template <class Mask>
  DEVICE void send_tops(Accumulator& scores, const Softmax& softmax, const Mask& mask, unsigned n) const {
    Mma::wait<0>();
    Mma::settle(scores);
    shared.key_ring.release(n);
    int step = (n - before) * Parts + own_part();
    step == 0 ? mask.last(scores) : mask.earlier(scores, step);
    float2 tops = Softmax::over_rows(softmax.highest(scores));
    Barrier& arrived = shared.tops_arrived[n % kSlots];
    if (group_thread() == 0) arrived.arrive_expecting(sizeof shared.tops[0]);
    if (lane() % 4 < Parts) send_to_block(lane() % 4, &shared.tops[n % kSlots][own_part()][group_thread() / 4], tops, arrived);
  }

  // (b)
  DEVICE void send_weights(Accumulator& scores, Softmax& softmax, unsigned n) const {
    shared.weight_ring.await_empty(n);
    shared.tops_arrived[n % kSlots].template wait<true>(n / kSlots % 2);
    if (!has_rows()) return shared.weight_ring.mark_full(n);
    Softmax own = softmax;
#pragma unroll
    for (int part = 0; part < Parts; part++) {
      softmax.meet(shared.tops[n % kSlots][part][group_thread() / 4]);
      if (part == own_part()) own = softmax;
      if (lane() % 4 == 0)
        shared.corrections[n % kSlots][part][group_thread() / 4] = {softmax.correction[0], softmax.correction[1]};
    }
    Weights& weights = shared.weights[n % kSlots][own_part()][group_warp()];
    weights.sums[lane()] = own.weigh(scores);
    Fragment fragment = to_fragment(scores);
#pragma unroll
    for (int i = 0; i < kPairs / 4; i++) {
      const uint32_t* four = fragment.pairs + 4 * i;
      weights.fragment[i][lane()] = {four[0], four[1], four[2], four[3]};
    }
    Mma::publish_stores();
    __syncwarp();
    Barrier& arrived = shared.weight_ring.full[n % kSlots];
    if (lane() < Parts && lane() != own_part()) copy_to_block(lane(), &weights, sizeof weights, arrived);
    lane() == 0 ? arrived.arrive_expecting((Parts - 1) * sizeof weights) : arrived.arrive();
  }

  DEVICE void score() const {
    Softmax softmax{args.scale * kLog2E, 0};
    auto mask = keys.mask(args, block);
    const Tile* tiles = queries_of<kHead>(args, number, head);
    await_inputs();
    Fragment queries[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth * kPairs; i++) {
      const bf16* pair = tiles[i / kPairs].at(pair_row(i % kPairs), pair_column(i % kPairs));
      queries[i / kPairs].pairs[i % kPairs] = has_rows() ? *reinterpret_cast<const uint32_t*>(pair) : 0;
    }
    Accumulator next;
    unsigned n = before;
    start_scores(next, queries, n);
    send_tops(next, softmax, mask, n);
    for (; n + 1 < before + rounds; n++) {
      Accumulator scores = next;
      Mma::settle(scores);
      start_scores(next, queries, n + 1);
      send_weights(scores, softmax, n);
      __syncwarp();
      send_tops(next, softmax, mask, n + 1);
    }
    send_weights(next, softmax, n);
    __syncwarp();
  }

  // (c). Warps without rows multiply whatever their slots hold, and store nothing.
  DEVICE void add_round(AccumulatorOf<kColumns>& out, Softmax& softmax, unsigned n) const {
    shared.value_ring.await_full(n);
    shared.weight_ring.await_full(n);
    Fragment fragments[Parts];
    float2 corrections[Parts], sums[Parts];
#pragma unroll
    for (int part = 0; part < Parts; part++) {
      const Weights& from = shared.weights[n % kSlots][part][group_warp()];
#pragma unroll
      for (int i = 0; i < kPairs / 4; i++) {
        uint4 four = from.fragment[i][lane()];
        uint32_t* to = fragments[part].pairs + 4 * i;
        to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
      }
      corrections[part] = shared.corrections[n % kSlots][part][group_thread() / 4], sums[part] = from.sums[lane()];
    }
#pragma unroll
    for (int part = 0; part < Parts; part++) {
      if (int(n - before) * Parts + part >= keys.count) break;
      softmax.correction[0] = corrections[part].x, softmax.correction[1] = corrections[part].y;
      softmax.correct_sums();
      softmax.add(sums[part]);
      scale_rows(out, softmax.correction);
      Mma::settle(out);
      Mma::begin();
      Mma::add_times(out, fragments[part], shared.values[n % kSlots][part]);
      Mma::commit();
      Mma::wait<0>();
      Mma::settle(out);
    }
    shared.value_ring.release(n);
    shared.weight_ring.release(n);
    arrive_in_block(shared.weight_ring.empty[n % kSlots], lane(), lane() < Parts && lane() != own_part());
  }

  DEVICE void add_up() const {
    Softmax softmax{};
    AccumulatorOf<kColumns> out = {};
    int column = head * kHead + own_part() * kColumns;
    await_inputs();
    if (args.gated) prefetch_line(gate_at(args, block, group_thread() / 2, column) + group_thread() % 2 * kColumns / 2);
    for (int round = 0; round < rounds; round++) add_round(out, softmax, before + round);
    softmax.divide(out);
#pragma unroll
    for (int i = 0; i < kColumns / kTile; i++) Mma::store(shared.result[i], to_fragment(out, i));
    __syncwarp();
    args.gated ? store_result<kColumns, true>(args, block, column, shared.result)
               : store_result<kColumns, false>(args, block, column, shared.result);
    __syncwarp();
  }
};

// No block may leave while another can still signal its barriers.
template <class Keys, int Parts, class Body>
DEVICE void for_own_tasks(const S1qAttention& args, Shared<Parts>& shared, Body body) {
  unsigned rounds = 0;
  for (int i = blockIdx.y, count = args.batch.counts->blocks * args.query_heads; i < count; i += gridDim.y) {
    int number = args.batch.deepest_first[i / args.query_heads];
    if (args.reads_only && !args.batch.blocks[number].read) continue;
    Task<Keys, Parts> task(args, shared, number, i % args.query_heads, rounds);
    body(task);
    rounds += task.rounds;
  }
  __syncwarp();
  sync_cluster();
}

template <class Keys, int Parts>
__global__ __launch_bounds__(kThreads, 1) void attend_spread(const __grid_constant__ S1qAttention args) {
  if constexpr (kHopperTarget) {
    auto& shared = shared_memory<Shared<Parts>>();
    if (threadIdx.x == 0) {
      for (Barrier& barrier : shared.tops_arrived) barrier.init(1);
      shared.key_ring.init(kGroupThreads);
      shared.value_ring.init(kGroupThreads);
      shared.weight_ring.init(kGroupThreads + 4 * (Parts - 1), kGroupThreads);
    }
    share_barriers();
    if (int group = group_index(); group == 0) {
      Registers<2>::take();
      for_own_tasks<Keys>(args, shared, [](auto& task) { task.score(); });
    } else if (group == 1) {
      Registers<2>::take();
      for_own_tasks<Keys>(args, shared, [](auto& task) { task.add_up(); });
    } else {
      Registers<2>::give();
      for_own_tasks<Keys>(args, shared, [](auto& task) {
        if (group_warp() == 0) task.load_keys();
        if (group_warp() == 1) task.load_values(std::make_integer_sequence<int, Parts>());
      });
    }
    // Idle clusters leave at once, to make room for the next kernel. One must wait, for that kernel's sake.
    if (blockIdx.y == 0) await_inputs();
  }
}

template <int Parts>
void launch_in_parts(const Context& context, const S1qAttention& args) {
  auto kernel = args.reach ? attend_spread<Window, Parts> : attend_spread<WholePrompt, Parts>;
  Launch shape{dim3(Parts, args.batch.max_blocks * args.query_heads), kThreads, sizeof(Shared<Parts>)};
  shape.grid.y = std::min<int>(shape.grid.y, resident_clusters(context, kernel, shape));
  launch_clusters(context, kernel, shape, args);
}

}  // namespace

// Clusters of four leave some processors of each group unused.
void launch_spread_attention(const Context& context, const S1qAttention& args) {
  5 * lone_groups(args) <= context.processors ? launch_in_parts<4>(context, args) : launch_in_parts<2>(context, args);
}
