// All of delta_rule.cuh's equations that is free of the state: the gates, the L2 norms, and
//
//   solve  = (I + L)⁻¹ · diag(beta)     for (2), with L from (1)
//   scores = Q·Kᵀ ⊙ D                   for (3)
//
// A group of four warps takes one value head of one block. Q and K, 64 tokens × 128, are in shared
// memory. K·Kᵀ and Q·Kᵀ are a 64×64 accumulator each. L then takes the inputs' place, in fp32, and
// is inverted there.
#include "delta_rule.cuh"
#include "ring.cuh"

namespace {

constexpr int kHalf = kTile / 2;
constexpr int kPitch = kTile + 4;  // keeps rows aligned for 16-byte loads, and in different banks

struct Gates {
  float log2_decay[kTile];  // summed from the block's start
  float beta[kTile];
};

template <bool Hopper>
struct Shared {
  // The results take the inputs' place, so that more thread blocks fit on a processor.
  union {
    KeyBlock inputs;
    struct {
      Tile scores;
      float square[kTile][kPitch];
    } results;
  };
  Gates gates;
  float key_norm[kTile], query_norm[kTile];  // reciprocals
  Ring<Hopper, 1> ring;
};

// G and beta, from g = -exp(a_log) · softplus(a + dt_bias) and beta = sigmoid(b).
// One warp, two tokens a lane. Tokens past the block's end neither decay nor write the state.
DEVICE void compute_gates(const S1qDeltaRule& args, const S1qBlock& block, int head, Gates& gates) {
  float rate = -kLog2E * expf(args.a_log[head]), bias = args.dt_bias[head], steps[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    int token = 2 * lane() + i;
    const bf16* a = row_of(args.projected, block.row + min(token, block.count - 1)) + channels(args) +
                    args.value_heads * kDeltaHead + head;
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

// A thread to each row of keys and of queries.
template <bool Hopper>
DEVICE void compute_norms(Shared<Hopper>& shared) {
  bool is_key = threadIdx.x < kTile;
  int token = threadIdx.x % kTile;
  float squares = 0;
#pragma unroll 4
  for (int column = 0; column < kDeltaHead; column += 8) {
    squares += sum_of_squares(load(tiled_at(is_key ? shared.inputs.keys : shared.inputs.queries, token, column)));
  }
  (is_key ? shared.key_norm : shared.query_norm)[token] = rsqrtf((squares + 1e-6f) * (is_key ? 1 : kDeltaHead));
}

// Replaces the inputs with L of (1) and Q·Kᵀ ⊙ D.
template <bool Hopper>
DEVICE void correlate(Shared<Hopper>& shared) {
  using Mma = Tensor<Hopper>;
  compute_norms(shared);
  Accumulator keys, queries;
  Mma::begin();
#pragma unroll
  for (int part = 0; part < kDeltaWidth; part++) {
    Mma::times_transposed(keys, shared.inputs.keys[part], shared.inputs.keys[part], part > 0);
    Mma::times_transposed(queries, shared.inputs.queries[part], shared.inputs.keys[part], part > 0);
  }
  Mma::commit();
  Mma::template wait<0>();
  Mma::settle(keys);
  Mma::settle(queries);
  __syncthreads();

  const Gates& gates = shared.gates;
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
    float2 decay = *reinterpret_cast<const float2*>(gates.log2_decay + j),
           norm = *reinterpret_cast<float2*>(shared.key_norm + j);
    float x = j <= i ? fast_exp2(row_decay[half] - decay.x) * norm.x : 0;
    float y = j < i ? fast_exp2(row_decay[half] - decay.y) * norm.y : 0;
    queries.pairs[p] = {queries.pairs[p].x * x * query_factor[half], queries.pairs[p].y * y * query_factor[half]};
    // The solve never reads the diagonal.
    *reinterpret_cast<float2*>(&shared.results.square[i][j]) = {keys.pairs[p].x * x * key_factor[half],
                                                                keys.pairs[p].y * y * key_factor[half]};
  }
  store_fragment(shared.results.scores, to_fragment(queries));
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
  for (int j = 0; j < kHalf; j += 4)
    *reinterpret_cast<float4*>(corner + lane() * kPitch + j) = {row[j], row[j + 1], row[j + 2], row[j + 3]};
}

// out = ±a·b over 32×32 quarters. A thread has two rows of four columns.
DEVICE void multiply_quarters(float* out, const float* a, const float* b, float sign) {
  int row = threadIdx.x / 8, column = threadIdx.x % 8 * 4;
  float4 sums[2] = {};
#pragma unroll 1
  for (int k = 0; k < kHalf; k += 8) {
    FloatX8 left[2] = {load(a + row * kPitch + k), load(a + (row + 16) * kPitch + k)};
#pragma unroll
    for (int i = 0; i < 8; i++) {
      float4 right = *reinterpret_cast<const float4*>(b + (k + i) * kPitch + column);
#pragma unroll
      for (int r = 0; r < 2; r++) {
        float factor = left[r][i];
        sums[r] = {fmaf(factor, right.x, sums[r].x), fmaf(factor, right.y, sums[r].y), fmaf(factor, right.z, sums[r].z),
                   fmaf(factor, right.w, sums[r].w)};
      }
    }
  }
#pragma unroll
  for (int r = 0; r < 2; r++)
    *reinterpret_cast<float4*>(out + (row + 16 * r) * kPitch + column) = {sign * sums[r].x, sign * sums[r].y,
                                                                          sign * sums[r].z, sign * sums[r].w};
}

// Inverts I + L in place, by quarters, all in fp32: 16-bit steps here can flip a decision.
//
//   [A 0]⁻¹   [ A⁻¹         0  ]
//   [B C]   = [-C⁻¹·B·A⁻¹   C⁻¹]
//
// The upper right quarter is used as scratch.
DEVICE void invert(float (&square)[kTile][kPitch]) {
  float *top = &square[0][0], *spare = &square[0][kHalf], *below = &square[kHalf][0], *bottom = &square[kHalf][kHalf];
  // Neighbouring heads use different warps, and so different schedulers.
  if (group_warp() / 2 == blockIdx.x % 2) invert_quarter(group_warp() % 2 ? bottom : top);
  __syncthreads();
  multiply_quarters(spare, below, top, 1);
  __syncthreads();
  multiply_quarters(below, bottom, spare, -1);
  __syncthreads();
}

template <bool Hopper>
DEVICE void store_mixing(Mixing& mixing, const Shared<Hopper>& shared, const S1qBlock& block) {
  const Gates& gates = shared.gates;
  int column = threadIdx.x % 8 * 8;
  FloatX8 beta = load(gates.beta + column);
#pragma unroll 1
  for (int row = threadIdx.x / 8; row < kTile; row += kGroupThreads / 8) {
    FloatX8 values = load(&shared.results.square[row][column]);
#pragma unroll
    for (int j = 0; j < 8; j++) values[j] = column + j <= row ? values[j] * beta[j] : 0;
    store(mixing.solve.at(row, column), values);
    store(mixing.scores.at(row, column), load_raw(shared.results.scores.at(row, column)));
  }
  if (int token = threadIdx.x; token < kTile) {
    float own = gates.log2_decay[token], last = gates.log2_decay[kTile - 1];
    mixing.key_scale[token] = fast_exp2(own) * shared.key_norm[token];
    mixing.query_scale[token] = fast_exp2(own) * shared.query_norm[token];
    mixing.update_scale[token] = fast_exp2(last - own) * shared.key_norm[token];
    if (token == 0) {
      mixing.decay = fast_exp2(last);
      mixing.block = block;
    }
  }
}

template <bool Hopper>
__global__ __launch_bounds__(kGroupThreads, Hopper ? 5 : 4) void solve(S1qDeltaRule args) {
  if constexpr (kHopperTarget || !Hopper) {
    int head = blockIdx.x, key_head = head / (args.value_heads / args.key_heads);
    auto& shared = shared_memory<Shared<Hopper>>();
    if (threadIdx.x == 0) shared.ring.init(kGroupThreads);
    __syncthreads();
    unsigned n = 0;
    for_own_blocks(args.plan, [&](int number, const S1qBlock& block) {
      if (group_warp() == 0)
        shared.ring.fill(n, Copy{&shared.inputs, &key_block(args, number, key_head), sizeof(KeyBlock)});
      if (group_warp() == 1) compute_gates(args, block, head, shared.gates);
      shared.ring.await_full(n);
      correlate(shared);
      __syncthreads();
      invert(shared.results.square);
      store_mixing(value_block(args, number, head).mixing, shared, block);
      Tensor<Hopper>::publish_stores();
      shared.ring.release(n++);
      __syncthreads();
    });
  }
}

}  // namespace

S1Q_ENTRY(delta_solve, S1qDeltaRule) {
  static_assert(sizeof(Shared<true>) == sizeof(Shared<false>));
  launch(context, context.hopper ? solve<true> : solve<false>,
         {over_blocks(args.value_heads, args.plan), kGroupThreads, sizeof(Shared<true>)}, args);
}
