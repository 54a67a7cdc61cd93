"""The figures of the stage step. The exit status is 1 if a target is missed."""

import json
import sys
from pathlib import Path

from targets import benchmark_medians, print_tables, ratio, target_table


def main(folder: Path) -> int:
    steps = benchmark_medians(folder / "step.txt")
    reading = json.loads((folder / "reading.json").read_text())["reading"]
    measure = f"32 tokens behind 3,008 on {reading['hardware']}, over reading the weights"
    targets = [
        ratio(f"{measure}, in {precision}", steps[f"{precision}/step=32"], reading["ms"][precision], most=most)
        for precision, most in (("bf16", 1.5), ("fp8", 1.8))
    ]
    print_tables(target_table(targets))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
