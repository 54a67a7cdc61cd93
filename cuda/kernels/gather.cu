// Kernels that move rows. A block takes one row.
#include "values.cuh"

namespace {

constexpr int kThreads = 128;

DEVICE void copy_row(bf16* to, const bf16* from, int width) {
  for (int column = 8 * threadIdx.x; column < width; column += 8 * kThreads)
    store(to + column, load_raw(from + column));
}

__global__ void embed(S1qEmbed args) {
  await_inputs();
  S1qToken token = args.batch.tokens[blockIdx.x];
  bf16* to = row_of(args.out, blockIdx.x);
  if (token.feature_row != S1Q_NONE) return copy_row(to, row_of(args.features, token.feature_row), args.out.width);
  for (int column = 8 * threadIdx.x; column < args.out.width; column += 8 * kThreads) {
    FloatX8 values = load(row_of(args.table, token.id) + column);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] *= args.scale;
    store(to + column, values);
  }
}

// Spare read rows take row 0, which keeps their values finite.
__global__ void keep_reads(S1qKeepReads args) {
  int from = blockIdx.x < args.batch.counts->reads ? args.batch.read_rows[blockIdx.x] : 0;
  await_inputs();
  copy_row(row_of(args.out, blockIdx.x), row_of(args.in, from), args.out.width);
}

__global__ void spread_reads(S1qKeepReads args) {
  await_inputs();
  if (blockIdx.x >= args.batch.counts->reads) return;
  copy_row(row_of(args.out, args.batch.read_rows[blockIdx.x]), row_of(args.in, blockIdx.x), args.in.width);
}

__global__ void store_features(S1qStoreFeatures args) {
  await_inputs();
  int to = args.batch.feature_rows[blockIdx.x];
  if (to != S1Q_NONE) copy_row(row_of(args.out, to), row_of(args.in, blockIdx.x), args.in.width);
}

}  // namespace

S1Q_ENTRY(embed, S1qEmbed) { launch(context, embed, {dim3(args.batch.rows), kThreads}, args); }
S1Q_ENTRY(keep_reads, S1qKeepReads) { launch(context, keep_reads, {dim3(args.rows), kThreads}, args); }
S1Q_ENTRY(spread_reads, S1qKeepReads) { launch(context, spread_reads, {dim3(args.rows), kThreads}, args); }
S1Q_ENTRY(store_features, S1qStoreFeatures) { launch(context, store_features, {dim3(args.rows), kThreads}, args); }
