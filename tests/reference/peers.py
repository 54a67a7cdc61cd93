"""Times what s1q is measured against, and writes medians in milliseconds as JSON.

  floor  the matrix products alone, and attention alone through cuDNN, as CUDA Graphs
  reading  one read of the weights, in bf16 and in FP8
  tuned  Transformers with flash-linear-attention, torch.compile and CUDA Graphs
  fp8    the tuned peer, with its large products in FP8
  compiled  a Llama, Qwen2 or Qwen3 under torch.compile, with CUDA Graphs
  gemma  a Gemma 4 likewise, with FlashAttention's sliding window
  plain  Transformers as installed, in bf16
  cpu    Transformers as installed, in fp32 on the CPU
  families  the tuned peer attending both ways, and decider-ai's engine on the first of --jobs

Each part has its own process, so that it can neither slow nor break another. They get ready together and are
timed in turn. None loads an adapter: that is a merged adapter's speed, which is a peer's best.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

from jobs import Json

PARTS = {
    "floor": ("peer_floor", "prepare"),
    "reading": ("peer_floor", "prepare_reading"),
    "tuned": ("peer_tuned", "prepare"),
    "fp8": ("peer_tuned", "prepare_fp8"),
    "compiled": ("peer_compiled", "prepare"),
    "gemma": ("peer_gemma", "prepare"),
    "plain": ("peer_plain", "prepare"),
    "families": ("peer_families", "prepare"),
    "cpu": ("peer_plain", "prepare_cpu"),
}
LENGTHS = [139, 218, 292, 712, 2048, 4096, 15446]


def run_part(part: str, arguments: argparse.Namespace, parent: Connection) -> None:
    # Imported here so that only the parts' processes pay for PyTorch.
    import torch

    from timing import Bench

    bench = Bench(part, "cpu" if part == "cpu" else arguments.device)
    module, function = PARTS[part]
    with torch.no_grad():
        getattr(importlib.import_module(module), function)(bench, arguments)
        torch.cuda.empty_cache()
        bench.say("ready")
        parent.send(None)
        parent.recv()
        parent.send(bench.measure() | {"peak_bytes": torch.cuda.max_memory_reserved() if bench.on_gpu else 0})
    parent.poll(None)  # freeing a device would disturb the part that is timed next


def start_part(part: str, arguments: argparse.Namespace) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=run_part, args=(part, arguments, theirs)).start()
    theirs.close()  # so that the part's death ends our reads
    return ours


def became_ready(part: Connection) -> bool:
    try:
        part.recv()
    except EOFError:
        return False
    return True


def figures_of(part: Connection) -> Json:
    try:
        part.send(None)
        return dict(part.recv())
    except (EOFError, OSError):
        return {"errors": {"process": "it ended early; its log says why"}}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["floor", "tuned", "fp8", "plain"])
    parser.add_argument("--lengths", nargs="+", type=int, default=LENGTHS, help="prompt tokens")
    parser.add_argument("--fla", type=Path, help="the fla-core 0.5 wheel, which only the tuned peer gets to see")
    parser.add_argument("--jobs", type=Path, help="text jobs, whose prompts the tuned peer also runs in batches")
    parser.add_argument("--wait-for", type=Path, help="once ready, create OUT.ready; time only when this file exists")
    parser.add_argument("--device", default="cuda", help="cpu tries the script out, with no graphs and no fla")
    arguments = parser.parse_args()
    if {"tuned", "fp8", "families"} & set(arguments.parts) and arguments.device != "cpu" and not arguments.fla:
        parser.error("the tuned peer needs --fla")
    for path in (arguments.model, arguments.fla, arguments.jobs):
        if path and not path.exists():
            parser.error(f"{path} does not exist")
    return arguments


def main() -> None:
    arguments, caller = parse_arguments(), os.getppid()
    ready = Path(f"{arguments.out}.ready")
    ready.parent.mkdir(parents=True, exist_ok=True)
    ready.unlink(missing_ok=True)
    parts = {part: start_part(part, arguments) for part in arguments.parts}
    print("ready:", *[part for part, pipe in parts.items() if became_ready(pipe)], flush=True)
    if arguments.wait_for:
        ready.touch()
        while not arguments.wait_for.exists() and os.getppid() == caller:  # one that has failed leaves no one waiting
            time.sleep(0.05)
        ready.unlink()

    figures: Json = {}
    for part, pipe in parts.items():
        figures[part] = figures_of(pipe)
        arguments.out.write_text(json.dumps(figures, indent=1) + "\n")
    for pipe in parts.values():
        pipe.close()
    failed = [part for part in figures if figures[part]["errors"]]
    sys.exit(f"incomplete: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
