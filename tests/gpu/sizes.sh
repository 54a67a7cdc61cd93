# run.sh's stages for other sizes of model.
# shellcheck shell=bash disable=SC2154

# The 27B's fp32 reference would take 110 GB, so it keeps 8 of its 64 layers, and its whole tower.
stage_sizes() {
  local size status=0
  for size in "0.8b 1" "0.8b 2" "9b 1" "27b 1 8"; do
    # shellcheck disable=SC2086
    S1Q_TEST_WORK=$work S1Q_TEST_RESULTS=$results tests/gpu/one_size.sh $size || status=1
  done
  return $status
}

stage_largest() {
  mkdir -p "$work/27b"
  python3 $reference/shapes.py 27b >"$work/27b/config.json"
  python3 $reference/peers.py "$results/largest.json" --model "$work/27b" --parts floor --lengths 712 2048
  "$programs/cuda.test" -test.run '^$' -test.bench Largest -test.benchtime 2s >"$results/largest.txt"
  python3 tests/gpu/largest.py "$results" >"$results/largest.md"
}
