# run.sh's stages for Gemma 4. Their weights come from a seed, and never touch the disk.
# shellcheck shell=bash disable=SC2154

gemma_small() {
  case $1 in
  bf16_merged) engine_tests '^TestGemma(BitIdentity)?$' ;;
  faults) engine_tests '^TestGemmaNoticesFaults$' ;;
  families) engine_tests '^TestGemmaFamilies$' ;;
  strain) engine_tests '^TestGemmaBitIdentityUnderStrain$' ;;
  *) in_way "$1" engine_tests '^TestGemma(BitIdentity|WithManyAdapters)?$' ;;
  esac
}

stage_gemma_small() { in_parts gemma_small bf16_merged bf16_separate fp8_merged fp8_separate families strain; }

gemma_wide() { S1Q_TEST_GEMMA_SIZE=${1%+*} in_way "${1#*+}" engine_tests '^TestFullWidthGemma$'; }

# The 12B is whole. A merged or rounded reference needs weights of its own, so the 31B has six layers.
stage_gemma() { in_parts gemma_wide 12b+bf16_separate 31b-cut+bf16_merged 31b-cut+fp8_merged; }

stage_gemma_whole() { in_parts gemma_wide 31b+bf16_separate; }

stage_gemma_edge() { in_parts gemma_wide e4b+bf16_merged e2b+fp8_separate; }

time_gemma() { "$programs/cuda.test" -test.run '^$' -test.bench "Gemma/$1" -test.benchtime "${2:-2s}" >"$results/gemma-$1.txt"; }

# start_gemma_peers SIZE FLAG...
start_gemma_peers() {
  S1Q_TEST_GEMMA_SIZE=$1 S1Q_TEST_SAVE=$work/gemma-$1 engine_tests '^TestFullWidthGemma$'
  start_peers "gemma-$1" --model "$work/gemma-$1/base" "${@:2}"
  started+=("gemma-$1")
}

gemma_serves() (
  cd engine
  S1Q_TEST_GEMMA_SIZE=31b S1Q_TEST_PRECISION=fp8 python3 ../tests/gpu/withhold.py "${S1Q_TEST_CARD_GIB:-46}" \
    "$programs/engine.test" -test.v -test.run '^TestFullWidthGemmaServes$'
)

# Nothing is timed while the peers compile.
stage_gemma_speed() {
  local name status=0 started=()
  rm -f "$results"/gemma-*.{txt,json}
  # It goes first, since memory that the peers took meanwhile would be missing from its share.
  if part_wanted serves; then gemma_serves >"$results/gemma-serves.txt" || status=1; fi
  if part_wanted peer; then
    start_gemma_peers 12b --parts floor gemma --lengths 218 712 2048 8192
  elif part_wanted floor; then
    start_gemma_peers 12b --parts floor --lengths 712 2048
  fi
  if part_wanted floor; then start_gemma_peers 31b --parts floor --lengths 712 2048; fi
  for name in "${started[@]}"; do await "${peers[$name]}" test -e "$results/$name.json.ready" || status=1; done
  for name in "${started[@]}"; do time_peers "$name" || status=1; done
  for name in {12b,31b}-{bf16,fp8}; do
    if part_wanted "$name"; then time_gemma "$name" || status=1; fi
  done
  tail -n +1 "$results"/gemma-*.txt
  python3 tests/gpu/gemma.py "$results" >"$results/gemma_speed.md"
  return $status
}
