// The output head, for the 26 option letters only: logit = letter's row · x, in fp32.
// A block takes one final row, and a warp one letter.
#include "values.cuh"

namespace {

constexpr int kLetters = 26;

__global__ __launch_bounds__(32 * kLetters) void letter_logits(S1qLetterLogits args) {
  await_inputs();
  int row = blockIdx.x, letter = threadIdx.x / 32;
  if (row >= args.plan.counts->finals) return;
  const float* letters = args.own_letters[row] ? args.own_letters[row] : args.letters;
  float sum = 0;
#pragma unroll 5
  for (int column = 8 * lane(); column < args.in.width; column += 8 * 32) {
    FloatX8 values = load(row_of(args.in, row) + column), weights = load(letters + letter * args.in.width + column);
#pragma unroll
    for (int i = 0; i < 8; i++) sum = fmaf(values[i], weights[i], sum);
  }
  sum = lane_sum<32>(sum);
  if (lane() == 0) args.logits[row * kLetters + letter] = sum;
}

}  // namespace

S1Q_ENTRY(letter_logits, S1qLetterLogits) {
  launch(context, letter_logits, {dim3(args.plan.max_sequences), 32 * kLetters}, args);
}
