# run.sh's stage for the cache in host memory. That no bit changes is in the stage identity.
# shellcheck shell=bash disable=SC2154

# More episodes than the card's own cache can hold. The machine needs 64 GiB to spare.
stage_host_cache() {
  "$programs/s1q" bench "${model[@]}" --host-cache-bytes 64GiB --json form:clients=256 >"$results/host_cache.jsonl"
  python3 tests/gpu/host_cache.py "$results" >"$results/host_cache.md"
}
