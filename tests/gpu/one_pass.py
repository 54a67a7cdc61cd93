"""The figures of the stage one_pass. The exit status is 1 if a target is missed.

one_pass.py prompts RESULTS KEYS   prints a run of one prompt for each job that was timed, of as many tokens
one_pass.py report RESULTS
"""

import sys
from pathlib import Path
from typing import Any

from targets import Target, by_field, print_tables, ratio, target_table


def rows(folder: Path, name: str) -> list[Any]:
    return list(by_field(folder / f"one_pass-{name}.jsonl", "run").values())


def computed(row: Any) -> int:
    return round(float(row["tokens_per_job"] * (1 - row["skipped_share"])))


def compared(measure: str, over: Any, under: Any, most: float) -> Target:
    return ratio(measure, over["p50_ms"], under["p50_ms"], most=most)


def report(folder: Path) -> int:
    targets = [
        compared(f"`{job['run']}` over one prompt of its {computed(job):,} tokens", job, prompt, 1.2)
        for job, prompt in zip(rows(folder, "jobs"), rows(folder, "prompts"), strict=True)
    ]
    one, six = rows(folder, "masked")
    targets.append(
        compared(f"Block mask, six questions ({computed(six):,} tokens) over one ({computed(one):,})", six, one, 1.25)
    )
    print_tables(target_table(targets))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    if sys.argv[1] == "report":
        sys.exit(report(Path(sys.argv[2])))
    print(*(f"fixed:{sys.argv[3]},tokens={computed(row)}" for row in rows(Path(sys.argv[2]), "jobs")))
