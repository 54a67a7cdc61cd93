"""Writes jobs for a Gemma 4 of full width, and Transformers' answers. TestFullWidthGemma in engine calls it.

gemma_wide.py FOLDER DEVICE WAY    the folder has base/ and adapter/, and the way is such as bf16_merged
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

from chat_expect import expectations
from inputs import choice, drawn_screen, job, page_screenshots, tree
from jobs import Json, data_url, write_lines


def jobs(rng: random.Random) -> Iterator[Json]:
    # With the small tokenizer, 90 lines are more than a window. A steady mean takes many prompts.
    for index, lines in enumerate([1] * 16 + [30, 60, 90, 110, 200]):
        text = job(f"text-{index}", tree(rng, lines), {"next": choice(rng, rng.randrange(6, 16))})
        yield text | {"x_label_mass": True}
    drawn = [drawn_screen(rng, rng.randrange(200, 1300), rng.randrange(200, 1000)) for _ in range(10)]
    pictures = [data_url(data) for data in (*drawn, *(path.read_bytes() for path in page_screenshots()))]
    for index, shown in enumerate([*([picture] for picture in pictures), pictures[:4]]):
        yield job(f"pictures-{index}", tree(rng, 1), {"next": choice(rng, 12)}) | {"images": shown}


def main(folder: Path, device: str, way: str) -> None:
    asked = list(jobs(random.Random(1)))
    write_lines(folder / "jobs.jsonl", asked)
    write_lines(folder / "expected.jsonl", expectations(folder / "base", folder / "adapter", asked, device, [way]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
