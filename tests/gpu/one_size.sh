#!/usr/bin/env bash
# Checks s1q against Transformers on random weights of another size. The stage `sizes` of run.sh calls it.
#
#   tests/gpu/one_size.sh SIZE SEED [LAYERS]
#
# The weights live in memory while it runs. The reference's answers are kept, so a second run is quicker.
set -euo pipefail
cd "$(dirname "$0")/../.."

size=$1 seed=$2 layers=${3:-0}
name=$size-seed$seed-layers$layers reference=tests/reference
kept=${S1Q_TEST_WORK:?}/sizes/$name results=${S1Q_TEST_RESULTS:?}
weights=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$weights"' EXIT
mkdir -p "$kept"

python3 $reference/inputs.py "$kept" --seed "$seed"
# The three longest prompts would take most of the time, and differ in nothing that depends on the size.
grep -hvE '"lines-(340|620|1310)"' "$kept/text.jsonl" "$kept/image.jsonl" >"$kept/jobs.jsonl"
python3 $reference/random_weights.py "$weights" --size "$size" --seed "$seed" --layers "$layers" \
  --tokenizer "${S1Q_TEST_DATA:?}/models/tokenizer"
model=(--model "$weights/base" --adapter "$weights/adapters")

answer() {
  build/gpu/s1q decide --device cuda "${model[@]}" --cuda-adapter-mode "$1" --cache-bytes 0 "$kept/jobs.jsonl" \
    >"$results/$name-$1.jsonl"
}

# With separate adapters s1q is small enough to run beside the reference.
answer separate &
if [ ! -e "$kept/expected.jsonl" ]; then
  python3 $reference/expect.py "$kept/jobs.jsonl" "$kept/draft.jsonl" "${model[@]}"
  mv "$kept/draft.jsonl" "$kept/expected.jsonl"
fi
wait $!
answer merged

status=0
for mode in merged separate; do
  echo "$name"
  python3 $reference/compare.py "$kept/expected.jsonl" "$results/$name-$mode.jsonl" --mode $mode --weights "$weights" || status=1
done
exit $status
