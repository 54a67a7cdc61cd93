#!/usr/bin/env bash
# Checks and times s1q on an NVIDIA GPU, with random weights at the 4B's size.
#
#   tests/gpu/run.sh [STAGE...]     kernels sanitizer races demo tolerance identity ptx peers speed priorities adapters families host_cache cards sizes largest profile,
#                                   fp8_toy fp8_published fp8_tolerance fp8_identity fp8_peer fp8_speed (all)
#
# S1Q_TEST_DATA     a folder with the real tokenizer in models/tokenizer
# S1Q_TEST_FLA      the fla-core 0.5 wheel, for the tuned peer; downloaded if not given
# S1Q_TEST_REFERENCES  a folder with the packages of requirements-families.txt; installed if not given
# S1Q_TEST_BASELINE another build's s1q, with its libs1q_cuda.so beside it, to compare bulk's throughput with
# S1Q_TEST_WORK     where the 10 GB of weights and the reference's answers are kept (build/gpu/work)
# S1Q_TEST_RESULTS  where logs and figures go (build/gpu/results)
#
# It runs the programs that `make gpu-programs` leaves in build/gpu, so this machine needs no Go.
set -euo pipefail
cd "$(dirname "$0")/../.."

programs=$PWD/build/gpu
work=${S1Q_TEST_WORK:-$programs/work}
results=${S1Q_TEST_RESULTS:-$programs/results}
reference=tests/reference
model=(--device cuda --model "$work/base" --adapter "$work/adapters")
stages=("$@")
[ $# -gt 0 ] || stages=(kernels sanitizer races demo tolerance identity ptx peers speed priorities adapters families host_cache cards sizes largest profile
  fp8_toy fp8_published fp8_tolerance fp8_identity fp8_peer fp8_speed)

export S1Q_TEST_DEVICE=cuda S1Q_TEST_LIBRARY=$programs/libs1q_cuda.so PYTHONUNBUFFERED=1
export S1Q_CUDA_SELECTIONS=$work/selections S1Q_TEST_SELECTIONS=$work/selections

wanted() { [[ " ${stages[*]} " == *" $1 "* ]]; }

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

# await PID COMMAND...: until the command succeeds, for as long as that process lives.
await() {
  until "${@:2}"; do
    kill -0 "$1"
    sleep 0.1
  done
}

# start_server NAME FLAG...: sets $server and $nats.
start_server() {
  local log=$results/$1.serve.log address
  address=127.0.0.1:$(free_port)
  "$programs/s1q" serve --log-format json --listen "$address" --http "127.0.0.1:$(free_port)" \
    --store "$(mktemp -d -p "$work")" "${@:2}" 2>"$log" &
  server=$! nats=nats://$address
  trap 'kill "$server"' EXIT
  await "$server" grep -qs '"started"' "$log"
}

stop_server() {
  trap - EXIT
  kill "$server"
  wait "$server"
}

# check_answers NAME JOBS EXPECTED MODE FLAG...: through NATS, against Transformers, in $precision.
precision=bf16
check_answers() {
  start_server "$1" --precision "$precision" --cache-bytes 1GiB --cuda-adapter-mode "$4" "${@:5}"
  "$programs/s1q" submit --nats "$nats" "$2" >"$results/$1.jsonl"
  stop_server
  echo "$1"
  python3 $reference/compare.py "$3" "$results/$1.jsonl" --mode "$4" --precision "$precision"
}

stage_weights() {
  [ ! -e "$work/jobs.jsonl" ] || return 0
  python3 $reference/random_weights.py "$work" --tokenizer "${S1Q_TEST_DATA:?the real tokenizer is needed}/models/tokenizer"
  python3 $reference/inputs.py "$work"
  cat "$work/text.jsonl" "$work/image.jsonl" >"$work/jobs.jsonl"
}

stage_kernels() { "$programs/cuda.test" -test.v -test.timeout 5m; }

# sanitize TOOL TESTS: our own kernels are those in unnamed namespaces.
sanitize() {
  compute-sanitizer --tool "$1" --error-exitcode 1 --kernel-name kns=_GLOBAL__N_ --report-api-errors no \
    "$programs/cuda.test" -test.v -test.timeout 5m -test.run "^TestKernel$2"
}

stage_sanitizer() {
  sanitize memcheck ''
  sanitize synccheck ''
}

stage_races() { sanitize racecheck '(Add|Delta|Attention|Vision|UpdatesAlone|FP8Rows)'; }

stage_demo() {
  local data=tests/testdata/demo mode
  "$programs/s1q" demo --model demo --device cuda --cache-bytes 1GiB
  for mode in merged separate; do
    check_answers "demo-$mode" $data/jobs.jsonl $data/expected.jsonl $mode --model demo --device cuda
    "$programs/s1q" decide --model demo --device cpu $data/jobs.jsonl | grep -o '"choice":"[^"]*"' |
      diff - <(grep -o '"choice":"[^"]*"' "$results/demo-$mode.jsonl")
  done
}

expect_answers() {
  [ ! -e "$work/expected.jsonl" ] || return 0
  python3 $reference/expect.py "$work/jobs.jsonl" "$work/draft.jsonl" --model "$work/base" --adapter "$work/adapters"
  mv "$work/draft.jsonl" "$work/expected.jsonl"
}

stage_tolerance() {
  expect_answers
  check_answers merged "$work/jobs.jsonl" "$work/expected.jsonl" merged "${model[@]}"
  check_answers separate "$work/jobs.jsonl" "$work/expected.jsonl" separate "${model[@]}"
  check_answers portable "$work/jobs.jsonl" "$work/expected.jsonl" merged "${model[@]}" --cuda-portable
}

stage_identity() {
  for separate in 0 1; do
    S1Q_TEST_SEPARATE=$separate S1Q_TEST_MODEL=$work/base S1Q_TEST_ADAPTER=$work/adapters \
      "$programs/engine.test" -test.v -test.timeout 5m -test.run '^TestBitIdentity$'
  done
}

fla_wheel() {
  [ -n "${S1Q_TEST_FLA:-}" ] || python3 -m pip download --quiet --no-deps --dest "$work" fla-core==0.5.2
  echo "${S1Q_TEST_FLA:-$(echo "$work"/fla_core-*.whl)}"
}

# The peers compile while the checks run, and are timed once $work/go exists.
start_peers() {
  rm -f "$work/go" "$results/peers.json.ready"
  "$programs/s1q" bench --model demo --device cpu "form:clients=16,jobs=1,via=engine,dump=$work/form.jsonl" &>"$results/dump.log"
  python3 $reference/peers.py "$results/peers.json" --model "$work/base" --fla "$(fla_wheel)" --jobs "$work/form.jsonl" \
    --wait-for "$work/go" &>"$results/peers.log" &
  peers=$!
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

stage_peers() {
  await "$peers" test -e "$results/peers.json.ready"
  touch "$work/go"
  while kill -0 "$peers" 2>/dev/null; do sleep 0.1; done
  test -s "$results/peers.json"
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

source tests/gpu/families.sh
source tests/gpu/host_cache.sh
source tests/gpu/cards.sh
source tests/gpu/sizes.sh
source tests/gpu/fp8.sh

stage_profile() { "$programs/cuda.test" -test.run '^$' -test.bench 'Device|Screens' -test.benchtime 9x -test.timeout 5m; }

# Each stage has its own shell, so that one which fails leaves the others to run.
stage() {
  set +e
  (
    set -e
    "stage_$1"
  ) &>"$results/$1.log"
  local status=$?
  set -e
  [ $status = 0 ] || echo "$1" >>"$results/failed"
  echo "$1: $([ $status = 0 ] && echo ok || echo FAILED) at $SECONDS s"
}

# together STAGE...: the wanted ones, side by side.
together() {
  local name started=()
  for name in "$@"; do
    if wanted "$name"; then
      stage "$name" &
      started+=($!)
    fi
  done
  [ ${#started[@]} = 0 ] || wait "${started[@]}"
}

for name in "${stages[@]}"; do
  declare -F "stage_$name" >/dev/null || { echo "there is no stage $name" >&2 && exit 2; }
done
nvidia-smi --list-gpus || { echo "these checks need an NVIDIA GPU" >&2 && exit 1; }
mkdir -p "$work" "$results"
rm -f "$results/failed" "$results/fp8.md" "$results/cards.md" "$results/largest.md" "$results/host_cache.md" "$results/priorities.md" "$results/adapters.md" "$results/families.md"
if wanted peers || wanted speed; then rm -f "$results/peers.json"; fi

together kernels sanitizer races demo &
small_checks=$!
if wanted tolerance || wanted identity || wanted peers || wanted speed || wanted priorities || wanted adapters || wanted families || wanted host_cache || wanted ptx || wanted cards ||
  wanted fp8_tolerance || wanted fp8_identity || wanted fp8_peer || wanted fp8_speed; then stage weights; fi
# Each of these holds a model or several, so they share only a card that has room for all.
if [ "$(nvidia-smi --id=0 --query-gpu=memory.free --format=csv,noheader,nounits)" -ge $((120 << 10)) ]; then
  if wanted peers; then start_peers; fi
  together tolerance identity
  wait "$small_checks"
else
  together tolerance
  wait "$small_checks"
  together identity
  if wanted peers; then start_peers; fi
fi
together peers
together ptx
together speed
together priorities
together adapters
together families
together host_cache
together cards
together sizes
together largest
together profile
together fp8_toy fp8_published
together fp8_tolerance
together fp8_identity
together fp8_peer
together fp8_speed
if wanted fp8_speed; then cat "$results/fp8.md" || true; fi
if wanted priorities; then cat "$results/priorities.md" || true; fi
if wanted adapters; then cat "$results/adapters.md" || true; fi
if wanted families; then cat "$results/families.md" || true; fi
if wanted host_cache; then cat "$results/host_cache.md" || true; fi
if wanted cards; then cat "$results/cards.md" || true; fi
if wanted largest; then cat "$results/largest.md" || true; fi
if wanted speed && wanted profile; then
  python3 tests/gpu/report.py "$results" | tee "$results/report.md" || echo report >>"$results/failed"
fi
if [ -e "$results/failed" ]; then
  echo "failed: $(xargs <"$results/failed"); the logs are in $results" >&2
  exit 1
fi
