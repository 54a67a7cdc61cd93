"""Writes tests/testdata/plain: jobs, and their answers from SmolLM2-135M and from each model in a folder.

TestPlainArchitectures in engine saves those models. Their weights are seeded, so they need not be committed.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download

from chat_expect import expectations
from expectations import WAYS
from inputs import choice, phrase, tree
from jobs import Json, write_lines

OUT = Path(__file__).resolve().parent.parent / "testdata" / "plain"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINED_JOBS = 7  # the first and shortest


def with_few_options(rng: random.Random, name: str, lines: int) -> Json:
    questions = {"next": choice(rng, rng.randrange(2, 9))}
    if lines < 6:
        questions["done"] = {"type": "noul", "instructions": f"Is {phrase(rng)} shown?"}
        questions["risk"] = {"type": "score", "instructions": "How risky?", "criteria": ["low", "medium", "high"]}
    return {"x_name": name, "x_label_mass": True, "state": tree(rng, lines), "questions": questions}


def jobs(rng: random.Random) -> Iterator[Json]:
    for lines in (0, 1, 2, 3, 5, 8, 13, 21, 60):
        yield with_few_options(rng, f"lines-{lines}", lines)
    # A small model errs alike on like prompts, so a steady mean takes many labels and many endings.
    for index in range(24):
        question = choice(rng, rng.randrange(10, 40))
        yield {
            "x_name": f"options-{index}",
            "x_label_mass": True,
            "state": phrase(rng),
            "questions": {"next": question},
        }


def main(saved: Path) -> None:
    rng = random.Random(1)
    asked = list(jobs(rng))
    # For a GPU alone. Its largest errors come with few options, and the reference's are a fair limit only over many.
    more = [with_few_options(rng, f"more-{index}", index % 6) for index in range(48)]
    write_lines(OUT / "jobs.jsonl", asked)
    write_lines(OUT / "more.jsonl", more)
    for folder in sorted(saved.iterdir()):
        lines = expectations(folder / "base", folder / "adapters", asked + more, "cpu", WAYS)
        write_lines(OUT / f"{folder.name}.jsonl", lines)
    trained = Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"]))
    write_lines(OUT / "smollm2.jsonl", expectations(trained, None, asked[:TRAINED_JOBS], "cpu", []))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
