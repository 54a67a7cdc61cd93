# The stages of run.sh for --precision fp8. The kernels' own checks are in the stages kernels and sanitizer.
# shellcheck shell=bash disable=SC2154

stage_fp8_toy() {
  local jobs=$work/toy.jsonl mode
  python3 "$reference/demo_jobs.py" "$jobs" --each 200
  "$programs/s1q" decide --model demo --device cpu --threads 4 "$jobs" >"$work/toy-fp32.jsonl"
  for mode in merged separate; do
    "$programs/s1q" decide --model demo --device cuda --cache-bytes 1GiB --precision fp8 --cuda-adapter-mode $mode "$jobs" >"$work/toy-$mode.jsonl"
    python3 tests/gpu/fp8_report.py choices "$work/toy-fp32.jsonl" "$work/toy-$mode.jsonl"
  done
}

# The small checkpoint as FP8 models are published, against Transformers on the values that its codes stand for.
stage_fp8_published() {
  local tiny=tests/testdata/tiny out=$work/published
  local widened=(--model "$out/widened" --adapter "$tiny/adapters")
  python3 "$reference/publish_fp8.py" $tiny/base "$out"
  python3 "$reference/expect.py" $tiny/jobs.jsonl "$out/expected.jsonl" "${widened[@]}"
  python3 "$reference/expect_fp8.py" $tiny/jobs.jsonl "$out/expected.jsonl" "$out/expected.jsonl" "${widened[@]}"
  for precision in bf16 fp8; do
    check_answers "published-$precision" $tiny/jobs.jsonl "$out/expected.jsonl" merged --device cuda --model "$out/fp8" --adapter $tiny/adapters
  done
}

stage_fp8_tolerance() {
  local expected=$work/expected-fp8.jsonl
  if [ ! -e "$expected" ]; then
    expect_answers
    python3 "$reference/expect_fp8.py" "$work/jobs.jsonl" "$work/expected.jsonl" "$expected.draft" --model "$work/base" --adapter "$work/adapters"
    mv "$expected.draft" "$expected"
  fi
  precision=fp8
  check_answers fp8-merged "$work/jobs.jsonl" "$expected" merged "${model[@]}"
  check_answers fp8-separate "$work/jobs.jsonl" "$expected" separate "${model[@]}"
  check_answers fp8-portable "$work/jobs.jsonl" "$expected" merged "${model[@]}" --cuda-portable
}

stage_fp8_identity() { S1Q_TEST_PRECISION=fp8 stage_identity; }

# The report includes the FP8 peer if the stage pytorch has run.
stage_fp8_speed() {
  for precision in bf16 fp8; do
    "$programs/s1q" bench "${model[@]}" --precision $precision --cuda-selections "$(mktemp -d -p "$work")" \
      --kinds text --cuda-adapter-mode merged --cache-bytes 32GiB --json \
      sweep fixed:tokens=712,clients=64,cache=0,duration=2s form:clients=64,jobs=384 >"$results/speed-$precision.jsonl"
  done
  python3 tests/gpu/fp8_report.py report "$results" >"$results/fp8_speed.md"
}
