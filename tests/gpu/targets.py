"""What the reports on a run of run.sh have in common."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Target:
    measure: str
    value: float
    least: float | None = None
    most: float | None = None
    aim: float | None = None  # where the bound only guards what has been reached

    @property
    def met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)

    def row(self) -> str:
        bound = f"at least {self.least:g}" if self.least is not None else f"at most {self.most:g}"
        bound += f"; the aim is {self.aim:g}" if self.aim else ""
        return f"| {self.measure} | {self.value:.2f}{'' if self.met else ' **missed**'} | {bound} |"


def ratio(measure: str, over_ms: float, under_ms: float, **bound: float) -> Target:
    return Target(f"{measure}: {over_ms:.2f} ms over {under_ms:.2f}", over_ms / under_ms, **bound)


def target_table(targets: list[Target]) -> list[str]:
    return ["| Measure | Result | Target |", "|---|---|---|", *(target.row() for target in targets)]


def load_table(runs: dict[str, Any]) -> list[str]:
    lines = ["| Run | Decisions/s | Tokens/s | p50 ms | p99 ms | Skipped |", "|---" * 6 + "|"]
    return lines + [
        f"| `{name}` | {row['decisions_per_second']:,.0f} | {row['tokens_per_second']:,.0f} "
        f"| {row['p50_ms']:.1f} | {row['p99_ms']:.1f} | {row['skipped_share']:.0%} |"
        for name, row in runs.items()
        if not name.startswith("sweep")
    ]


def print_tables(*tables: list[str]) -> None:
    print("\n\n".join("\n".join(table) for table in tables))


def by_field(path: Path, field: str) -> dict[str, Any]:
    return {row[field]: row for row in map(json.loads, path.read_text().splitlines())}


def benchmark_medians(path: Path) -> dict[str, float]:
    """Reads the milliseconds of each case from the output of cuda.test's benchmarks."""
    timings = re.findall(r"^Benchmark\w+/(\S+?)-\d+\s.*\s([\d.]+) median-ms", path.read_text(), re.M)
    return {name: float(ms) for name, ms in timings}


def growth_targets(work: str, before: Any, after: Any) -> list[Target]:
    """Compares the engine's memory in two rows of `s1q bench`."""
    gained = (before["device_free_bytes"] - after["device_free_bytes"]) / 2**20
    grown = after["host_resident_bytes"] / before["host_resident_bytes"]
    return [
        Target(f"{work}: card memory gained, MiB", gained, most=0),
        Target("The same: host memory after over before", grown, most=1.05),
    ]
