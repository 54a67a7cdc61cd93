"""The figures of the stage rivals. The exit status is 1 if a row misses its target or did not run."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from targets import print_tables

NAMES = {"s1q": "s1q", "flide": "Flide", "vllm": "vLLM"}
LEAST = 1.1


def best_rows(folder: Path, engine: str, precision: str) -> dict[str, Any]:
    best: dict[str, Any] = {}
    for path in folder.glob(f"rival-{engine}-{precision}-*.json"):
        for name, row in json.loads(path.read_text())["rows"].items():
            if row.get("ms", math.inf) < best.get(name, {}).get("ms", math.inf):
                best[name] = row
    return best


def table(folder: Path, precision: str) -> tuple[list[str], bool]:
    ours, *rivals = (best_rows(folder, engine, precision) for engine in NAMES)
    lines = [
        f"| {precision}, ms a job | s1q | Flide | Over s1q | vLLM | Over s1q | Largest difference |",
        "|---" * 7 + "|",
    ]
    met = bool(ours)
    for name, row in ours.items():
        cells, differences = [name, f"{row['ms']:.2f}"], []
        for theirs in (rival.get(name) for rival in rivals):
            ratio = theirs["ms"] / row["ms"] if theirs else math.nan
            met = met and ratio >= LEAST
            cells += (
                [f"{theirs['ms']:.2f}", f"{ratio:.2f}" + " **missed**" * (ratio < LEAST)] if theirs else ["not run", ""]
            )
            if theirs and "probabilities" in row:  # shows that they compute the same model on the same prompt
                differences += [abs(a - b) for a, b in zip(row["probabilities"], theirs["probabilities"], strict=True)]
        lines.append("| " + " | ".join([*cells, f"{max(differences):.3f}" if differences else ""]) + " |")
    return lines, met


def main(folder: Path) -> int:
    tables, met = zip(*(table(folder, precision) for precision in ("bf16", "fp8")), strict=True)
    paths = folder.glob("rival-*.json")
    versions = {f"{NAMES[path.stem.split('-')[1]]}: {json.loads(path.read_text())['version']}" for path in paths}
    print_tables(*tables, sorted(versions))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
