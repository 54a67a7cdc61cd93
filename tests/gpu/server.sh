# How run.sh's stages start a server, and check its answers.
# shellcheck shell=bash disable=SC2154

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

# await PID COMMAND...: until the command succeeds, for as long as that process lives.
await() {
  until "${@:2}"; do
    kill -0 "$1" || return
    sleep 0.1
  done
}

# start_server NAME FLAG...: sets $server and $nats.
start_server() {
  local log=$results/$1.serve.log address
  address=127.0.0.1:$(free_port)
  rm -f "$log" # an earlier run's would say "started" too soon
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
