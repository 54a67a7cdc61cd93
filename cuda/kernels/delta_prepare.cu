// The delta rule's convolution, norms, gates and triangular solve, for one block and key head.
#include "delta_rule.cuh"

namespace {

constexpr int kGroups = 2;
constexpr int kHalf = kTile / 2;
constexpr int kPitch = kTile + 4;  // keeps rows aligned for 16-byte loads, and in different banks
using Square = float[kTile][kPitch];

struct Gates {
  float log2_decay[kTile];  // summed from the block's start
  float beta[kTile];
};

struct Shared {
  KeyBlock block;
  Tile scores[kGroups];
  Square squares[kGroups];
  float key_norm[kTile], query_norm[kTile];  // reciprocals
  Gates gates[S1Q_MAX_VALUE_HEADS_PER_KEY];
};

constexpr int kRun = 8;  // a thread convolves this many tokens of eight channels

DEVICE uint4 load_input(const S1qDeltaRule& args, const S1qBlock& block, int token, int channel) {
  if (token >= block.count) return {};
  if (token >= 0 || !block.first) return load_raw(row_of(args.projected, block.row + token) + channel);
  if (block.resume == S1Q_NONE) return {};
  return load_raw(history_row(args, block.resume, token + kHistory) + channel);
}

// A group convolves one head, and hands emit(token, column, eight values) the results.
template <class Emit>
DEVICE void convolve(const S1qDeltaRule& args, const S1qBlock& block, int head, Emit emit) {
  int column = group_thread() % 16 * 8, first = group_thread() / 16 * kRun, channel = head * kDeltaHead + column;
  uint4 inputs[kHistory + kRun];
#pragma unroll
  for (int i = 0; i < kHistory + kRun; i++) inputs[i] = load_input(args, block, first + i - kHistory, channel);
  float4 taps[8];
#pragma unroll
  for (int c = 0; c < 8; c++) taps[c] = reinterpret_cast<const float4*>(args.convolution)[channel + c];
  if (block.save != S1Q_NONE && first + kRun == kTile) {
#pragma unroll
    for (int i = 0; i < kHistory; i++) store(history_row(args, block.save, i) + channel, inputs[kRun + i]);
  }
#pragma unroll
  for (int i = 0; i < kRun; i++) {
    Eight a = unpack(inputs[i]), b = unpack(inputs[i + 1]), c = unpack(inputs[i + 2]), d = unpack(inputs[i + 3]), out;
#pragma unroll
    for (int j = 0; j < 8; j++) out[j] = silu(fmaf(taps[j].w, d[j], fmaf(taps[j].z, c[j], fmaf(taps[j].y, b[j], taps[j].x * a[j]))));
    emit(first + i, column, first + i < block.count ? pack(out) : uint4{});
  }
}

// One warp, two tokens a lane. Tokens past the block's end neither decay nor write the state.
DEVICE void compute_gates(const S1qDeltaRule& args, const S1qBlock& block, int head, Gates& gates) {
  float rate = -kLog2E * expf(args.a_log[head]), bias = args.dt_bias[head], steps[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    int token = 2 * lane() + i;
    const bf16* a = row_of(args.projected, block.row + min(token, block.count - 1)) + channels(args) + args.value_heads * kDeltaHead + head;
    float x = __bfloat162float(a[0]) + bias, beta = sigmoid(__bfloat162float(a[args.value_heads]));
    steps[i] = token < block.count ? rate * (x > 20 ? x : log1pf(expf(x))) : 0;
    gates.beta[token] = token < block.count ? beta : 0;
  }
  float sum = steps[0] + steps[1];
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    float earlier = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane() >= distance) sum += earlier;
  }
  float before = __shfl_up_sync(kAllLanes, sum, 1);
  gates.log2_decay[2 * lane()] = (lane() > 0 ? before : 0) + steps[0];
  gates.log2_decay[2 * lane() + 1] = sum;
}

// Writes L to the group's square, and Q·Kᵀ ⊙ D to its scores.
template <bool Hopper>
DEVICE void correlate(Shared& shared, const Gates& gates, int group) {
  using Mma = Tensor<Hopper>;
  Sums keys, queries;
  Mma::begin();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++) {
    Mma::times_transposed(keys, shared.block.keys[part], shared.block.keys[part], part > 0);
    Mma::times_transposed(queries, shared.block.queries[part], shared.block.keys[part], part > 0);
  }
  Mma::commit();
  Mma::template wait<0>();
  Mma::settle(keys);
  Mma::settle(queries);

  float row_decay[2], key_factor[2], query_factor[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    int i = pair_row(half);
    row_decay[half] = gates.log2_decay[i];
    key_factor[half] = gates.beta[i] * shared.key_norm[i];
    query_factor[half] = shared.query_norm[i];
  }
#pragma unroll
  for (int p = 0; p < kPairs; p++) {
    int i = pair_row(p), j = pair_column(p), half = p % 2;
    float2 decay = *reinterpret_cast<const float2*>(gates.log2_decay + j), norm = *reinterpret_cast<float2*>(shared.key_norm + j);
    float x = j <= i ? fast_exp2(row_decay[half] - decay.x) * norm.x : 0;
    float y = j < i ? fast_exp2(row_decay[half] - decay.y) * norm.y : 0;
    queries.pairs[p] = {queries.pairs[p].x * x * query_factor[half], queries.pairs[p].y * y * query_factor[half]};
    // The solve never reads the diagonal.
    *reinterpret_cast<float2*>(&shared.squares[group][i][j]) = {keys.pairs[p].x * x * key_factor[half], keys.pairs[p].y * y * key_factor[half]};
  }
  store_operand(shared.scores[group], to_operand(queries));
}

// One warp replaces a 32×32 strictly lower L with (I + L)⁻¹, a row to each lane.
DEVICE void invert_quarter(float* corner) {
  float row[kHalf];
#pragma unroll
  for (int j = 0; j < kHalf; j++) row[j] = j == lane();
#pragma unroll
  for (int i = kHalf - 1; i > 0; i--) {
#pragma unroll
    for (int j = 0; j < i; j += 4) {
      float4 l = *reinterpret_cast<float4*>(corner + i * kPitch + j);
      row[j] = fmaf(-row[i], l.x, row[j]);
      if (j + 1 < i) row[j + 1] = fmaf(-row[i], l.y, row[j + 1]);
      if (j + 2 < i) row[j + 2] = fmaf(-row[i], l.z, row[j + 2]);
      if (j + 3 < i) row[j + 3] = fmaf(-row[i], l.w, row[j + 3]);
    }
  }
  __syncwarp();
#pragma unroll
  for (int j = 0; j < kHalf; j += 4) *reinterpret_cast<float4*>(corner + lane() * kPitch + j) = {row[j], row[j + 1], row[j + 2], row[j + 3]};
}

// out = sign·a·b over 32×32 quarters, by a group. A thread has two rows of four columns.
DEVICE void multiply_quarters(float* out, const float* a, const float* b, float sign) {
  int row = group_thread() / 8, column = group_thread() % 8 * 4;
  float4 sums[2] = {};
#pragma unroll
  for (int k = 0; k < kHalf; k += 8) {
    Eight left[2] = {load(a + row * kPitch + k), load(a + (row + 16) * kPitch + k)};
#pragma unroll
    for (int i = 0; i < 8; i++) {
      float4 right = *reinterpret_cast<const float4*>(b + (k + i) * kPitch + column);
#pragma unroll
      for (int r = 0; r < 2; r++) {
        float factor = sign * left[r][i];
        sums[r] = {fmaf(factor, right.x, sums[r].x), fmaf(factor, right.y, sums[r].y), fmaf(factor, right.z, sums[r].z), fmaf(factor, right.w, sums[r].w)};
      }
    }
  }
#pragma unroll
  for (int r = 0; r < 2; r++) *reinterpret_cast<float4*>(out + (row + 16 * r) * kPitch + column) = sums[r];
}

// Inverts I + L in place, by quarters, all in fp32: 16-bit steps here can flip a decision.
// The upper right quarter is used as scratch.
DEVICE void invert(Square& square, int group) {
  float *top = &square[0][0], *spare = &square[0][kHalf], *below = &square[kHalf][0], *bottom = &square[kHalf][kHalf];
  // The two groups use different warps, and so different schedulers.
  if (group_warp() / 2 == group) invert_quarter(group_warp() % 2 ? bottom : top);
  sync_group();
  multiply_quarters(spare, below, top, 1);
  sync_group();
  multiply_quarters(below, bottom, spare, -1);
}

DEVICE void store_mixing(Mixing& mixing, Shared& shared, const Gates& gates, int group) {
  int column = group_thread() % 8 * 8;
  Eight beta = load(gates.beta + column);
#pragma unroll
  for (int row = group_thread() / 8; row < kTile; row += kGroupThreads / 8) {
    Eight values = load(&shared.squares[group][row][column]);
#pragma unroll
    for (int j = 0; j < 8; j++) values[j] = column + j <= row ? values[j] * beta[j] : 0;
    store(mixing.solve.at(row, column), values);
    store(mixing.scores.at(row, column), load_raw(shared.scores[group].at(row, column)));
  }
  if (int token = group_thread(); token < kTile) {
    float own = gates.log2_decay[token], last = gates.log2_decay[kTile - 1];
    mixing.key_scale[token] = fast_exp2(own) * shared.key_norm[token];
    mixing.query_scale[token] = fast_exp2(own) * shared.query_norm[token];
    mixing.update_scale[token] = fast_exp2(last - own) * shared.key_norm[token];
    // The state is multiplied by this again and again, so it gets the accurate function.
    if (token == 0) mixing.decay = exp2f(last);
  }
}

template <bool Hopper>
__global__ __launch_bounds__(kGroups* kGroupThreads, 2) void prepare(S1qDeltaRule args) {
  if constexpr (kHopperTarget || !Hopper) {
    int number = blockIdx.y, key_head = blockIdx.x, group = group_index(), sharers = args.value_heads / args.key_heads;
    if (number >= args.plan.counts->blocks) return await_inputs();
    S1qBlock block = args.plan.blocks[number];
    Shared& shared = shared_memory<Shared>();
    await_inputs();

    if (int warp = threadIdx.x / 32; warp < sharers) compute_gates(args, block, key_head * sharers + warp, shared.gates[warp]);
    bool is_key = group == 1;
    KeyBlock& stored = key_block(args, number, key_head);
    convolve(args, block, is_key * args.key_heads + key_head, [&](int token, int column, uint4 values) {
      store(tiled_at(is_key ? stored.keys : stored.queries, token, column), values);
      store(tiled_at(is_key ? shared.block.keys : shared.block.queries, token, column), values);
      float norm = rsqrtf(lane_sum<16>(sum_of_squares(unpack(values))) + 1e-6f);
      if (column == 0) (is_key ? shared.key_norm : shared.query_norm)[token] = is_key ? norm : norm * rsqrtf(kDeltaHead);
    });
    Tensor<Hopper>::publish_stores();
    __syncthreads();

    for (int sharer = group; sharer < sharers; sharer += kGroups) {
      int head = key_head * sharers + sharer;
      ValueBlock& out = value_block(args, number, head);
      correlate<Hopper>(shared, shared.gates[sharer], group);
      sync_group();
      invert(shared.squares[group], group);
      convolve(args, block, 2 * args.key_heads + head,
               [&](int token, int column, uint4 values) { store(tiled_at(out.values, token, column), values); });
      sync_group();
      store_mixing(out.mixing, shared, shared.gates[sharer], group);
      sync_group();
    }
  }
}

}  // namespace

S1Q_ENTRY(delta_prepare, S1qDeltaRule) {
  Launch shape{dim3(args.key_heads, args.plan.max_blocks), kGroups * kGroupThreads, sizeof(Shared)};
  launch(context, context.hopper ? prepare<true> : prepare<false>, shape, args);
}
