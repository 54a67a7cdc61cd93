# The stage `families` of run.sh, which reads this file: Decider, Kev and d3 at the 4B's size.
# shellcheck shell=bash disable=SC2154

families=$work/families
family_references=${S1Q_TEST_REFERENCES:-$work/references}

make_families() {
  [ -e "$family_references" ] ||
    python3 -m pip install --quiet --no-deps --target "$family_references" -r "$reference/requirements-families.txt"
  [ -e "$families/d3/readout.safetensors" ] || python3 "$reference/family_weights.py" "$work/base" "$families" --only decider kev d3
}

# check_family NAME: within tolerance of its reference, and the same bits however it is batched or cached.
check_family() {
  [ -e "$families/$1/expected.jsonl" ] ||
    PYTHONPATH=$family_references python3 "$reference/family_expect.py" "$work/base" "$families/$1"
  S1Q_TEST_FAMILIES=$families S1Q_TEST_FAMILIES_BASE=$work/base \
    "$programs/engine.test" -test.v -test.timeout 5m -test.run "^TestFamilies\$/^$1\$"
}

# The peers take Decider alone from the references, and so run on the same Transformers as the other peers.
start_family_peers() {
  rm -rf "$work/decider-ai"
  mkdir "$work/decider-ai"
  ln -s "$family_references/decider" "$work/decider-ai"
  "$programs/s1q" bench --model demo --device cpu \
    "document:clients=1,jobs=1,questions=6,via=engine,dump=$work/document.jsonl" &>"$results/dump.log"
  PYTHONPATH=$work/decider-ai start_peers families --parts families \
    --model "$work/base" --fla "$(fla_wheel)" --lengths 218 2048 8192 --jobs "$work/document.jsonl"
}

# time_family NAME FLAG_OR_RUN...
time_family() {
  S1Q_CUDA_SELECTIONS=$work/families-selections \
    "$programs/s1q" bench --device cuda --kinds text --host-cache-bytes 0 --json "${@:2}" >"$results/families-$1.jsonl"
}

time_families() {
  local documents=(--cache-bytes 4GiB document:clients=1,jobs=16,questions={1,6})
  time_family decider --model "$families/decider" "${documents[@]}"
  time_family kev --model "$work/base" --adapter "$families/kev" "${documents[@]}"
  time_family d3 --model "$families/d3" fixed:tokens=218,jobs=60 fixed:tokens=2048,jobs=16 fixed:tokens=8192,jobs=6
}

stage_families() {
  local name
  make_families
  start_family_peers
  for name in decider kev d3; do check_family $name; done
  time_peers families
  time_families
  python3 tests/gpu/families.py "$results" >"$results/families.md"
}
