// The embedding that each layer of a model may get for itself. For each layer's piece p of a projected row:
//
//   embed_layer_inputs   p ← (norm ⊙ q / rms(q) + its piece of table[token] · table_scale) / √2
//                        where q = p · projection_scale
//   gate_layer_input     gates ← gelu(gates) ⊙ p
//
// A warp takes one piece, or one row of gates.
#include "values.cuh"

namespace {

constexpr int kWarps = 4;

DEVICE int own_warp(int block) { return block * kWarps + threadIdx.x / 32; }

__global__ void embed_layer_inputs(S1qEmbedLayerInputs args) {
  constexpr float kRootHalf = 0.7071067811865476f;
  int first = own_warp(blockIdx.y) * args.width;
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

__global__ void gate_layer_input(S1qGateLayerInput args) {
  int row = own_warp(blockIdx.x);
  await_inputs();
  for (int column = 8 * lane(); column < args.gates.width; column += 8 * 32) {
    bf16* gates = row_of(args.gates, row) + column;
    store(gates, glu<S1Q_GEGLU>(load_raw(gates), load_raw(row_of(args.inputs, row) + column)));
  }
}

}  // namespace

S1Q_ENTRY(embed_layer_inputs, S1qEmbedLayerInputs) {
  dim3 grid(args.batch.rows, ceil_div(args.rows.width / args.width, kWarps));
  launch(context, embed_layer_inputs, {grid, 32 * kWarps}, args);
}

S1Q_ENTRY(gate_layer_input, S1qGateLayerInput) {
  launch(context, gate_layer_input, {dim3(args.rows / kWarps), 32 * kWarps}, args);
}
