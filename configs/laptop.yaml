# A laptop: everything in one process, on the CPU, reachable from this machine alone.
#
#   s1q serve --config configs/laptop.yaml

# The embedded toy needs no download. For a real model that a CPU can carry, run
# `s1q pull Qwen/Qwen3.5-0.8B` and put the folder that it prints here.
# It has no Cua-S1 adapter.
model: demo
device: cpu
cache_bytes: 512MiB

listen: 127.0.0.1:4222 # the embedded broker
http: 127.0.0.1:8080 # the gateway, health and metrics

log:
  format: console
