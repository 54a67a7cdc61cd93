# run.sh's stages for other cards than the one at hand.
# shellcheck shell=bash disable=SC2154

stage_cards() { python3 tests/gpu/cards.py "$results" "$programs/s1q" "${model[@]}" >"$results/cards.md"; }

# What is compiled for Ampere, as the driver translates it for this card. --cuda-portable takes the
# same source, but in this card's own compilation.
stage_ptx() {
  export S1Q_TEST_LIBRARY=$programs/ptx/libs1q_cuda.so S1Q_CUDA_LIBRARY=$programs/ptx/libs1q_cuda.so
  stage_kernels >"$results/ptx-kernels.log" &
  local kernels=$!
  expect_answers
  for mode in merged separate; do
    check_answers "ptx-$mode" "$work/jobs.jsonl" "$work/expected.jsonl" $mode "${model[@]}"
  done
  stage_identity
  wait "$kernels"
}
