# run.sh's stages that time the 4B and its peers.
# shellcheck shell=bash disable=SC2154

fla_wheel() {
  [ -n "${S1Q_TEST_FLA:-}" ] || python3 -m pip download --quiet --no-deps --dest "$work" fla-core==0.5.2
  echo "${S1Q_TEST_FLA:-$(echo "$work"/fla_core-*.whl)}"
}

declare -A peers

# start_peers NAME FLAG...: peers.py gets ready in the background, until time_peers has it write NAME.json.
start_peers() {
  rm -f "$work/$1.go" "$results/$1.json"*
  python3 $reference/peers.py "$results/$1.json" --wait-for "$work/$1.go" "${@:2}" &>"$results/$1-peers.log" &
  peers[$1]=$!
}

time_peers() {
  await "${peers[$1]}" test -e "$results/$1.json.ready" || return
  touch "$work/$1.go"
  wait "${peers[$1]}"
}

card_mib() { nvidia-smi --id=0 --query-gpu=memory.used --format=csv,noheader,nounits; }

# time_start NAME FLAG...: prints the seconds to ready and all that the process took on the card.
time_start() {
  local before
  before=$(card_mib)
  start_server "$1" "${model[@]}" --cache-bytes 0 "${@:2}"
  grep '"started"' "$results/$1.serve.log" | sed "s/^{/{\"start\":\"$1\",\"card_mib\":$(($(card_mib) - before)),/"
  stop_server
}

stage_pytorch() {
  "$programs/s1q" bench --model demo --device cpu "form:clients=16,jobs=1,via=engine,dump=$work/form.jsonl" &>"$results/dump.log"
  python3 $reference/peers.py "$results/pytorch.json" --model "$work/base" --fla "$(fla_wheel)" --jobs "$work/form.jsonl"
}

# Its part step needs no weights.
stage_guards() {
  local limits=() screen=screen:clients=1,questions=1,via=http
  if part_wanted passes; then limits+=(floor); fi
  if part_wanted step; then limits+=(reading); fi
  mkdir -p "$work/4b"
  python3 $reference/shapes.py 4b >"$work/4b/config.json"
  start_peers guards --model "$work/4b" --parts "${limits[@]}" --lengths 218 292 712 2048 4096 15446
  if part_wanted passes; then stage_weights; fi
  # The algorithms are timed afresh and on a quiet card, as the checks' were not.
  await "${peers[guards]}" test -e "$results/guards.json.ready"
  if part_wanted step; then
    "$programs/cuda.test" -test.run '^$' -test.bench CachedStep -test.benchtime 0.5s | tee "$results/guards-step.txt"
  fi
  if part_wanted passes; then
    S1Q_CUDA_SELECTIONS=$(mktemp -d -p "$work") "$programs/s1q" bench "${model[@]}" --cache-bytes 4GiB --json \
      fixed:cache=0,duration=2s,tokens={218,292,712,2048,4096,15446} "$screen,jobs=24" "$screen,jobs=12,width=1920,height=1080" \
      >"$results/guards-passes.jsonl"
  fi
  time_peers guards
  python3 tests/gpu/guards.py "$results" >"$results/guards.md"
}

stage_speed() {
  rm -rf "$work/selections" # the checks timed theirs on a busy card
  { time_start first && time_start saved && time_start text --kinds text; } >"$results/starts.jsonl"
  # shellcheck disable=SC2046
  "$programs/s1q" bench "${model[@]}" --cache-bytes 32GiB --json $(grep -v '^#' tests/gpu/runs.txt) >"$results/bench.jsonl"
}

# Without a baseline program, bulk is compared with the same jobs sent live to this one.
stage_priorities() {
  local baseline="the same jobs sent live" runs
  [ -z "${S1Q_TEST_BASELINE:-}" ] || baseline="the baseline's throughput"
  mapfile -t runs < <(awk '!/^#/ { print $2 }' tests/gpu/priority_runs.txt)
  "$programs/s1q" bench "${model[@]}" --cache-bytes 4GiB --json "${runs[@]}" >"$results/priorities.jsonl"
  "${S1Q_TEST_BASELINE:-$programs/s1q}" bench "${model[@]}" --cache-bytes 0 --json \
    fixed:tokens=712,clients=1024,jobs=1024 >"$results/baseline.jsonl"
  python3 tests/gpu/priorities.py "$results" "$baseline" >"$results/priorities.md"
}

# bench_adapters SERVER FLAG...: that server's runs in adapter_runs.txt.
bench_adapters() {
  local runs
  mapfile -t runs < <(awk -v server="$1" '$1 == server { print $3 }' tests/gpu/adapter_runs.txt)
  "$programs/s1q" bench "${model[@]}" --cache-bytes 32GiB --json "${@:2}" "${runs[@]}" >"$results/adapters-$1.jsonl"
}

stage_adapters() {
  local count
  for count in 32 200; do
    rm -rf "$work/adapters-$count"
    python3 tests/gpu/adapters.py make "$work/adapters/text" "$work/adapters-$count" $count
  done
  bench_adapters merged
  bench_adapters roomy --adapters "$work/adapters-32" --adapter-slots 32
  bench_adapters crowded --adapters "$work/adapters-200" --adapter-slots 16
  python3 tests/gpu/adapters.py report "$results" >"$results/adapters.md"
}

stage_profile() { "$programs/cuda.test" -test.run '^$' -test.bench 'Device|Screens' -test.benchtime 9x -test.timeout 5m; }
