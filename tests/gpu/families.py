"""Sets the figures of run.sh's stage `families` beside their targets, as Markdown.

The exit status is 1 if a target is missed.
"""

import json
import sys
from pathlib import Path
from typing import Any

from targets import Target, by_field, load_table, print_tables, target_table

LENGTHS = (218, 2048, 8192)


def read_runs(folder: Path) -> dict[str, Any]:
    """Names each row by its family and the key that sets its size, as in `kev questions=6`."""
    runs = {}
    for family in ("decider", "kev", "d3"):
        for text, row in by_field(folder / f"families-{family}.jsonl", "run").items():
            (size,) = (key for key in text.partition(":")[2].split(",") if key.startswith(("questions", "tokens")))
            runs[f"{family} {size}"] = row
    return runs


def passes_in_a_job(row: Any) -> float:
    return float(row["tokens_per_job"] * (1 - row["skipped_share"]) / row["engine"]["tokens_per_pass"])


def family_targets(runs: dict[str, Any], peers: dict[str, float]) -> list[Target]:
    def ms(run: str) -> float:
        return float(runs[run]["p50_ms"])

    own_engine = min(peers["decider shared"], peers["decider graph"])
    targets = [
        Target("Decider, six questions: its own engine's time over ours", own_engine / ms("decider questions=6"), 1.5)
    ]
    for name in ("Decider", "Kev"):
        six, one = f"{name.lower()} questions=6", f"{name.lower()} questions=1"
        targets += [
            Target(f"{name}: six questions over one, in time", ms(six) / ms(one), most=1.5),
            Target(f"{name}: passes for six questions", round(passes_in_a_job(runs[six]), 2), most=2),
        ]
    for length in LENGTHS:
        ratio = peers[f"both ways {length}"] / runs[f"d3 tokens={length}"]["engine"]["device_p50_ms"]
        targets.append(Target(f"d3 at {length:,} tokens: the tuned peer's time over our passes'", ratio, 1.3))
    return [*targets, Target("Jobs that failed", sum(row["errors"] for row in runs.values()), most=0)]


def main(folder: Path) -> int:
    runs, peers = read_runs(folder), json.loads((folder / "families.json").read_text())["families"]["ms"]
    targets = family_targets(runs, peers)
    print_tables(target_table(targets), load_table(runs))
    print("\nPeers, ms:", json.dumps(peers))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
