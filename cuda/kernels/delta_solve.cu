// All of delta_rule.cuh's equations that is free of the state: the convolution, the gates, the L2
// norms, and
//
//   solve  = (I + L)⁻¹ · diag(beta)     for (2), with L from (1)
//   scores = Q·Kᵀ ⊙ D                   for (3)
//
// A thread block takes one block of 64 tokens, one key head, and two of the value heads that read it:
//
// - It convolves Q and K, 64 × 128 each, into shared memory. Then each of its two groups of four warps
//   takes a value head. K·Kᵀ and Q·Kᵀ are a 64×64 accumulator each, and L goes to shared memory in fp32
//   to be inverted.
// - It convolves V. In a short batch there are processors to spare, and a second thread block does that.
#include "convolution.cuh"
#include "delta_inverse.cuh"

namespace {

constexpr int kGroups = Convolution::kThreads / kGroupThreads;
constexpr int kResident = 2;  // thread blocks on a processor

struct Gates {
  float log2_decay[kTile];  // summed from the block's start
  float beta[kTile];
};

struct Shared {
  KeyBlock inputs;
  Tile staging[kGroups];
  Triangle triangles[kGroups];
  Taps key_taps, value_taps;
  Gates gates[kGroups];
  float query_norm[kTile], key_norm[kTile];  // reciprocals
};

__host__ __device__ int tasks_per_key_head(const S1qDeltaRule& args) {
  return ceil_div(args.value_heads / args.key_heads, kGroups);
}

// The inputs of a head's gates. One warp has them, two tokens a lane.
struct GateInputs {
  bf16 a[2], b[2];
};

DEVICE GateInputs load_gate_inputs(const S1qDeltaRule& args, const S1qBlock& block, int head) {
  GateInputs inputs;
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const bf16* at = row_of(args.projected, block.row + min(2 * lane() + i, block.count - 1)) + channels(args) +
                     args.value_heads * kDeltaHead + head;
    inputs.a[i] = at[0], inputs.b[i] = at[args.value_heads];
  }
  return inputs;
}

// log(1 + exp x). The series keeps the digits that 1 + e would lose, which a slow decay needs.
DEVICE float softplus(float x) {
  float e = __expf(-fabsf(x));
  return fmaxf(x, 0) + (e < 1.0f / 32 ? e * (1 - e * (0.5f - e * (1.0f / 3 - e / 4))) : __logf(1 + e));
}

// G and beta, from g = rate · softplus(a + bias) and beta = sigmoid(b). Tokens past the block's end
// neither decay nor write the state.
DEVICE void compute_gates(const GateInputs& inputs, int count, float rate, float bias, Gates& gates) {
  float steps[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    int token = 2 * lane() + i;
    float step = rate * softplus(__bfloat162float(inputs.a[i]) + bias), beta = sigmoid(__bfloat162float(inputs.b[i]));
    steps[i] = token < count ? step : 0;
    gates.beta[token] = token < count ? beta : 0;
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

DEVICE void finish_values(const Convolution& convolution, Tile* tiles) {
#pragma unroll
  for (int i = 0; i < Convolution::kRun; i++)
    store(tiled_at(tiles, Convolution::first_token() + i, lane() % 16 * 8), convolution.output(i));
}

// Lanes 0 to 15 have Q and the others K. Both go to shared memory, and to scratch if they are to be kept.
DEVICE void finish_queries_and_keys(const Convolution& convolution, Shared& shared, KeyBlock& scratch, bool keep) {
  bool is_key = lane() >= 16;
  float squares[Convolution::kRun];
#pragma unroll
  for (int i = 0; i < Convolution::kRun; i++) {
    FloatX8 y = convolution.output(i);
    int token = Convolution::first_token() + i;
    store(tiled_at(shared.inputs.queries, token, 8 * lane()), y);
    store_if(keep, tiled_at(scratch.queries, token, 8 * lane()), pack(y));
    squares[i] = sum_of_squares(y);
  }
  // Each exchange halves the tokens that a lane sums for, until lanes 2i and 2i + 1 have token i.
#pragma unroll
  for (int kept = Convolution::kRun / 2; kept > 0; kept /= 2) {
    bool upper = lane() & 2 * kept;
#pragma unroll
    for (int i = 0; i < kept; i++) {
      float own = upper ? squares[kept + i] : squares[i], given = upper ? squares[i] : squares[kept + i];
      squares[i] = own + __shfl_xor_sync(kAllLanes, given, 2 * kept);
    }
  }
  float norm = rsqrtf((lane_sum<2>(squares[0]) + 1e-6f) * (is_key ? 1 : kDeltaHead));
  if (lane() % 2 == 0)
    (is_key ? shared.key_norm : shared.query_norm)[Convolution::first_token() + lane() % 16 / 2] = norm;
}

// A warp's fragment goes through its own rows of the staging tile, to be stored 16 bytes at a time.
template <bool Hopper>
DEVICE void store_rows(Tile& to, int first_row, const Fragment& fragment, Tile& staging) {
  __syncwarp();
  Tensor<Hopper>::store(staging, fragment);
  __syncwarp();
#pragma unroll
  for (int i = 8 * lane(); i < 16 * kTile; i += 8 * 32)
    store(to.values + first_row * kTile + i, load_raw(staging.values + 16 * group_warp() * kTile + i));
}

// Writes L of (1) to the triangle, and returns Q·Kᵀ ⊙ D.
template <bool Hopper>
DEVICE Fragment correlate(const Shared& shared, const Gates& gates, Triangle& triangle, bool has_rows) {
  using Mma = Tensor<Hopper>;
  Accumulator keys, queries;
  Mma::begin();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++) {
    Mma::times_transposed(keys, shared.inputs.keys[part], shared.inputs.keys[part], part > 0);
    Mma::times_transposed(queries, shared.inputs.queries[part], shared.inputs.keys[part], part > 0);
  }
  Mma::commit();
  float row_decay[2], key_factor[2], query_factor[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    int i = pair_row(half);
    row_decay[half] = gates.log2_decay[i];
    key_factor[half] = gates.beta[i] * shared.key_norm[i];
    query_factor[half] = shared.query_norm[i];
  }
  Mma::template wait<0>();
  Mma::settle(keys);
  Mma::settle(queries);

  Fragment scores = {};
#pragma unroll
  for (int c = 0; c < kSquares; c++) {
    if (c > group_warp() || !has_rows) break;
#pragma unroll
    for (int p = c * kSquarePairs; p < (c + 1) * kSquarePairs; p++) {
      int i = pair_row(p), j = pair_column(p), half = p % 2;
      float2 decay = *reinterpret_cast<const float2*>(gates.log2_decay + j),
             norm = *reinterpret_cast<const float2*>(shared.key_norm + j);
      float x = j <= i ? fast_exp2(row_decay[half] - decay.x) * norm.x : 0;
      float y = j < i ? fast_exp2(row_decay[half] - decay.y) * norm.y : 0;
      scores.pairs[p] = pack(queries.pairs[p].x * x * query_factor[half], queries.pairs[p].y * y * query_factor[half]);
      // The inversion never reads the diagonal.
      *reinterpret_cast<float2*>(&triangle[i][j]) = {keys.pairs[p].x * x * key_factor[half],
                                                     keys.pairs[p].y * y * key_factor[half]};
    }
  }
  return scores;
}

DEVICE void store_scales(Scales& scales, const Shared& shared, const Gates& gates, const S1qBlock& block) {
  int token = group_thread();
  if (token >= kTile) return;
  float own = gates.log2_decay[token], last = gates.log2_decay[kTile - 1];
  scales.key[token] = fast_exp2(own) * shared.key_norm[token];
  scales.query[token] = fast_exp2(own) * shared.query_norm[token];
  scales.update[token] = fast_exp2(last - own) * shared.key_norm[token];
  if (token == 0) scales.decay = fast_exp2(last), scales.resume = block.resume, scales.save = block.save;
}

// One group's value head.
template <bool Hopper>
DEVICE void solve_head(ValueBlock& to, Shared& shared, int group, const S1qBlock& block) {
  const Gates& gates = shared.gates[group];
  Triangle& triangle = shared.triangles[group];
  // Rows past the block's end come to zero, and would be the most work.
  auto has_rows = [&](int square) { return kSquare * square < block.count; };
  Fragment scores = correlate<Hopper>(shared, gates, triangle, has_rows(group_warp()));
  store_rows<Hopper>(to.scores, 16 * group_warp(), scores, shared.staging[group]);
  if (has_rows(group_warp())) invert_diagonal(triangle, group_warp());
  store_scales(to.scales, shared, gates, block);
  sync_group();

  // Lower rows are more work, so the groups deal them to the processor's schedulers in opposite orders.
  int r = group == 0 ? group_warp() : kSquares - 1 - group_warp();
  Accumulator inverse = has_rows(r) ? inverse_row(triangle, r) : Accumulator{};
  scale_columns(inverse, gates.beta);
  store_rows<Hopper>(to.solve, kSquare * r, to_fragment(inverse), shared.staging[group]);
}

template <bool Hopper>
__global__ __launch_bounds__(Convolution::kThreads, kResident) void solve(S1qDeltaRule args) {
  if constexpr (kHopperTarget || !Hopper) {
    int sharing = args.value_heads / args.key_heads, tasks = tasks_per_key_head(args);
    int key_head = blockIdx.x / tasks, task = blockIdx.x % tasks, group = group_index();
    int first_head = key_head * sharing + kGroups * task, heads = min(kGroups, sharing - kGroups * task);
    int head = first_head + min(group, heads - 1);
    bool does_keys = blockIdx.z == 0, does_values = blockIdx.z == gridDim.z - 1;
    auto key_channel = [&](int lane) { return (lane / 16 * args.key_heads + key_head) * kDeltaHead + lane % 16 * 8; };
    auto value_channel = [&](int lane) {
      return (2 * args.key_heads + first_head) * kDeltaHead + lane % (16 * heads) * 8;
    };
    auto& shared = shared_memory<Shared>();
    float rate = args.a_log[head], bias = args.dt_bias[head];
    load_taps(shared.key_taps, args, key_channel);
    load_taps(shared.value_taps, args, value_channel);
    Convolution::prefetch_history(args, blockIdx.y, does_keys ? key_channel(lane()) : value_channel(lane()));
    rate = -kLog2E * expf(rate);

    for_own_blocks(args.batch, [&](int number, const S1qBlock& block) {
      __syncthreads();
      if (does_keys) {
        bool does_gates = group_warp() == group;
        GateInputs gate_inputs = does_gates ? load_gate_inputs(args, block, head) : GateInputs{};
        Convolution convolution(args, number, block, key_channel(lane()), shared.key_taps);
        if (does_gates) compute_gates(gate_inputs, block.count, rate, bias, shared.gates[group]);
        if (task == 0) convolution.save_history(args, number, block);
        finish_queries_and_keys(convolution, shared, key_block(args, number, key_head), task == 0);
        Tensor<Hopper>::publish_stores();
        __syncthreads();
        // The solve reads no device memory, so what comes after it is fetched meanwhile.
        if (does_values) Convolution::prefetch(args, block.row, value_channel(lane()));
        Convolution::prefetch(args, block.row + gridDim.y * kTile, key_channel(lane()));  // right for a long sequence
        if (group < heads) solve_head<Hopper>(value_block(args, number, head), shared, group, block);
      }
      if (does_values && lane() / 16 < heads) {
        Convolution convolution(args, number, block, value_channel(lane()), shared.value_taps);
        convolution.save_history(args, number, block);
        finish_values(convolution, value_block(args, number, first_head + lane() / 16).values);
      }
      __syncwarp();
    });
  }
}

}  // namespace

S1Q_ENTRY(delta_solve, S1qDeltaRule) {
  // The thread blocks all fit on the card at once, and go round the batch.
  dim3 grid = over_blocks(args.key_heads * tasks_per_key_head(args), args.batch);
  int room = std::max(kResident * context.processors / int(grid.x), 1);
  grid.y = std::min<int>(grid.y, room);
  grid.z = 2 * ceil_div(args.batch.rows, kTile) <= room ? 2 : 1;
  static_assert(sizeof(Shared) <= kPortableSharedBytes);
  launch(context, context.hopper ? solve<true> : solve<false>, {grid, Convolution::kThreads, sizeof(Shared)}, args);
}
