"""The figures of the stages in fp8.sh. The exit status is 1 if a target is missed.

fp8_report.py choices FP32 FP8   compares two files of results for the same jobs
fp8_report.py report RESULTS     sets FP8's speed beside bf16's and the FP8 peer's
"""

import json
import sys
from pathlib import Path
from typing import Any

from targets import Target, by_field, load_table, print_tables, target_table


def choices_in(path: Path) -> list[str]:
    return [json.loads(line)["answers"]["next"]["choice"] for line in path.read_text().splitlines()]


def choice_targets(exact: Path, fp8: Path) -> list[Target]:
    same = [one == other for one, other in zip(choices_in(exact), choices_in(fp8), strict=True)]
    return [Target(f"Choices in {fp8.name} that are fp32's, % of {len(same)}", 100 * sum(same) / len(same), 99)]


def passes(runs: dict[str, Any]) -> dict[int, float]:
    return {
        round(row["tokens_per_job"]): row["engine"]["device_p50_ms"] for name, row in runs.items() if "sweep" in name
    }


def speed_targets(folder: Path) -> list[Target]:
    """Prints the tables that they come from."""
    bf16, fp8 = (by_field(folder / f"speed-{precision}.jsonl", "run") for precision in ("bf16", "fp8"))
    ours = passes(fp8)
    gain = {tokens: ms / ours[tokens] for tokens, ms in passes(bf16).items()}
    rows = {"s1q in bf16": passes(bf16), "**s1q in FP8**": ours, "Speed over bf16": gain}
    targets = [
        Target("Least speed over bf16, from 712 tokens up", min(gain[tokens] for tokens in gain if tokens >= 712), 1.3),
        Target("The same at 218", gain[218], 1.15),
        *(
            Target(
                f"Decisions a second over bf16, `{run}`",
                row["decisions_per_second"] / bf16[run]["decisions_per_second"],
                1.3,
            )
            for run, row in fp8.items()
            if "sweep" not in run
        ),
        Target("Jobs that failed", sum(row["errors"] for row in [*bf16.values(), *fp8.values()]), most=0),
    ]
    peers = folder / "pytorch.json"
    if peers.exists():
        peer = {tokens: json.loads(peers.read_text())["fp8"]["ms"][str(tokens)] for tokens in ours}
        lead = {tokens: peer[tokens] / ours[tokens] for tokens in ours}
        rows |= {"FP8 peer": peer, "Speed over the peer's": lead}
        targets.append(Target("Least speed over the FP8 peer's", min(lead.values()), 1.5))
    table = ["| Prompt tokens | " + " | ".join(f"{tokens:,}" for tokens in ours) + " |", "|---" * (1 + len(ours)) + "|"]
    table += [
        f"| {name} | " + " | ".join(f"{value:.2f}" for value in row.values()) + " |" for name, row in rows.items()
    ]
    print_tables(table, load_table(bf16), load_table(fp8), [])
    return targets


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[2:]]
    found = choice_targets(*paths) if sys.argv[1] == "choices" else speed_targets(*paths)
    print_tables(target_table(found))
    sys.exit(0 if all(target.met for target in found) else 1)
