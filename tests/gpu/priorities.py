"""Sets the figures of run.sh's stage `priorities` beside their targets, as Markdown.

The exit status is 1 if a target is missed.
"""

import sys
from pathlib import Path
from typing import Any

from targets import Target, by_field, load_table, print_tables, target_table


def read_runs(folder: Path) -> dict[str, Any]:
    """Gives each row the short name of its run. A workload beside the first keeps its number, as in `flood #2`."""
    lines = Path(__file__).with_name("priority_runs.txt").read_text().splitlines()
    names = {run: name for name, run in (line.split() for line in lines if not line.startswith("#"))}
    runs = {}
    for text, row in by_field(folder / "priorities.jsonl", "run").items():
        run, space, number = text.partition(" ")
        runs[names[run] + space + number] = row
    (runs["baseline"],) = by_field(folder / "baseline.jsonl", "run").values()
    return runs


def priority_targets(runs: dict[str, Any], baseline: str) -> list[Target]:
    def rate(run: str) -> float:
        return float(runs[run]["tokens_per_second"])

    idle, beside = runs["idle"]["p50_ms"], runs["backfill"]["p99_ms"]
    flooded = rate("flood") + rate("flood #2")
    return [
        Target("Live p99 beside 1,024 bulk jobs, over its idle median", beside / idle, most=2.3, aim=1.8),
        Target("Bulk throughput meanwhile, over bulk alone", rate("backfill #2") / rate("bulk"), 0.75),
        Target("The same p99 beside bulk 15,000-token jobs and 4K screenshots", runs["heavy"]["p99_ms"] / idle, most=6),
        Target("Of those two kinds, the fewer jobs finished", min(runs[f"heavy #{n}"]["jobs"] for n in (2, 3)), 1),
        Target("p99 of 200 tokens beside eight live 15,000-token clients, ms", runs["long"]["p99_ms"], most=100),
        Target("Bulk's share of tokens under a live flood, %", 100 * rate("flood #2") / flooded, 5),
        Target(f"Bulk alone, over {baseline}", rate("bulk") / rate("baseline"), 0.97),
        Target(
            "Live `form` episodes' skipped tokens beside bulk, over alone",
            runs["form-beside"]["skipped_share"] / runs["form"]["skipped_share"],
            0.9,
        ),
        Target("Jobs that failed", sum(row["errors"] for row in runs.values()), most=0),
    ]


def main(folder: Path, baseline: str) -> int:
    runs = read_runs(folder)
    targets = priority_targets(runs, baseline)
    print_tables(target_table(targets), load_table(runs))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
