# run.sh's stages that check the kernels and the 4B's answers.
# shellcheck shell=bash disable=SC2154

stage_kernels() { "$programs/cuda.test" -test.v -test.timeout 5m; }

# engine_tests PATTERN: they read tests/testdata from their own folder.
engine_tests() { (cd engine && "$programs/engine.test" -test.v -test.timeout 5m -test.run "$1"); }

# in_way WAY COMMAND...: a way is such as bf16_merged.
in_way() { S1Q_TEST_PRECISION=${1%_*} S1Q_TEST_SEPARATE=$([ "${1#*_}" = separate ] && echo 1 || echo 0) "${@:2}"; }

# sanitize TOOL TESTS: our own kernels are those in unnamed namespaces.
sanitize() {
  compute-sanitizer --tool "$1" --error-exitcode 1 --kernel-name kns=_GLOBAL__N_ --report-api-errors no \
    "$programs/cuda.test" -test.v -test.timeout 15m -test.run "^TestKernel$2"
}

stage_sanitizer() {
  sanitize memcheck ''
  sanitize synccheck ''
}

stage_races() { sanitize racecheck '(Add|Delta|Attention|LogSumExp|Vision|UpdatesAlone|FP8Rows)'; }

# Every family's small checkpoint, against its reference's committed answers.
stage_small_families() { engine_tests '^TestFamilies'; }

stage_demo() {
  local data=tests/testdata/demo mode
  "$programs/s1q" demo --model demo --device cuda --cache-bytes 1GiB
  "$programs/s1q" verify --model demo --device cuda --cache-bytes 1GiB
  for mode in merged separate; do
    check_answers "demo-$mode" $data/jobs.jsonl $data/expected.jsonl $mode --model demo --device cuda
    "$programs/s1q" decide --model demo --device cpu $data/jobs.jsonl | grep -o '"choice":"[^"]*"' |
      diff - <(grep -o '"choice":"[^"]*"' "$results/demo-$mode.jsonl")
  done
}

expect_answers() {
  [ ! -e "$work/expected.jsonl" ] || return 0
  python3 $reference/expect.py "$work/jobs.jsonl" "$work/draft.jsonl" --model "$work/base" --adapter "$work/adapters"
  mv "$work/draft.jsonl" "$work/expected.jsonl"
}

stage_tolerance() {
  expect_answers
  check_answers merged "$work/jobs.jsonl" "$work/expected.jsonl" merged "${model[@]}"
  check_answers separate "$work/jobs.jsonl" "$work/expected.jsonl" separate "${model[@]}"
  check_answers portable "$work/jobs.jsonl" "$work/expected.jsonl" merged "${model[@]}" --cuda-portable
}

stage_identity() {
  local separate status=0
  for separate in 0 1; do
    S1Q_TEST_SEPARATE=$separate S1Q_TEST_MODEL=$work/base S1Q_TEST_ADAPTER=$work/adapters \
      "$programs/engine.test" -test.v -test.timeout 5m -test.run '^TestBitIdentity$' || status=1
  done
  return $status
}
