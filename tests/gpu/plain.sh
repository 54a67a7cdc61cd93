# run.sh's stages for Llama, Qwen2 and Qwen3, and for SmolLM2's trained weights.
# shellcheck shell=bash disable=SC2154

smollm2=HuggingFaceTB/SmolLM2-135M-Instruct
trained=$work/smollm2

stage_plain() {
  local way
  for way in bf16_merged bf16_separate fp8_merged; do in_way $way engine_tests 'PlainArchitectures$'; done
}

stage_plain_identity() {
  engine_tests 'NoRecurrentState|LabelMass'
  in_way fp8_separate engine_tests NoRecurrentState
}

# A folder has no name that s1q knows, so it is given its family.
find_trained() {
  local download="import huggingface_hub as hub; print(hub.snapshot_download('$smollm2', allow_patterns=['*.json', '*.safetensors']))"
  [ -e "$trained" ] || cp -RL "${S1Q_TEST_TRAINED:-$(python3 -c "$download")}" "$trained"
  echo '{"family": "chat"}' >"$trained/s1q.json"
}

stage_trained() {
  local jobs=$work/banking.jsonl expected=$work/banking-expected.jsonl status=0
  python3 tests/gpu/trained.py jobs "${S1Q_TEST_DATA:?Banking77 is needed}/banking77" "$jobs"
  "$programs/s1q" decide --model "$trained" --device cpu --threads 4 "$jobs" >"$results/trained-cpu.jsonl" &
  python3 "$reference/chat_expect.py" "$jobs" "$expected" --model "$trained"
  wait $!
  for precision in bf16 fp8; do
    check_answers "trained-$precision" "$jobs" "$expected" merged --device cuda --model "$trained" || status=1
    "$programs/s1q" verify --device cuda --cache-bytes 1GiB --precision $precision --model "$trained" || status=1
    S1Q_TEST_MODEL=$trained S1Q_TEST_PRECISION=$precision engine_tests '^TestBitIdentity$' || status=1
  done
  python3 tests/gpu/trained.py report "$jobs" "$expected" "$results" >"$results/trained.md"
  return $status
}

stage_plain_speed() {
  local device
  python3 "$reference/peers.py" "$results/plain.json" --model "$trained" --parts compiled cpu --lengths 218 2048
  for device in cuda cpu; do
    S1Q_CUDA_SELECTIONS=$(mktemp -d -p "$work") "$programs/s1q" bench --model "$trained" --device $device --cache-bytes 0 --json \
      fixed:tokens={218,2048},via=engine,duration=2s >"$results/plain-$device.jsonl"
  done
  mkdir -p "$work/qwen3"
  python3 tests/gpu/plain.py config >"$work/qwen3/config.json"
  python3 "$reference/peers.py" "$results/qwen3.json" --model "$work/qwen3" --parts floor --lengths 712 2048
  "$programs/cuda.test" -test.run '^$' -test.bench Qwen3 -test.benchtime 2s >"$results/qwen3.txt"
  python3 tests/gpu/plain.py "$results" >"$results/plain_speed.md"
}
