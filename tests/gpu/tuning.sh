# run.sh's stage for the loop of docs/tuning.md: SmolLM2 learns Banking77 with default settings.
# Python also needs the dependencies of messages/python.
# shellcheck shell=bash disable=SC2154

stage_tuning() {
  local data=${S1Q_TEST_DATA:?Banking77 is needed}/banking77 folder=$work/tuning status=0
  local table=(--state text --questions "$data/questions.json") small=(--device cuda --cache-bytes 1GiB)
  local adapter=$folder/adapters/banking
  export PATH=$programs:$PATH PYTHONPATH=$PWD/messages/python${PYTHONPATH:+:$PYTHONPATH}
  rm -rf "$folder"

  s1q eval "${small[@]}" --model "$trained" "${table[@]}" "$data/test.csv" >"$results/tuning-before.txt" &
  time python3 -m s1q.tune --model "$trained" "${table[@]}" --output "$adapter" "$data/train.csv"
  wait $!
  s1q eval "${small[@]}" --model "$adapter" "${table[@]}" --min-accuracy 0.85 "$data/test.csv" \
    >"$results/tuning-after.txt" || status=1
  python3 -c 'import json, sys
questions = json.load(sys.stdin)
questions["category"]["criteria"] = dict(reversed(questions["category"]["criteria"].items()))
json.dump(questions, sys.stdout)' <"$data/questions.json" >"$folder/reversed.json"
  s1q eval "${small[@]}" --model "$adapter" --state text --questions "$folder/reversed.json" "$data/test.csv" \
    >"$results/tuning-reversed.txt"
  tail -n +1 "$results"/tuning-{before,after,reversed}.txt >"$results/tuning.md"

  # The reference has no temperature.
  python3 tests/gpu/trained.py jobs "$data" "$folder/jobs.jsonl"
  python3 "$reference/chat_expect.py" "$folder/jobs.jsonl" "$folder/expected.jsonl" --model "$trained" --adapter "$adapter" \
    --ways bf16_separate bf16_merged
  for mode in separate merged; do
    s1q decide "${small[@]}" --model "$adapter" --temperature 1 --cuda-adapter-mode $mode "$folder/jobs.jsonl" >"$folder/$mode.jsonl"
    python3 "$reference/compare.py" "$folder/expected.jsonl" "$folder/$mode.jsonl" --mode $mode | tee -a "$results/tuning.md" || status=1
  done
  return $status
}
