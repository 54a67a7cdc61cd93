"""Sets the figures of one run of run.sh beside their targets, as Markdown, and draws latency against throughput.

The exit status is 1 if a target is missed.
"""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

from targets import Target, benchmark_medians, by_field, growth_targets, load_table, print_tables, target_table

LENGTHS = (139, 218, 292, 712, 2048, 4096, 15446)


class Figures:
    def __init__(self, folder: Path) -> None:
        peers = folder / "pytorch.json"
        self.peers = json.loads(peers.read_text()) if peers.exists() else {}
        self.runs = by_field(folder / "bench.jsonl", "run")
        self.starts = by_field(folder / "starts.jsonl", "start")
        self.device = benchmark_medians(folder / "profile.log")

    def peer(self, part: str, name: object) -> float:
        return float(self.peers[part]["ms"][str(name)])

    def floor(self, tokens: int) -> float:
        return self.peer("floor", f"products_{tokens}") + self.peer("floor", f"attention_{tokens}")

    def sweep(self, tokens: int) -> Any:
        return next(
            row for name, row in self.runs.items() if name.startswith("sweep") and row["tokens_per_job"] == tokens
        )

    def engine_pass(self, tokens: int) -> float:
        return float(self.sweep(tokens)["engine"]["device_p50_ms"])

    def rate(self, run: str) -> float:
        return float(self.runs[run]["decisions_per_second"])


def cold_table(f: Figures) -> list[str]:
    rows = {
        "Floor, with attention": f.floor,
        "**s1q, the pass**": f.engine_pass,
        "s1q, publish to result": lambda tokens: f.sweep(tokens)["p50_ms"],
        "Tuned peer": lambda tokens: f.peer("tuned", tokens),
        "Plain Transformers": lambda tokens: f.peer("plain", tokens),
        "Speed over the tuned peer's": lambda tokens: f.peer("tuned", tokens) / f.engine_pass(tokens),
        "Time over the floor": lambda tokens: f.engine_pass(tokens) / f.floor(tokens),
    }
    if not f.peers:
        rows = {name: row for name, row in rows.items() if "s1q" in name}
    lines = ["| Prompt tokens | " + " | ".join(f"{tokens:,}" for tokens in LENGTHS) + " |", "|---" * 8 + "|"]
    return lines + [f"| {name} | " + " | ".join(f"{row(n):.2f}" for n in LENGTHS) + " |" for name, row in rows.items()]


def peer_targets(f: Figures) -> list[Target]:
    def over_plain(tokens: int) -> float:
        return f.peer("plain", tokens) / float(f.sweep(tokens)["p50_ms"])

    def screen_target(size: str) -> Target:
        # A peer that failed here misses this target alone.
        peer = f.peers["tuned"]["ms"].get(f"screen_{size}", math.nan)
        return Target(
            f"A {size} screenshot's passes, speed over the tuned peer's", peer / f.device[f"screen={size}"], 1.25
        )

    peer_tokens = 16 * 712 * 1000 / f.peer("tuned", "16x712")
    peer_form = f.peers["tuned"]["jobs"]["timed_prompts"] * 1000 / f.peer("tuned", "jobs")
    loaded = f.runs["fixed:tokens=712,clients=64,cache=0,duration=3s"]
    form, four = f.rate("form:clients=64"), f.runs["screen:clients=1,jobs=24"]["p50_ms"]
    return [
        Target("Least speed over the tuned peer's", min(f.peer("tuned", n) / f.engine_pass(n) for n in LENGTHS), 1.25),
        Target("Least speed over plain Transformers', to 712", min(map(over_plain, LENGTHS[:4])), 5),
        Target("The same at 15,446", over_plain(15446), 3),
        Target(
            "Tokens a second, 64 clients, over the peer's 16 x 712", loaded["tokens_per_second"] / peer_tokens, 1.25
        ),
        Target("`form` over the peer on the same prompts", form / peer_form, 2.2),
        Target(
            "720p, four questions, speed over plain Transformers'", f.peer("plain", "screen_job_model_only") / four, 8
        ),
        Target(
            "Tower at 1024 x 1024, over Transformers'",
            f.peer("plain", "tower_1024x1024") / f.device["merged/tower=1024x1024"],
            2,
        ),
        screen_target("1280x720"),
        screen_target("1920x1080"),
    ]


def text_targets(f: Figures) -> list[Target]:
    return [
        Target(
            "`form`, cache on over off", f.rate("form:clients=64") / f.rate("form:clients=64,cache=0,jobs=128"), 1.7
        ),
        Target(
            "`form`, a 512 MiB cache over none",
            f.rate("form:cache=512MiB,jobs=128") / f.rate("form:cache=0,jobs=128"),
            0.97,
        ),
        Target(
            "`browser`, the same",
            f.rate("browser:clients=8,cache=512MiB,jobs=40") / f.rate("browser:clients=8,cache=0,jobs=40"),
            0.97,
        ),
        Target(
            "`game`, batched over one at a time",
            f.rate("game:clients=64,jobs=3072") / f.rate("game:clients=64,alone,jobs=512"),
            2.5,
        ),
        Target(
            "Publish to result less the pass, 218 tokens, ms",
            f.runs["fixed:tokens=218,cache=0,jobs=200"]["engine"]["overhead_p50_ms"],
            most=1.2,
        ),
        Target(
            "The same at 15,446 tokens of fresh words, ms",
            f.runs["fresh:tokens=15446,cache=0,jobs=8"]["engine"]["overhead_p50_ms"],
            most=10,
        ),
        Target("p99 of 200 tokens beside 15,000-token jobs, ms", f.runs["mixed:duration=5s"]["p99_ms"], most=100),
        Target(
            "Long jobs finished in a 3 s flood of short ones", f.runs["mixed:clients=128,duration=3s long"]["jobs"], 1
        ),
    ]


def image_targets(f: Figures) -> list[Target]:
    four, one = f.runs["screen:clients=1,jobs=24"]["p50_ms"], f.runs["screen:clients=1,jobs=24,questions=1"]["p50_ms"]

    return [
        Target("720p, four questions over one", four / one, most=1.6),
        Target(
            "Share of time that the GPU is busy on `screen`",
            f.runs["screen:clients=16,duration=3s"]["engine"]["busy_share"],
            0.95,
        ),
    ]


def operating_targets(f: Figures) -> list[Target]:
    before, after = (f.runs[f"game:via=engine,clients=64,jobs={jobs}"]["engine"] for jobs in (2000, 20000))
    return [
        Target("Ready at a first start, s", f.starts["first"]["seconds"], most=10),
        Target("Ready with saved selections, s", f.starts["saved"]["seconds"], most=8),
        Target("Card memory without a cache, text only, GiB", f.starts["text"]["card_mib"] / 1024, most=14),
        Target("The same with both adapters, GiB", f.starts["saved"]["card_mib"] / 1024, most=20),
        *growth_targets("20,000 jobs", before, after),
        Target("Jobs that failed", sum(row["errors"] for row in f.runs.values()), most=0),
    ]


def plot(f: Figures, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, pattern in (
        ("218 tokens, cache off", r"fixed:tokens=218,.*"),
        ("game, cache on", r"game:clients=\d+,jobs=\d+"),
    ):
        rows = sorted(
            (row for name, row in f.runs.items() if re.fullmatch(pattern, name)), key=lambda row: row["clients"]
        )
        points = [(row["decisions_per_second"], row["p50_ms"]) for row in rows]
        axes.plot(*zip(*points, strict=True), marker="o", label=label)
        for row, point in zip(rows, points, strict=True):
            axes.annotate(
                str(row["clients"]), point, xytext=(-16, 2) if "off" in label else (6, -9), textcoords="offset points"
            )
    card = f.sweep(LENGTHS[0])["engine"]["device"]
    axes.set(xlabel="Decisions a second", ylabel="Publish to result, median ms", yscale="log", xlim=(0, None))
    axes.set_title(f"{card}, random 4B weights; the numbers are clients", fontsize=10)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_yticks([5, 10, 20, 50, 100, 200])
    axes.grid(which="both", alpha=0.2)
    axes.legend()
    figure.savefig(path, dpi=110)


def main(folder: Path) -> int:
    figures = Figures(folder)
    targets = peer_targets(figures) if figures.peers else []
    targets += text_targets(figures) + image_targets(figures) + operating_targets(figures)
    print_tables(cold_table(figures), target_table(targets), load_table(figures.runs))
    if not figures.peers:
        print("\nThe stage `pytorch` did not run, so the targets that compare with PyTorch are left out.")
    plot(figures, folder / "latency.png")
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
