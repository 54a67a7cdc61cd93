"""The figures of the stage gemma_speed, as far as its parts have run. The exit status is 1 if a target is missed."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from targets import Target, benchmark_medians, print_tables, ratio, target_table


def times(folder: Path, size: str, precision: str) -> dict[str, float]:
    path = folder / f"gemma-{size}-{precision}.txt"
    return {case.rpartition("=")[2]: ms for case, ms in benchmark_medians(path).items()} if path.exists() else {}


def targets(folder: Path, size: str) -> Iterator[Target]:
    bf16, fp8, path = times(folder, size, "bf16"), times(folder, size, "fp8"), folder / f"gemma-{size}.json"
    peers = json.loads(path.read_text()) if path.exists() else {}
    floor, compiled = (peers.get(part, {}).get("ms", {}) for part in ("floor", "gemma"))
    for tokens, ours in bf16.items():
        name = f"{size.upper()} at {int(tokens):,} tokens"
        if tokens in ("712", "2048") and floor:
            yield ratio(f"{name}, over its products", ours, floor[f"products_{tokens}"], most=1.2)
        if tokens in compiled and tokens != "712":
            yield ratio(f"{name}, compiled Transformers over s1q", compiled[tokens], ours, least=1.25)
        if tokens in fp8 and int(tokens) >= 712:
            yield ratio(f"{name}, bf16 over FP8", ours, fp8[tokens], least=1.4)


def main(folder: Path) -> int:
    found = [*targets(folder, "12b"), *targets(folder, "31b")]
    if (serves := folder / "gemma-serves.txt").exists():
        taken = re.search(r"^PASS\nAt most ([\d.]+) GiB", serves.read_text(), re.M)
        found.append(Target("The 31B in FP8 with a cache that hits, GiB", float(taken[1] if taken else "inf"), most=46))
    print_tables(target_table(found))
    return 0 if all(target.met for target in found) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
