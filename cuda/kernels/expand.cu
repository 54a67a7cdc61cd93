// y ← y + B·t, equation (2) of low_rank.cuh, and then the activation that the product left out.
//
// A warp holds one band of y in registers, four strips of 32 outputs wide. In a gated product the strips are
// gate, up, gate, up. A strip is four 16×8 products, whose outputs are dealt out so that each lane
// has eight neighbours, and loads and stores them as 16 bytes.
#include "low_rank.cuh"

namespace {

constexpr int kWarps = 4;
constexpr int kStrips = 4;
constexpr int kStripWidth = 32;

__host__ __device__ constexpr int warp_outputs(bool gated) { return kStrips * kStripWidth / (gated ? 2 : 1); }

DEVICE uint4 gelu(uint4 raw, int epilogue) {
  FloatX8 x = unpack(raw);
#pragma unroll
  for (int i = 0; i < 8; i++) x[i] = epilogue == S1Q_GELU_ERF ? x[i] * normcdff(x[i]) : gelu_tanh(x[i]);
  return pack(x);
}

template <int Epilogue>
__global__ __launch_bounds__(32 * kWarps, 4) void expand(const __grid_constant__ S1qExpand args) {
  constexpr bool kGated = is_gated(Epilogue);
  constexpr int kOutputs = warp_outputs(kGated);
  const S1qUpdates& updates = args.updates;
  int band = blockIdx.y, first = (blockIdx.x * kWarps + threadIdx.x / 32) * kOutputs;
  int row = band * kBandRows + lane() / 4;
  auto strip_start = [&](int strip) { return first + (kGated ? strip / 2 : strip) * kStripWidth; };
  SlotWalk walk(updates, band);
  for (int p = 0; p < updates.part_count && !walk.done(); p++) {
    prefetch_b<kOutputs>(walk.weights(updates), updates.parts[p], first);
  }
  await_inputs();

  uint4 y[kStrips][2] = {};
#pragma unroll
  for (int i = 0; i < 2 * kStrips; i++) {
    int strip = i / 2, output = strip_start(strip) + lane() % 4 * 8;
    int column = kGated ? 2 * output + strip % 2 * S1Q_GATE_RUN : output;
    if (output < args.out.width) y[strip][i % 2] = load_raw(row_of(args.product, row + i % 2 * 8) + column);
  }

  for (; !walk.done(); walk.advance(updates)) {
#pragma unroll 1
    for (int p = 0; p < updates.part_count; p++) {
      const S1qPart& part = updates.parts[p];
      if (part.first_output >= first + kOutputs || part.first_output + part.outputs <= first) continue;
      // Outputs that belong to another part get zeros.
      int own = first + lane() / 8 * 8 + lane() / 4 % 2;
      const uint2* row = row_of_b(walk.weights(updates), part, own);
      unsigned place = own - part.first_output, outputs = part.outputs;
      uint2 b[kOutputs / kStripWidth][4] = {};
#pragma unroll
      for (int i = 0; i < kOutputs / 8; i++) {
        int offset = i / 4 * kStripWidth + i % 4 * 2;
        if (place + offset < outputs) b[i / 4][i % 4] = row[offset * kRowOfB];
      }
      uint4 shrunk[1];
      load_shrunk<1, 4>(shrunk, updates, walk, p);
#pragma unroll
      for (int strip = 0; strip < kStrips; strip++) {
        if (kGated && strip % 2 != p) continue;
        const uint2* fragments = b[kGated ? strip / 2 : strip];
        uint4 &upper = y[strip][0], &lower = y[strip][1];
        add_update(upper.x, lower.x, walk, shrunk[0], fragments[0]);
        add_update(upper.y, lower.y, walk, shrunk[0], fragments[1]);
        add_update(upper.z, lower.z, walk, shrunk[0], fragments[2]);
        add_update(upper.w, lower.w, walk, shrunk[0], fragments[3]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * kStrips; i++) {
    int strip = i / 2, output = strip_start(strip) + lane() % 4 * 8;
    if (output >= args.out.width || (kGated && strip % 2)) continue;
    uint4 result = y[strip][i % 2];
    if constexpr (kGated) result = glu<Epilogue>(result, y[strip | 1][i % 2]);
    if constexpr (Epilogue == S1Q_GELU_TANH || Epilogue == S1Q_GELU_ERF) result = gelu(result, Epilogue);
    store(row_of(args.out, row + i % 2 * 8) + output, result);
  }
}

}  // namespace

S1Q_ENTRY(expand, S1qExpand) {
  constexpr void (*kKernels[])(S1qExpand) = {expand<S1Q_IDENTITY>, expand<S1Q_GELU_TANH>, expand<S1Q_GELU_ERF>,
                                             expand<S1Q_SWIGLU>, expand<S1Q_GEGLU>};
  int across = ceil_div(args.out.width, kWarps * warp_outputs(is_gated(args.epilogue)));
  launch(context, kKernels[args.epilogue], {dim3(across, args.updates.bands), 32 * kWarps}, args);
}
