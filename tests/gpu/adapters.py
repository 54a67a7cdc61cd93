"""The two ends of run.sh's stage `adapters`.

adapters.py make ADAPTER FOLDER COUNT   fills FOLDER with that many variants of a PEFT adapter
adapters.py report RESULTS              sets the figures beside their targets, and exits with 1 if one is missed
"""

import json
import sys
from pathlib import Path
from typing import Any

from targets import Target, by_field, growth_targets, load_table, print_tables, target_table

MIB = 2**20


def make(adapter: Path, folder: Path, count: int) -> None:
    """The variants share a file and differ in scale. To s1q they have nothing in common."""
    config = json.loads((adapter / "adapter_config.json").read_text())
    for number in range(count):
        variant = folder / f"app-{number:03}"
        variant.mkdir(parents=True)
        (variant / "adapter_model.safetensors").symlink_to(adapter.resolve() / "adapter_model.safetensors")
        alpha = config["lora_alpha"] * (1 + number / 1000)
        (variant / "adapter_config.json").write_text(json.dumps(config | {"lora_alpha": alpha}))


def read_runs(folder: Path) -> dict[str, Any]:
    """Names each row by its server and its short name, as in `merged game`."""
    lines = Path(__file__).with_name("adapter_runs.txt").read_text().splitlines()
    return {
        f"{server} {name}": by_field(folder / f"adapters-{server}.jsonl", "run")[run]
        for server, name, run in (line.split() for line in lines if not line.startswith("#"))
    }


def adapter_targets(runs: dict[str, Any]) -> list[Target]:
    def over_merged(run: str) -> float:
        return float(runs[f"roomy {run}"]["engine"]["device_p50_ms"] / runs[f"merged {run}"]["engine"]["device_p50_ms"])

    game = runs["roomy game"]["decisions_per_second"] / runs["merged game"]["decisions_per_second"]
    before, after = runs["crowded before"]["engine"], runs["crowded after"]["engine"]
    slot_bytes = (runs["roomy game"]["engine"]["device_bytes"] - after["device_bytes"]) / (32 - 16)
    return [
        Target("`game`, 64 clients over 32 adapters, over one merged adapter", game, 0.8),
        Target("One separate adapter's pass over a merged one's, 218 tokens", over_merged("short"), most=1.15),
        Target("The same at 2,048", over_merged("long"), most=1.08),
        Target("Card memory for each slot, MiB", slot_bytes / MIB, most=100),
        Target(
            "Answer from host memory less one from a slot, ms",
            runs["crowded absent"]["p50_ms"] - runs["crowded resident"]["p50_ms"],
            most=10,
        ),
        *growth_targets("200 adapters on 16 slots", before, after),
        Target("Jobs that failed", sum(row["errors"] for row in runs.values()), most=0),
    ]


def report(folder: Path) -> int:
    runs = read_runs(folder)
    targets = adapter_targets(runs)
    print_tables(target_table(targets), load_table(runs))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
    else:
        sys.exit(report(Path(sys.argv[2])))
