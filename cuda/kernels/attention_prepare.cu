// Gets one layer's queries, keys and values ready for attention.cu. For each head:
//
//   (1) q, k ← rotate(weight ⊙ x / rms(x))     or rotate(x), in a layer without that norm
//   (2) v ← x / rms(x)                         or x
//
// Each block of 64 tokens is stored as 64×64 tiles. A sliding layer then copies to each state that the batch
// saves the blocks of its window.
#include "attention.cuh"
#include "blocks.cuh"

namespace {

constexpr int kRotationRows = 4;

__global__ void rotations(S1qBatch batch) {
  int row = blockIdx.x * kRotationRows + threadIdx.x / batch.rotary_pairs, pair = threadIdx.x % batch.rotary_pairs;
  float frequency = batch.frequencies[pair];
  await_inputs();
  float2 turn;
  sincosf(batch.tokens[row].position[pair % 3] * frequency, &turn.y, &turn.x);
  reinterpret_cast<float2*>(batch.rotations)[row * batch.rotary_pairs + pair] = turn;
}

// A row of a head lies in one warp. A thread holds eight of its values, and of the widest head eight in each half.
// It takes the same values of several heads, which share their turns.
template <int Head>
struct Share {
  static constexpr int kPieces = Head == 512 ? 2 : 1, kLanes = Head / 8 / kPieces;
  static constexpr int kHeads = 4, kRows = 16, kBands = kTile / kRows, kThreads = kRows * kLanes;

  DEVICE static int column(int piece) { return 8 * (threadIdx.x % kLanes + piece * kLanes); }
};

template <int Head, int Pieces>
DEVICE void normalise(FloatX8 (&x)[Pieces], const float* norm, float epsilon) {
  float squares = sum_of_squares(x[0]);
  if constexpr (Pieces == 2) squares += sum_of_squares(x[1]);
  float scale = rsqrtf(lane_sum<Share<Head>::kLanes>(squares) / Head + epsilon);
#pragma unroll
  for (int p = 0; p < Pieces; p++) {
    FloatX8 weight = norm ? load(norm + Share<Head>::column(p)) : FloatX8{{1, 1, 1, 1, 1, 1, 1, 1}};
#pragma unroll
    for (int i = 0; i < 8; i++) x[p][i] *= scale * weight[i];
  }
}

// The first few lanes turn against as many that follow, or else a thread's two pieces against each other.
template <int Head>
struct Rotation {
  int turning, place;
  FloatX8 turn[2];

  DEVICE Rotation(const S1qBatch& batch, int row)
      : turning(batch.rotary_pairs / 8), place(threadIdx.x % Share<Head>::kLanes) {
    const float* turns = batch.rotations + 2 * (row * batch.rotary_pairs + 8 * (place & turning - 1));
    turn[0] = load(turns), turn[1] = load(turns + 8);
  }

  DEVICE void apply(FloatX8 (&x)[Share<Head>::kPieces]) const {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      float cosine = turn[i / 4][i % 4 * 2], sine = turn[i / 4][i % 4 * 2 + 1], own = x[0][i];
      if constexpr (Share<Head>::kPieces == 2) {
        x[0][i] = fmaf(own, cosine, -x[1][i] * sine);
        x[1][i] = fmaf(x[1][i], cosine, own * sine);
      } else {
        float partner = __shfl_xor_sync(kAllLanes, own, turning);
        if (place < 2 * turning) x[0][i] = fmaf(own, cosine, (place < turning ? -partner : partner) * sine);
      }
    }
  }
};

// Queries, keys and values together.
__host__ __device__ int all_heads(const S1qAttention& args) {
  return args.query_heads + (args.projects == S1Q_QUERIES_ONLY ? 0 : 2 * args.kv_heads);
}

// Where one of those starts in a projected row.
template <int Head>
DEVICE int source_column(const S1qAttention& args, int head) {
  int kv = head - args.query_heads, query_step = args.gated ? 2 : 1;
  if (args.projects == S1Q_KEYS_AS_VALUES && kv >= args.kv_heads) kv -= args.kv_heads;
  return (kv < 0 ? query_step * head : query_step * args.query_heads + kv) * Head;
}

// Writes a band of a block's rows as tiles: queries to scratch, keys and values to their page.
// Rows past the block's end become zero, since a weight of zero would not hide a stale NaN.
template <int Head>
__global__ __launch_bounds__(Share<Head>::kThreads, 1024 / Share<Head>::kThreads / Share<Head>::kPieces) void prepare(
    S1qAttention args) {
  using S = Share<Head>;
  int first = blockIdx.x / S::kBands * S::kHeads, row = blockIdx.x % S::kBands * S::kRows + threadIdx.x / S::kLanes;
  for_own_blocks(args.batch, [&](int number, const S1qBlock& block) {
    auto wanted = [&](int head) {
      return head < all_heads(args) && (head >= args.query_heads || block.read || !args.reads_only);
    };
    uint4 raw[S::kHeads][S::kPieces] = {};
#pragma unroll
    for (int i = 0; i < S::kHeads; i++) {
      const bf16* from = row_of(args.projected, block.row + row) + source_column<Head>(args, first + i);
#pragma unroll
      for (int p = 0; p < S::kPieces; p++) {
        if (wanted(first + i) && row < block.count) raw[i][p] = load_raw(from + S::column(p));
      }
    }
    // A warp may hold several rows, so those past the end go along. They stay zero.
    Rotation<Head> rotation(args.batch, block.row + min(row, block.count - 1));
    Tile* keys = keys_of<Head>(args, block, block.index, 0);
#pragma unroll
    for (int i = 0; i < S::kHeads; i++) {
      if (!wanted(first + i)) continue;
      int kv = first + i - args.query_heads;
      bool is_query = kv < 0, is_value = kv >= args.kv_heads;
      const float* norm = is_query ? args.query_norm : is_value ? nullptr : args.key_norm;
      Tile* tiles = is_query ? queries_of<Head>(args, number, first + i)
                             : keys + (is_value ? 2 * (kv - args.kv_heads) + 1 : 2 * kv) * (Head / kTile);
      FloatX8 x[S::kPieces];
#pragma unroll
      for (int p = 0; p < S::kPieces; p++) x[p] = unpack(raw[i][p]);
      if (norm || (is_value && args.norms_values)) normalise<Head>(x, norm, args.epsilon);
      if (!is_value) rotation.apply(x);
#pragma unroll
      for (int p = 0; p < S::kPieces; p++) store(tiled_at(tiles, row, S::column(p)), x[p]);
    }
  });
}

// A thread block moves this much at a time, which divides the keys and values of any head.
constexpr int kCopyThreads = 256, kCopyLoads = 4, kCopyBytes = kCopyThreads * kCopyLoads * sizeof(uint4);

__global__ __launch_bounds__(kCopyThreads) void save_windows(S1qSaveWindows args) {
  int parts = args.keys.fresh_bytes / kCopyBytes, count = *args.count;
  await_inputs();
  for (int n = blockIdx.x; n < count * parts; n += gridDim.x) {
    S1qWindowCopy copy = args.copies[n / parts];
    auto part_of = [&](int entry) {
      return reinterpret_cast<uint4*>(block_at(args.keys, entry) + n % parts * kCopyBytes) + threadIdx.x;
    };
    uint4 raw[kCopyLoads];
#pragma unroll
    for (int i = 0; i < kCopyLoads; i++) raw[i] = part_of(copy.from)[i * kCopyThreads];
#pragma unroll
    for (int i = 0; i < kCopyLoads; i++) part_of(copy.to)[i * kCopyThreads] = raw[i];
  }
}

}  // namespace

S1Q_ENTRY(rotations, S1qBatch) {
  launch(context, rotations, {dim3(args.rows / kRotationRows), kRotationRows * args.rotary_pairs}, args);
}

S1Q_ENTRY(attention_prepare, S1qAttention) {
  if (args.head_size == 512 && args.batch.rotary_pairs != 256) fail("a head of 512 must turn whole");
  for_head_size(args, [&](auto head) {
    using S = Share<head>;
    launch(context, prepare<head>, {over_blocks(ceil_div(all_heads(args), S::kHeads) * S::kBands, args.batch), S::kThreads},
           args);
  });
}

S1Q_ENTRY(save_windows, S1qSaveWindows) {
  launch(context, save_windows, {dim3(4 * context.processors), kCopyThreads}, args);
}
