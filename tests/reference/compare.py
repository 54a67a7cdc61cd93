"""Checks s1q's results against Transformers' under the CUDA tolerance, text and screenshots apart.

RESULTS is the output of `s1q submit` or `s1q decide` for the jobs that expect.py answered in EXPECTED.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from expectations import BF16, PEERS, REFERENCE, fingerprint
from jobs import Json, read_lines


@dataclass(frozen=True)
class Row:
    """One question's probabilities from the three sources."""

    name: str
    reference: list[float]
    peer: list[float]  # Transformers, in s1q's precision and adapter mode
    ours: list[float]

    def differences(self, probabilities: list[float]) -> list[float]:
        return [abs(given - wanted) for given, wanted in zip(probabilities, self.reference, strict=True)]

    def margin(self) -> float:
        best, second, *_ = sorted([*self.reference, 0.0], reverse=True)
        return best - second

    def same_top(self, probabilities: list[float]) -> bool:
        return probabilities.index(max(probabilities)) == self.reference.index(max(self.reference))


def probabilities_of(answer: Json, options: list[str]) -> list[float]:
    given = (
        {"true": answer["noul"], "false": 1 - answer["noul"]} if answer["type"] == "noul" else answer["probabilities"]
    )
    if list(given) != options:
        raise ValueError(f"options {list(given)}, expected {options}")
    if not all(0 <= value <= 1 for value in given.values()):  # NaN fails too
        raise ValueError(f"not probabilities: {given}")
    return list(given.values())


def rows_of(expected: Json, result: Json, peer: str) -> list[Row]:
    if "error" in result:
        raise ValueError(f"s1q answered with an error: {result.get('detail')!r}")
    if result["usage"]["input_tokens"] != expected["input_tokens"]:
        raise ValueError(f"{result['usage']['input_tokens']} input tokens, expected {expected['input_tokens']}")
    return [
        Row(
            f"{expected['name']}/{question['key']}",
            question[REFERENCE],
            question[peer],
            probabilities_of(result["answers"][question["key"]], question["options"]),
        )
        for question in expected["questions"]
    ]


def report(label: str, passed: bool, figures: str) -> bool:
    print(f"  {'ok  ' if passed else 'FAIL'} {label}: {figures}")
    return passed


def within_tolerance(rows: list[Row]) -> bool:
    ours = [difference for row in rows for difference in row.differences(row.ours)]
    peer = [difference for row in rows for difference in row.differences(row.peer)]
    allowance = 2 * max(peer) + 0.01
    worst = max(rows, key=lambda row: max(row.differences(row.ours)))
    mean, peer_mean = statistics.fmean(ours), statistics.fmean(peer)
    clear = [row for row in rows if row.margin() > 2 * allowance]
    flipped = [row.name for row in clear if not row.same_top(row.ours)]
    largest = f"{max(ours):.5f} in {worst.name}; Transformers {max(peer):.5f}; allowed {allowance:.5f}"
    means = f"{mean:.6f}; Transformers {peer_mean:.6f}; allowed {1.5 * peer_mean:.6f}"
    tops = f"the same in {len(clear) - len(flipped)} of {len(clear)} clear decisions {' '.join(flipped)}"
    verdicts = [
        report("largest difference", max(ours) <= allowance, largest),
        report("mean difference", mean <= 1.5 * peer_mean, means),
        report("top option", not flipped, tops.strip()),
    ]
    changed = sum(not row.same_top(row.ours) for row in rows), sum(not row.same_top(row.peer) for row in rows)
    print(f"       choices that change: {changed[0]} of {len(rows)}; Transformers {changed[1]}")
    return all(verdicts)


def check_kind(kind: str, pairs: list[tuple[Json, Json]], mode: str, precision: str) -> bool:
    lengths = [len(p["token_ids"]) for line, _ in pairs for q in line["questions"] for p in q.get("prompts", [])]
    span = f"{min(lengths, default=0)} to {max(lengths, default=0)} tokens"
    print(f"{kind}, {mode} adapters, {precision}: {len(pairs)} jobs, {len(lengths)} prompts of {span}")
    rows: list[Row] = []
    complete = True
    for expected, result in pairs:
        try:
            rows += rows_of(expected, result, PEERS[precision][mode])
        except KeyError as error:
            complete = report(expected["name"], False, f"the result or the expectation lacks {error}")
        except ValueError as error:
            complete = report(expected["name"], False, str(error))
    return bool(rows) and within_tolerance(rows) and complete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("expected", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--mode", choices=BF16, required=True, help="the adapter mode that s1q ran in")
    parser.add_argument("--precision", choices=PEERS, default="bf16", help="s1q's; fp8 needs expect_fp8.py's answers")
    parser.add_argument("--weights", type=Path, help="check that EXPECTED is for WEIGHTS/base and WEIGHTS/adapters")
    arguments = parser.parse_args()

    expected, results = read_lines(arguments.expected), read_lines(arguments.results)
    if not expected or len(expected) != len(results):
        sys.exit(f"FAIL: {len(results)} results for {len(expected)} expected jobs")
    if arguments.weights:
        found = fingerprint(arguments.weights / "base", arguments.weights / "adapters")
        if found != expected[0]["weights"]:
            sys.exit(f"FAIL: {arguments.expected} is for weights {expected[0]['weights']}, not {found}")
    kinds: dict[str, list[tuple[Json, Json]]] = {}
    for line, result in zip(expected, results, strict=True):
        kinds.setdefault(line["kind"], []).append((line, result))
    verdicts = [check_kind(kind, pairs, arguments.mode, arguments.precision) for kind, pairs in kinds.items()]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
