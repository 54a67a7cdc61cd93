#!/usr/bin/env bash
# Checks and times s1q on an NVIDIA GPU. Unless stated, the weights are random, at Qwen3.5-4B's size.
#
#   tests/gpu/run.sh [STAGE[:PART,...]...]     a stage, or one of the groups below; by default quick
#
# It needs a card of 80 GB, and Python with tests/reference/requirements.txt and matplotlib. On a machine
# without Go, run `make gpu-programs` elsewhere and copy the tree. withhold.py makes a card look smaller.
#
# quick
#   kernels                        each operation against the CPU's
#   demo, small_families, plain, gemma_small   the toy, every family and the other architectures, on small checkpoints
#   tolerance, identity            the errors against Transformers', and the bits under random batching and caching
#   guards                         passes over their products, screenshots over HTTP, and a cached step over reading the weights
# slow
#   sanitizer, races               the kernels under compute-sanitizer
#   faults, plain_identity         that the comparisons can fail, and the plain architectures' bits
#   trained, tuning                SmolLM2's trained weights on Banking77, and an adapter tuned on them
#   ptx, sizes, fp8_*              the checks as Ampere's PTX, at the other sizes, and in FP8
#   gemma, gemma_whole, gemma_edge Gemma 4 at full width: the 12B and a cut 31B, the whole 31B, and the E4B and E2B
#   speed, profile                 s1q's times under load, and each kernel's share
#   one_pass, adapters             several questions, and many adapters
#   priorities, teams, sync        live jobs beside bulk ones, teams' shares, and what syncing costs
#   host_cache, cards, largest     the cache in host memory, smaller cards, and the 27B
# peers
#   pytorch, fp8_speed             Transformers, plain and tuned, beside the 4B in both precisions
#   families                       Decider, Kev and d3, with their references and their peers
#   plain_speed, gemma_speed       Llama, Qwen3 and Gemma 4, beside their products and compiled Transformers
# by itself
#   rivals                         vLLM and Flide; rivals.sh says what it needs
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
  [quick]="kernels demo small_families plain gemma_small:bf16_merged,fp8_separate,families tolerance identity guards"
  [slow]="sanitizer races faults plain_identity gemma_small:bf16_separate,fp8_merged,strain trained tuning fp8_toy fp8_published ptx
    fp8_tolerance fp8_identity sizes gemma gemma_whole gemma_edge speed profile one_pass adapters priorities teams sync host_cache cards largest"
  [peers]="pytorch speed profile fp8_speed families plain_speed gemma_speed"
)
# These take little memory and are not timed, so they run one by one beside tolerance and identity. More at once would
# be slower: whenever a process waits for the card, every other gets a turn. Each other stage has the card to itself.
small="kernels sanitizer races demo small_families plain gemma_small faults plain_identity fp8_toy fp8_published trained tuning"
without_4b="$small sizes largest plain_speed profile guards gemma gemma_whole gemma_edge gemma_speed"

stages=()
declare -A parts
for given in "${@:-quick}"; do
  for name in ${groups[$given]:-$given}; do
    stages+=("${name%:*}")
    [[ $name != *:* ]] || parts[${name%:*}]=${name#*:}
  done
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

# side_by_side FUNCTION ARGUMENT...: calls it once for each.
side_by_side() {
  local each status=0 started=()
  for each in "${@:2}"; do
    "$1" "$each" 2>&1 | sed -u "s/^/$each: /" &
    started+=($!)
  done
  for each in "${started[@]}"; do wait "$each" || status=1; done
  return $status
}

# in_parts FUNCTION PART...: these are the stage's parts, unless others were asked for.
in_parts() {
  local names=("${@:2}")
  [ -z "${parts[$running]:-}" ] || IFS=, read -ra names <<<"${parts[$running]}"
  side_by_side "$1" "${names[@]}"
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
  if among "$name" "$small"; then stage "$name"; fi
done &
for name in "${stages[@]}"; do
  among "$name" "$without_4b" || { stage weights && break; }
done
for name in tolerance identity; do
  if wanted $name; then stage $name; fi
done
wait
for name in "${stages[@]}"; do
  among "$name" "$small tolerance identity" && continue
  sync # or a broker's syncs wait for up to a second behind the weights that were just written
  stage "$name"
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
