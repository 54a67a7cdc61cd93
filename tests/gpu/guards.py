"""The figures of the stage guards, as far as its parts have run. The exit status is 1 if a bound is passed.

Where a target has not been reached, it is an aim, and the bound lies just above what has been.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from targets import Target, benchmark_medians, by_field, print_tables, ratio, target_table


def passes(folder: Path, floor: Any) -> Iterator[Target]:
    for run, row in by_field(folder / "guards-passes.jsonl", "run").items():
        tokens, device = round(row["tokens_per_job"]), row["engine"]["device_p50_ms"]
        if run.startswith("screen"):
            # Decoding the picture and syncing the job take 4 to 7 ms at 720p, by the host's processor and disk.
            name, bound = ("1080p", {"most": 1.25}) if "1080" in run else ("720p", {"most": 1.45, "aim": 1.25})
            yield ratio(f"{name} over HTTP, over its time on the device", row["p50_ms"], device, **bound)
            continue
        aim, on_h100 = (1.18, 1.25) if tokens < 712 else (1.1, 1.13)
        bound = {"most": on_h100, "aim": aim} if "H100" in floor["hardware"] else {"most": aim}
        least = floor["ms"][f"products_{tokens}"] + floor["ms"][f"attention_{tokens}"]
        yield ratio(f"{tokens:,} tokens, over their products and attention alone", device, least, **bound)


def steps(folder: Path, reading: Any) -> Iterator[Target]:
    """Memory is idle during the delta rule and attention, and for about two microseconds as each product starts."""
    times = benchmark_medians(folder / "guards-step.txt")
    # An H200 reads faster, and so those pauses count for more.
    bounds = (1.5, 1.8) if "H100" in reading["hardware"] else (1.55, 2.25)
    for precision, most, aim in zip(("bf16", "fp8"), bounds, (1.5, 1.8), strict=True):
        measure = f"32 tokens behind 3,008 in {precision}, over reading the weights"
        bound = {"most": most} | ({"aim": aim} if aim < most else {})
        yield ratio(measure, times[f"{precision}/step=32"], reading["ms"][precision], **bound)


def main(folder: Path) -> int:
    limits = json.loads((folder / "guards.json").read_text())
    targets = [*passes(folder, limits["floor"])] if "floor" in limits else []
    targets += steps(folder, limits["reading"]) if "reading" in limits else []
    print_tables([next(iter(limits.values()))["hardware"]], target_table(targets))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
