"""Writes the seeded, synthetic input set for full-size checks: OUT/text.jsonl and OUT/image.jsonl."""

import argparse
import io
import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from jobs import Json, data_url, image_state, write_lines

SEED = 1
SCREENS = Path(__file__).resolve().parent.parent / "testdata" / "screens"
SCREEN_SIZES = [(256, 256), (512, 256), (256, 512), (333, 777), (1280, 720), (1920, 1080)]

# With Qwen3.5's tokenizer these give prompts from under 150 to over 15,000 tokens.
TREE_LINES = [1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 24, 28, 33, 40, 48, 56, 70, 90, 130, 200, 340, 620, 1310]

ROLES = ["Button", "Link", "Edit", "CheckBox", "MenuItem", "Tab", "Text", "Row"]
VERBS = ["Click", "Open", "Close", "Fill", "Select", "Remove", "Save", "Find"]
WORDS = (
    "account address archive basket billing calendar cancel city comment contact country coupon date delivery "
    "draft email export filter folder help history inbox invoice language message name network note order "
    "password payment phone photo price printer privacy profile report search settings share status storage "
    "street subject task team ticket title total update upload window"
).split()


def phrase(rng: random.Random, words: int = 2) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def tree(rng: random.Random, lines: int) -> str:
    return "\n".join(
        f'{"  " * rng.randrange(3)}- {rng.choice(ROLES)} "{phrase(rng)}" [{rng.randrange(100)}]' for _ in range(lines)
    )


def choice(rng: random.Random, options: int) -> Json:
    # Numeric keys out of order expose anything that sorts them or keeps them in a map.
    keys = rng.sample(range(300), options)
    return {
        "type": "choice",
        "instructions": f"{rng.choice(VERBS)} the {phrase(rng, 3)}.",
        "criteria": {str(key): f"{rng.choice(VERBS)} {phrase(rng, 1)}" for key in keys},
    }


def four_questions(rng: random.Random) -> Json:
    return {
        "next": choice(rng, 12),
        "target": choice(rng, 5),
        "done": {"type": "noul", "instructions": f"Is the {phrase(rng)} saved?"},
        "risk": {"type": "score", "instructions": "Rate the risk.", "criteria": ["none", "low", "medium", "high"]},
    }


def job(name: str, state: object, questions: Json) -> Json:
    return {"x_name": name, "state": state, "questions": questions}


def drawn_screen(rng: random.Random, width: int, height: int) -> bytes:
    """Draws coloured panels, without fonts, so that every Pillow gives the same pixels."""
    image = Image.new("RGB", (width, height), (240, 240, 235))
    for index in range(60):
        left, top, shrink = rng.randrange(width), rng.randrange(height), 2 + index // 6
        right, bottom = left + 1 + rng.randrange(width // shrink), top + 1 + rng.randrange(height // shrink)
        image.paste((rng.randrange(256), rng.randrange(256), rng.randrange(256)), (left, top, right, bottom))
    data = io.BytesIO()
    image.save(data, "PNG", optimize=True)
    return data.getvalue()


def page_screenshots() -> list[Path]:
    return sorted(SCREENS.glob("*.png"))


def text_jobs(rng: random.Random) -> Iterator[Json]:
    yield job("shortest", "Saved", {"done": {"type": "noul"}})
    for lines in TREE_LINES:
        yield job(f"lines-{lines}", tree(rng, lines), {"next": choice(rng, min(26, 2 + lines))})
    for lines in (12, 45):
        yield job(f"four-questions-{lines}", tree(rng, lines), four_questions(rng))


def image_jobs(rng: random.Random) -> Iterator[Json]:
    for width, height in SCREEN_SIZES:
        questions = four_questions(rng) if width == 1280 else {"next": choice(rng, 26), "target": choice(rng, 8)}
        yield job(f"drawn-{width}x{height}", image_state(drawn_screen(rng, width, height)), questions)
    for path in page_screenshots():
        yield job(path.stem, image_state(path.read_bytes()), {"next": choice(rng, 16)})
    yield from several_picture_jobs(rng)


def several_picture_jobs(rng: random.Random) -> Iterator[Json]:
    """Pictures with text and with each other. Wide, tall and square ones each move the positions otherwise."""
    wide, tall, square, odd = (
        data_url(drawn_screen(rng, width, height)) for width, height in [(512, 256), (256, 512), (256, 256), (333, 777)]
    )
    yield job("picture-with-text", tree(rng, 8), {"next": choice(rng, 10)}) | {"images": [wide]}
    yield {"x_name": "two-pictures", "images": [tall, wide], "questions": {"next": choice(rng, 10)}}
    yield job("one-picture-twice", "Did image 2 change?", {"next": choice(rng, 10)}) | {"images": [square, square]}
    state = {"before": "image 1", "after": "image 4", "tree": tree(rng, 5)}
    yield job("four-pictures-with-text", state, four_questions(rng)) | {"images": [wide, odd, square, tall]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=SEED)
    arguments = parser.parse_args()
    write_lines(arguments.out / "text.jsonl", text_jobs(random.Random(arguments.seed)))
    write_lines(arguments.out / "image.jsonl", image_jobs(random.Random(arguments.seed)))


if __name__ == "__main__":
    main()
