"""Writes tests/testdata/gemma: jobs with pictures, and each small Gemma 4's answers to them and to plain/'s jobs.

TestGemma in engine saves those models. Their weights are seeded, so they need not be committed.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

from transformers import AutoConfig

from chat_expect import expectations
from expectations import WAYS
from inputs import choice, drawn_screen, four_questions, phrase, tree
from jobs import Json, data_url, read_lines, write_lines

TESTDATA = Path(__file__).resolve().parent.parent / "testdata"
OUT = TESTDATA / "gemma"
# Some grow and some shrink, and in the last one side comes to nothing.
SIZES = [(128, 128), (320, 180), (90, 211), (640, 480), (97, 61), (1280, 720), (60, 300), (900, 12)]


def picture_jobs(rng: random.Random) -> Iterator[Json]:
    pictures = [data_url(drawn_screen(rng, width, height)) for width, height in SIZES]
    for (width, height), picture in zip(SIZES, pictures, strict=True):
        # The shorter the question, the more the picture moves its answer.
        questions = {"next": choice(rng, 12), "short": {"type": "choice", "criteria": dict.fromkeys("abcdef")}}
        yield {"x_name": f"picture-{width}x{height}", "images": [picture], "questions": questions}
    for name, shown, state in (
        ("two", [0, 2], phrase(rng)),
        ("twice", [4, 4], None),
        ("three", [4, 2, 0], tree(rng, 4)),
    ):
        job = {"x_name": f"pictures-{name}", "images": [pictures[index] for index in shown]}
        yield job | ({"state": state} if state else {}) | {"questions": four_questions(rng)}


def shortened(line: Json) -> Json:
    """Keeps the digits that matter, and what the test reads."""
    for question in line["questions"]:
        for key in ("key", "type", "options"):
            del question[key]
        for key in question.keys() - {"label_mass"}:
            question[key] = [round(value, 6 if key == "probabilities" else 5) for value in question[key]]
    return line


def main(saved: Path) -> None:
    pictures = list(picture_jobs(random.Random(1)))
    write_lines(OUT / "pictures.jsonl", pictures)
    jobs = read_lines(TESTDATA / "plain" / "jobs.jsonl") + pictures
    for folder in sorted(saved.iterdir()):
        lines = expectations(folder / "base", folder / "adapter", jobs, "cpu", WAYS)
        write_lines(OUT / f"{folder.name}.jsonl", map(shortened, lines))
        AutoConfig.from_pretrained(folder / "base").to_json_file(OUT / f"{folder.name}.config.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
