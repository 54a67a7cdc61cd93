# run.sh's stages that check the kernels and the 4B's answers.
# shellcheck shell=bash disable=SC2154

# kernel_tests SHARE: a third of them, from 0 to 2. Most of their time is the CPU's.
kernel_tests() {
  "$programs/cuda.test" -test.v -test.timeout 5m \
    -test.run "^($("$programs/cuda.test" -test.list '^Test' | awk -v share="$1" 'NR % 3 == share' | paste -sd '|'))\$"
}

stage_kernels() { in_parts kernel_tests 0 1 2; }

# engine_tests PATTERN: they read tests/testdata from their own folder.
engine_tests() { (cd engine && "$programs/engine.test" -test.v -test.timeout 5m -test.run "$1"); }

# in_way WAY COMMAND...: a way is such as bf16_merged.
in_way() { S1Q_TEST_PRECISION=${1%_*} S1Q_TEST_SEPARATE=$([ "${1#*_}" = separate ] && echo 1 || echo 0) "${@:2}"; }

# sanitize TOOL TESTS: our own kernels are those in unnamed namespaces.
sanitize() {
  compute-sanitizer --tool "$1" --error-exitcode 1 --kernel-name kns=_GLOBAL__N_ --report-api-errors no \
    "$programs/cuda.test" -test.v -test.timeout 15m -test.run "^TestKernel$2"
}

# The part gemma of these two stages has only the kernels that Gemma 4 brought or shares. Any other is a pattern.
sanitized() {
  local gemma='(Attention(OfGemma|OverPictures|$)|Sandwich|LayerInputs|GatedByGELU|Add|LogSumExp|Vision|Patches|LayerNorm|Clamp|PoolNorm)'
  if [ "${parts[$running]:-}" = gemma ]; then echo "$gemma"; else echo "${parts[$running]:-$1}"; fi
}

stage_sanitizer() {
  sanitize memcheck "$(sanitized '')"
  sanitize synccheck "$(sanitized '')"
}

stage_races() { sanitize racecheck "$(sanitized '(Add|Delta|Attention|LogSumExp|Vision|UpdatesAlone|FP8Rows|Sandwich|LayerInputs|LayerNorm|PoolNorm)')"; }

# Every family's small checkpoint, against its reference's committed answers.
stage_small_families() { engine_tests '^TestFamilies$'; }

# Those comparisons fail when a part of a model is left out.
stage_faults() { engine_tests 'Notices?(Faults|AWrongMask)$'; }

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

expect_kind() {
  python3 $reference/expect.py "$work/$1.jsonl" "$work/$1-draft.jsonl" --model "$work/base" --adapter "$work/adapters"
}

expect_answers() {
  [ ! -e "$work/expected.jsonl" ] || return 0
  side_by_side expect_kind text image
  cat "$work"/{text,image}-draft.jsonl >"$work/expected.jsonl"
}

tolerance() {
  case $1 in
  portable) check_answers "$1" "$work/jobs.jsonl" "$work/expected.jsonl" merged "${model[@]}" --cuda-portable ;;
  *) check_answers "$1" "$work/jobs.jsonl" "$work/expected.jsonl" "$1" "${model[@]}" ;;
  esac
}

stage_tolerance() {
  expect_answers
  in_parts tolerance merged separate portable
}

identity() {
  S1Q_TEST_MODEL=$work/base S1Q_TEST_ADAPTER=$work/adapters in_way "${S1Q_TEST_PRECISION:-bf16}_$1" engine_tests '^TestBitIdentity$'
}

stage_identity() { in_parts identity merged separate; }
