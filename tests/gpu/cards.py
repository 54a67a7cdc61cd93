"""run.sh's stage `cards`: s1q with default settings on smaller cards, beside its targets, as Markdown.

This process holds the rest of the card's memory. The exit status is 1 if a target is missed.
"""

import argparse
import json
import math
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from targets import Target, by_field, print_tables, target_table
from withhold import Card

LOADS = ("form:clients=64", "browser:clients=32")
PASSES = ("fixed:tokens=218,cache=0,jobs=40", "fixed:tokens=2048,cache=0,jobs=12")
LONGEST = "fixed:tokens=32768,jobs=1"
SCREEN_1080P = "screen:width=1920,height=1080,clients=1,jobs=1"
SCREEN_4K = "screen:width=3840,height=2160,clients=1,jobs=1"


@dataclass
class Case:
    free_gib: float
    runs: tuple[str, ...]  # none where the model cannot fit
    flags: tuple[str, ...] = ()
    least_speed: float | None = None  # under LOADS, over the whole card's


CASES = {
    "whole": Case(math.inf, PASSES + LOADS),
    "80": Case(78.6, (SCREEN_1080P,)),
    "48": Case(44.4, (SCREEN_1080P,)),
    "24": Case(23.2, PASSES + LOADS, least_speed=0.85),
    "16": Case(15.3, (SCREEN_4K, LONGEST, *LOADS), least_speed=0.75),
    "12-text": Case(11.3, (LONGEST,), ("--kinds", "text")),
    "12-fp8": Case(11.3, (SCREEN_1080P, LONGEST), ("--precision", "fp8")),
    "6": Case(6, ()),
    "shared": Case(math.inf, (SCREEN_4K, LONGEST), ("--device-bytes", "16GiB")),
}


@dataclass
class Outcome:
    status: int
    seconds: float
    taken_gib: float
    log: dict[str, Any]  # by message
    rows: dict[str, Any]  # by run

    @property
    def plan(self) -> Any:
        return self.log["planned the device's memory"]


def gib(size: str) -> float:
    number, unit = size.split()
    return float(number) / (1024 if unit == "MiB" else 1)


def run(card: Card, name: str, case: Case, s1q: list[str], results: Path) -> Outcome:
    rows, log = results / f"card-{name}.jsonl", results / f"card-{name}.log"
    command = [s1q[0], "bench", *s1q[1:], *case.flags, "--json", "--log-format", "json", "--log-level", "info"]
    with card.leaving(case.free_gib), rows.open("w") as out, log.open("w") as errors:
        began = time.monotonic()
        status, taken = card.watch([*command, *(case.runs or [LONGEST])], out, errors)
        seconds = time.monotonic() - began
    lines = [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]
    return Outcome(status, seconds, taken, {line.get("message"): line for line in lines}, by_field(rows, "run"))


def doctor_fails(card: Card, case: Case, s1q: list[str], results: Path) -> bool:
    findings = results / "card-doctor.jsonl"
    with card.leaving(case.free_gib), findings.open("w") as out, socket.socket() as no_broker:
        no_broker.bind(("127.0.0.1", 0))
        nats = f"127.0.0.1:{no_broker.getsockname()[1]}"
        card.watch([s1q[0], "doctor", *s1q[1:], *case.flags, "--json", "--nats", nats], out)
    return bool(by_field(findings, "check")["memory"]["status"] == "failed")


def case_targets(name: str, case: Case, outcome: Outcome, whole: Outcome | None) -> list[Target]:
    answered = sum(row["jobs"] > 0 and row["errors"] == 0 for row in outcome.rows.values())
    targets = [Target(f"{name}: runs that failed", len(case.runs) - answered, most=0)]
    if answered < len(case.runs):
        return targets
    targets.append(
        Target(f"{name}: GiB taken beyond the plan", outcome.taken_gib - gib(outcome.plan["planned"]), most=0)
    )
    for text in case.runs:
        if whole and case.least_speed and text in whole.rows:
            row, best = outcome.rows[text], whole.rows[text]
            if text in PASSES:
                slowdown = row["engine"]["device_p50_ms"] / best["engine"]["device_p50_ms"]
                targets.append(Target(f"{name}: the pass of `{text}`, over the whole card's", slowdown, most=1.03))
            else:
                speed = row["decisions_per_second"] / best["decisions_per_second"]
                targets.append(Target(f"{name}: `{text}`, over the whole card's", speed, case.least_speed))
    return targets


def case_row(name: str, outcome: Outcome) -> str:
    plan, loaded = outcome.plan, outcome.log.get("loaded the model", {})
    loads = "; ".join(
        f"{row['decisions_per_second']:.1f}, {row['skipped_share']:.0%}"
        for row in outcome.rows.values()
        if row["clients"] > 1
    )
    return (
        f"| {name} | {plan['free']} | {plan['planned']} | {outcome.taken_gib:.2f} GiB | {plan['cache']} "
        f"| {loaded.get('seconds')} | {loads} | {'; '.join(plan.get('concessions', []))} |"
    )


def measure(cases: dict[str, Case], s1q: list[str], results: Path) -> int:
    card, targets, whole = Card(), [], None
    table = [
        "| Card | Free | Planned | Taken | Cache | Loaded, s | Decisions/s, skipped | Gave way |",
        "|---" * 8 + "|",
    ]
    for name, case in cases.items():
        outcome = run(card, name, case, s1q, results)
        whole = outcome if name == "whole" else whole
        if case.runs:
            targets += case_targets(name, case, outcome, whole)
        else:
            refused = outcome.status == 1 and "what would help" in (results / f"card-{name}.log").read_text()
            targets.append(Target(f"{name}: seconds to the refusal", outcome.seconds if refused else math.inf, most=5))
            targets.append(Target(f"{name}: doctor fails too", doctor_fails(card, case, s1q, results), 1))
        if outcome.rows:
            table.append(case_row(name, outcome))
            print(table[-1], file=sys.stderr)
    print_tables(table, target_table(targets))
    return 0 if all(target.met for target in targets) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join(CASES), help="their names, with commas between")
    parser.add_argument("results", type=Path)
    parser.add_argument("s1q", nargs=argparse.REMAINDER, help="the program, and the flags that name the model")
    arguments = parser.parse_args()
    return measure({name: CASES[name] for name in arguments.cases.split(",")}, arguments.s1q, arguments.results)


if __name__ == "__main__":
    sys.exit(main())
