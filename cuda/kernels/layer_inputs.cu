// The embedding that each layer of a model may get for itself. For each layer's piece p of a projected row:
//
//   p ← (norm ⊙ q / rms(q) + its piece of table[token] · table_scale) / √2,   where q = p · projection_scale
//
// A warp takes one piece.
#include "values.cuh"

namespace {

constexpr int kWarps = 4;

__global__ void embed_layer_inputs(S1qEmbedLayerInputs args) {
  constexpr float kRootHalf = 0.7071067811865476f;
  int first = (blockIdx.y * kWarps + threadIdx.x / 32) * args.width;
  S1qToken token = args.batch.tokens[blockIdx.x];
  await_inputs();
  if (first >= args.rows.width) return;
  bf16* piece = row_of(args.rows, blockIdx.x) + first;
  const bf16* embedding = row_of(args.table, token.feature_row == S1Q_NONE ? token.id : 0) + first;
  float squares = 0, scale = args.projection_scale;
  for (int column = 8 * lane(); column < args.width; column += 8 * 32) squares += sum_of_squares(load(piece + column));
  scale *= rsqrtf(lane_sum<32>(squares) * scale * scale / args.width + args.epsilon);
  for (int column = 8 * lane(); column < args.width; column += 8 * 32) {
    FloatX8 x = load(piece + column), norm = load(args.norm + column), looked_up = load(embedding + column);
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = (x[i] * scale * norm[i] + looked_up[i] * args.table_scale) * kRootHalf;
    store(piece + column, x);
  }
}

}  // namespace

S1Q_ENTRY(embed_layer_inputs, S1qEmbedLayerInputs) {
  dim3 grid(args.batch.rows, ceil_div(args.rows.width / args.width, kWarps));
  launch(context, embed_layer_inputs, {grid, 32 * kWarps}, args);
}
