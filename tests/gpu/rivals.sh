# run.sh's stage that times vLLM and Flide beside s1q, on the same weights and jobs, in the family chat.
#
# S1Q_TEST_VLLM, S1Q_TEST_FLIDE  a Python that has each; if not given, each is installed in an environment of its own
# S1Q_TEST_PATIENCE              the seconds that the engines get to be ready (900); a later one is left out
#
# A part is ENGINE-PRECISION-SETTING, and rivals_engines.py has the two settings of each.
# The peers start together, as far as the card has room, and are timed one at a time.
# shellcheck shell=bash disable=SC2154

vllm_packages=(vllm==0.26.0 'transformers==5.17.*')
# This PyTorch has a Triton for which Flide ships its kernels. With the newest it would compile for minutes.
flide_packages=(flide==0.1.4 torch==2.12.1 torchvision 'transformers==5.17.*')

# python_with NAME GIVEN PACKAGE...
python_with() {
  local folder=$work/$1
  if [ -z "$2" ] && [ ! -e "$folder/installed" ]; then
    { python3 -m venv "$folder" && "$folder/bin/pip" install --quiet "${@:3}" && touch "$folder/installed"; } >&2 || return
  fi
  echo "${2:-$folder/bin/python}"
}

time_rivals() {
  local part chosen=()
  for part in "$@"; do
    if part_wanted "$part"; then chosen+=("$part"); fi
  done
  [[ ${chosen[*]} != *vllm* ]] || S1Q_TEST_VLLM=$(python_with vllm "${S1Q_TEST_VLLM:-}" "${vllm_packages[@]}")
  [[ ${chosen[*]} != *flide* ]] || S1Q_TEST_FLIDE=$(python_with flide "${S1Q_TEST_FLIDE:-}" "${flide_packages[@]}")
  export S1Q_TEST_VLLM S1Q_TEST_FLIDE S1Q_TEST_S1Q=$programs/s1q
  [ ${#chosen[@]} = 0 ] || PYTHONPATH=$reference python3 tests/gpu/rivals.py "$results" "$work/chat" "${chosen[@]}"
}

stage_rivals() {
  local part precision
  rm -rf "$work/chat" "$results"/rival-*
  cp -rs "$(realpath "$work/base")" "$work/chat"
  rm "$work/chat/s1q.json"
  echo '{"family": "chat"}' >"$work/chat/s1q.json"
  # The peers of one precision take up to 70 GB.
  if (($(nvidia-smi --id=0 --query-gpu=memory.total --format=csv,noheader,nounits) > 140000)); then
    time_rivals {vllm,flide}-{bf16,fp8}-{uncached,cached}
  else
    for precision in bf16 fp8; do time_rivals {vllm,flide}-"$precision"-{uncached,cached}; done
  fi
  # s1q times its algorithms as it starts, so each has the card to itself.
  for part in s1q-{bf16,fp8}-{cached,uncached}; do
    S1Q_CUDA_SELECTIONS=$(mktemp -d -p "$work") time_rivals "$part"
  done
  python3 tests/gpu/rivals_report.py "$results" >"$results/rivals.md"
}
