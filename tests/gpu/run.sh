#!/usr/bin/env bash
# Checks and times s1q on an NVIDIA GPU. Unless stated, the weights are random, at Qwen3.5-4B's size.
#
#   tests/gpu/run.sh [STAGE[:PART,...]...]     a stage, or the group checks (the default), slow or speeds
#
# It needs a card of 80 GB, and Python with tests/reference/requirements.txt and matplotlib. On a machine
# without Go, run `make gpu-programs` elsewhere and copy the tree. withhold.py makes a card look smaller.
#
# checks
#   kernels                        each operation against the CPU's
#   demo, small_families, plain    the toy, every family and the plain architectures, on small checkpoints
#   gemma_small, gemma             Gemma 4, small and at full width
#   fp8_toy, fp8_published         FP8 on the toy, and from a checkpoint that is stored in it
#   tolerance, identity            the errors against Transformers', and the bits under random batching and caching
# slow
#   sanitizer, races               the kernels under compute-sanitizer
#   trained, tuning                SmolLM2's trained weights on Banking77, and an adapter tuned on them
#   ptx, sizes, fp8_tolerance, fp8_identity   the checks as Ampere's PTX, at the other sizes, and in FP8
#   gemma_whole, gemma_edge        the whole 31B, and the E4B and E2B
#   families                       Decider, Kev and d3, with their speed
#   host_cache, cards              the cache in host memory, and smaller cards
# speeds
#   pytorch, speed, profile        PyTorch's times, s1q's, and each kernel's share
#   step, one_pass, adapters       a cached step, several questions, and many adapters
#   priorities, teams, sync        live jobs beside bulk ones, teams' shares, and what syncing costs
#   fp8_speed, largest, plain_speed, gemma_speed   FP8, the 27B, Llama and Qwen3, and Gemma 4
# in no group
#   rivals                         vLLM and Flide beside s1q; rivals.sh says what it needs
#
# S1Q_TEST_DATA     a folder with the real tokenizer in models/tokenizer, and Banking77 in banking77
# S1Q_TEST_TRAINED  a folder with SmolLM2-135M-Instruct; downloaded if not given
# S1Q_TEST_FLA      the fla-core 0.5 wheel, for the tuned peer; downloaded if not given
# S1Q_TEST_REFERENCES  a folder with the packages of requirements-families.txt; installed if not given
# S1Q_TEST_BASELINE another build's s1q, with its libs1q_cuda.so beside it, to compare bulk's throughput with
# S1Q_TEST_WORK     where the 10 GB of weights and the reference's answers are kept (build/gpu/work)
# S1Q_TEST_RESULTS  where logs and figures go (build/gpu/results)
set -euo pipefail
cd "$(dirname "$0")/../.."

programs=$PWD/build/gpu
work=${S1Q_TEST_WORK:-$programs/work}
results=${S1Q_TEST_RESULTS:-$programs/results}
reference=tests/reference
model=(--device cuda --model "$work/base" --adapter "$work/adapters")

declare -A groups=(
  [checks]="kernels demo small_families plain gemma_small fp8_toy fp8_published tolerance identity gemma"
  [slow]="sanitizer races trained tuning ptx fp8_tolerance fp8_identity sizes gemma_whole gemma_edge families host_cache cards"
  [speeds]="pytorch speed fp8_speed profile step one_pass adapters priorities teams sync largest plain_speed gemma_speed"
)
# These take little memory and are not timed, so they share the card. Each of the others has it to itself.
small="kernels sanitizer races demo small_families plain gemma_small fp8_toy fp8_published trained tuning"
without_4b="$small sizes largest plain_speed profile step gemma gemma_whole gemma_edge gemma_speed"

stages=()
declare -A parts
for given in "${@:-checks}"; do
  read -ra names <<<"${groups[$given]:-${given%:*}}"
  stages+=("${names[@]}")
  [[ $given != *:* ]] || parts[${given%:*}]=${given#*:}
done

export S1Q_TEST_DEVICE=cuda S1Q_TEST_LIBRARY=$programs/libs1q_cuda.so PYTHONUNBUFFERED=1
export S1Q_CUDA_SELECTIONS=$work/selections S1Q_TEST_SELECTIONS=$work/selections

for file in tests/gpu/*.sh; do
  # shellcheck disable=SC1090
  [[ $file == */run.sh || $file == */one_size.sh ]] || source "$file"
done

among() { [[ " $2 " == *" $1 "* ]]; }
wanted() { among "$1" "${stages[*]}"; }
part_wanted() { [[ ,${parts[$running]:-$1}, == *",$1,"* ]]; }

stage_weights() {
  [ ! -e "$work/jobs.jsonl" ] || return 0
  python3 $reference/random_weights.py "$work" --tokenizer "${S1Q_TEST_DATA:?the real tokenizer is needed}/models/tokenizer"
  python3 $reference/inputs.py "$work"
  cat "$work/text.jsonl" "$work/image.jsonl" >"$work/jobs.jsonl"
}

# in_parts FUNCTION PART...: calls it for each of these parts, or of those that were asked for, side by side.
in_parts() {
  local part status=0 names=("${@:2}") started=()
  [ -z "${parts[$running]:-}" ] || IFS=, read -ra names <<<"${parts[$running]}"
  for part in "${names[@]}"; do
    "$1" "$part" 2>&1 | sed -u "s/^/$part: /" &
    started+=($!)
  done
  for part in "${started[@]}"; do wait "$part" || status=1; done
  return $status
}

# Each stage has its own shell, so that one which fails leaves the others to run.
stage() {
  set +e
  (
    set -e
    running=$1
    "stage_$1"
  ) &>"$results/$1.log"
  local status=$?
  set -e
  [ $status = 0 ] || echo "$1" >>"$results/failed"
  echo "$1: $([ $status = 0 ] && echo ok || echo FAILED) at $SECONDS s"
}

for name in "${stages[@]}"; do
  declare -F "stage_$name" >/dev/null || { echo "there is no stage $name" >&2 && exit 2; }
done
nvidia-smi --list-gpus || { echo "these checks need an NVIDIA GPU" >&2 && exit 1; }
mkdir -p "$work" "$results"
rm -f "$results/failed"
for name in "${stages[@]}"; do rm -f "$results/$name.md"; done
if wanted speed; then rm -f "$results/pytorch.json"; fi
if wanted trained || wanted tuning || wanted plain_speed; then find_trained; fi

for name in "${stages[@]}"; do
  if among "$name" "$small"; then stage "$name" & fi
done
for name in "${stages[@]}"; do
  among "$name" "$without_4b" || { stage weights && break; }
done
if wanted tolerance; then stage tolerance; fi
wait
for name in "${stages[@]}"; do
  among "$name" "$small tolerance" || stage "$name"
done

for name in "${stages[@]}"; do
  [ ! -e "$results/$name.md" ] || cat "$results/$name.md"
done
if wanted speed && wanted profile; then
  python3 tests/gpu/report.py "$results" | tee "$results/report.md" || echo report >>"$results/failed"
fi
if [ -e "$results/failed" ]; then
  echo "failed: $(xargs <"$results/failed"); the logs are in $results" >&2
  exit 1
fi
