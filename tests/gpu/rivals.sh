# run.sh's stage that times vLLM and Flide beside s1q, on the same weights and jobs, in the family chat.
#
# S1Q_TEST_VLLM, S1Q_TEST_FLIDE  a folder for PYTHONPATH with each; installed if not given
# S1Q_TEST_PATIENCE              the seconds that the engines get to be ready (900); a later one is left out
#
# A part is ENGINE-PRECISION-CACHE. The five of one precision are on the card together, and take about 70 GB.
# shellcheck shell=bash disable=SC2154

# installed NAME GIVEN PACKAGE
installed() {
  [ -n "$2" ] || [ -e "$work/$1" ] || python3 -m pip install --quiet --target "$work/$1" "$3" >&2
  echo "${2:-$work/$1}"
}

time_rivals() {
  local part chosen=()
  for part in {flide,vllm}-$1-{cached,uncached} "s1q-$1-cached"; do
    if part_wanted "$part"; then chosen+=("$part"); fi
  done
  [[ ${chosen[*]} != *vllm* ]] || S1Q_TEST_VLLM=$(installed vllm "${S1Q_TEST_VLLM:-}" vllm==0.26.0)
  [[ ${chosen[*]} != *flide* ]] || S1Q_TEST_FLIDE=$(installed flide "${S1Q_TEST_FLIDE:-}" flide==0.1.4)
  export S1Q_TEST_VLLM S1Q_TEST_FLIDE
  [ ${#chosen[@]} = 0 ] || PYTHONPATH=$reference python3 tests/gpu/rivals.py "$results" "$work/chat" "$programs/s1q" "${chosen[@]}"
}

stage_rivals() {
  rm -rf "$work/chat" "$results"/rival-*
  cp -rs "$(realpath "$work/base")" "$work/chat"
  rm "$work/chat/s1q.json"
  echo '{"family": "chat"}' >"$work/chat/s1q.json"
  time_rivals bf16
  time_rivals fp8
  python3 tests/gpu/rivals_report.py "$results" >"$results/rivals.md"
}
