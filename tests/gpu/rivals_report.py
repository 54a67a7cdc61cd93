"""The figures of the stage rivals.

The exit status is 1 if a row misses its target, did not run, or has answers that do not follow s1q's.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from targets import print_tables

NAMES = {"s1q": "s1q", "flide": "Flide", "vllm": "vLLM"}
LEAST = 1.1
# On an H200 the same jobs gave at least 0.98 in bf16 and 0.81 in FP8, and each job's neighbour at most 0.51.
LEAST_CORRELATION = {"bf16": 0.95, "fp8": 0.7}
LEGEND = [
    "Correlation is that of a peer's probabilities with s1q's in bf16.",
    "† With `--batch-tokens 8192` and no cache.",
]


def best_rows(folder: Path, engine: str, precision: str) -> dict[str, Any]:
    best: dict[str, Any] = {}
    for path in folder.glob(f"rival-{engine}-{precision}-*.json"):
        for name, row in json.loads(path.read_text())["rows"].items():
            if row.get("ms", math.inf) < best.get(name, {}).get("ms", math.inf):
                best[name] = row | {"uncached": path.stem.endswith("-uncached")}
    return best


def correlation(ours: list[list[float]], theirs: list[list[float]]) -> float:
    """Each label's mean is taken off, as an engine could match those without reading the jobs."""
    both = min(len(ours), len(theirs))
    centred = [(answers := np.array(each[:both])) - answers.mean(axis=0) for each in (ours, theirs)]
    return float(np.corrcoef([each.ravel() for each in centred])[0, 1])


def table(folder: Path, precision: str) -> tuple[list[str], bool]:
    ours, *rivals = (best_rows(folder, engine, precision) for engine in NAMES)
    exact = best_rows(folder, "s1q", "bf16") or ours
    lines = [
        f"| {precision}, ms a job | s1q | Flide | Over s1q | Correlation | vLLM | Over s1q | Correlation |",
        "|---" * 8 + "|",
    ]
    met = bool(ours)
    for name in dict.fromkeys([*ours, *rivals[0], *rivals[1]]):
        if not (row := ours.get(name)):
            met, lines = False, [*lines, f"| {name} | not run |"]
            continue
        cells = [name, f"{row['ms']:.2f}" + " †" * row["uncached"]]
        for theirs in (rival.get(name) for rival in rivals):
            if not theirs:
                met, cells = False, [*cells, "not run", "", ""]
                continue
            ratio, alike = theirs["ms"] / row["ms"], correlation(exact.get(name, row)["answers"], theirs["answers"])
            ahead, agrees = ratio >= LEAST, alike >= LEAST_CORRELATION[precision]
            met = met and ahead and agrees
            cells += [f"{theirs['ms']:.2f}", f"{math.floor(100 * ratio) / 100:.2f}" + " **missed**" * (not ahead)]
            cells += [f"{alike:.2f}" + " **differs**" * (not agrees)]
        lines.append("| " + " | ".join(cells) + " |")
    return lines, met


def main(folder: Path) -> int:
    tables, met = zip(*(table(folder, precision) for precision in ("bf16", "fp8")), strict=True)
    paths = folder.glob("rival-*.json")
    versions = {f"{NAMES[path.stem.split('-')[1]]}: {json.loads(path.read_text())['version']}" for path in paths}
    print_tables(*tables, LEGEND, sorted(versions))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
