# run.sh's stage that times vLLM and Flide beside s1q, on the same weights and jobs, in the family chat.
#
# S1Q_TEST_VLLM, S1Q_TEST_FLIDE  a folder for PYTHONPATH with each; installed if not given
# S1Q_TEST_PATIENCE              the seconds that the engines get to be ready (900); a later one is left out
#
# A part is ENGINE-PRECISION-CACHE. All of them at once need a card of 140 GB, so name fewer on a smaller one.
# shellcheck shell=bash disable=SC2154

# installed NAME GIVEN PACKAGE
installed() {
  [ -n "$2" ] || [ -e "$work/$1" ] || python3 -m pip install --quiet --target "$work/$1" "$3" >&2
  echo "${2:-$work/$1}"
}

stage_rivals() {
  local part chosen=() folder=$work/chat
  for part in {flide,vllm,s1q}-{bf16,fp8}-{cached,uncached}; do
    if part_wanted "$part" && [[ $part != s1q*uncached ]]; then chosen+=("$part"); fi
  done
  [[ ${chosen[*]} != *vllm* ]] || S1Q_TEST_VLLM=$(installed vllm "${S1Q_TEST_VLLM:-}" vllm==0.26.0)
  [[ ${chosen[*]} != *flide* ]] || S1Q_TEST_FLIDE=$(installed flide "${S1Q_TEST_FLIDE:-}" flide==0.1.4)
  export S1Q_TEST_VLLM S1Q_TEST_FLIDE
  rm -rf "$folder"
  mkdir -p "$folder"
  ln -sf "$work"/base/* "$folder"
  rm "$folder/s1q.json"
  echo '{"family": "chat"}' >"$folder/s1q.json"
  rm -f "$results"/rival-*
  PYTHONPATH=$reference python3 tests/gpu/rivals.py "$results" "$folder" "$programs/s1q" "${chosen[@]}"
  python3 tests/gpu/rivals_report.py "$results" >"$results/rivals.md"
}
