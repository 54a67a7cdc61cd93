// Operations on single values, for where no product can take them into its epilogue:
//
//   gate    gates ← gelu(gates) ⊙ inputs
//   clamp   out = min(max(in, least), most)
//
// A thread takes eight values.
#include "values.cuh"

namespace {

constexpr int kThreads = 256;

struct Place {
  int row, column;

  DEVICE explicit Place(int width) {
    int index = blockIdx.x * kThreads + threadIdx.x;
    row = index / (width / 8), column = index % (width / 8) * 8;
  }
  DEVICE bf16* in(const S1qRows& rows) const { return row_of(rows, row) + column; }
};

Launch covering(int rows, int width) { return {dim3(ceil_div(rows * (width / 8), kThreads)), kThreads}; }

__global__ void gate(S1qGate args) {
  Place place(args.gates.width);
  await_inputs();
  if (place.row >= args.rows) return;
  store(place.in(args.gates), glu<S1Q_GEGLU>(load_raw(place.in(args.gates)), load_raw(place.in(args.inputs))));
}

__global__ void clamp(S1qClamp args) {
  Place place(args.in.width);
  float least = *args.least, most = *args.most;
  await_inputs();
  if (place.row >= args.rows) return;
  FloatX8 values = load(place.in(args.in));
#pragma unroll
  for (int i = 0; i < 8; i++) {
    // fmaxf and fminf would hide a NaN.
    if (values[i] < least) values[i] = least;
    if (values[i] > most) values[i] = most;
  }
  store(place.in(args.out), values);
}

}  // namespace

S1Q_ENTRY(gate, S1qGate) { launch(context, gate, covering(args.rows, args.gates.width), args); }
S1Q_ENTRY(clamp, S1qClamp) { launch(context, clamp, covering(args.rows, args.in.width), args); }
