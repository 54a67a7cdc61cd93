"""Reads the training set that `s1q prompt --training` writes, and holds some of its rows back."""

import json
import random
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FEWEST_ROWS = 10
MOST_HELD_BACK = 1000


class Refusal(Exception):
    """Something that the user can mend. Its text says how."""


@dataclass(frozen=True)
class Example:
    """A prompt. Its options' logits are those of `label_ids` at its last token, and `expected` is the right one."""

    type: str
    tokens: "array[int]"
    label_ids: list[int]
    expected: int
    pictures: tuple[Path, ...]
    # The same question with its options in other orders.
    reordered: list["Example"]


@dataclass(frozen=True)
class Row:
    episode: str | None
    pictures: tuple[Path, ...]
    examples: list[Example]

    def content(self) -> Hashable:
        return self.pictures, self.examples[0].tokens.tobytes()


@dataclass(frozen=True)
class TrainingSet:
    family: str
    base: str
    weights: Path
    temperatures: dict[str, float]
    # The model's own adapters, with their other files. None for a base model.
    adapters: Path | None
    # The rows of each adapter, by its folder: ".", "text" or "multimodal".
    rows: dict[str, list[Row]]


def read_training_set(folder: Path) -> TrainingSet:
    model = json.loads((folder / "model.json").read_bytes())
    rows = defaultdict(list)
    with (folder / "rows.jsonl").open("rb") as lines:
        for row in map(json.loads, lines):
            pictures = tuple(folder / name for name in row.get("pictures", []))
            examples = [_example(example, pictures) for example in row["examples"]]
            adapter = model["adapters"].get("image" if pictures else "text", ".")
            rows[adapter].append(Row(row.get("episode"), pictures, examples))
    adapters = folder / "adapter" if model["adapters"] else None
    weights = folder / model["weights"]
    return TrainingSet(model["family"], model["base"], weights, model["temperatures"], adapters, dict(rows))


def _example(given: dict[str, Any], pictures: tuple[Path, ...]) -> Example:
    reordered = [_example(other, pictures) for other in given.get("reordered", [])]
    tokens = array("i", given["token_ids"])
    return Example(given["type"], tokens, given["label_ids"], given["expected"], pictures, reordered)


def hold_back(rows: Sequence[Row], called: str) -> tuple[list[Example], list[Example]]:
    """Gives the examples to learn from, and about a tenth to judge by.

    An episode's steps are near copies, so they stay together, as do rows that are the same.
    """
    groups = _grouped(rows, lambda row: row.episode or row.content())
    if len(groups) < FEWEST_ROWS:
        groups = _grouped(rows, Row.content)
    if len(groups) < FEWEST_ROWS:
        raise Refusal(f"tuning needs {FEWEST_ROWS} different labelled {called}, and there are {len(groups)}")
    random.Random(0).shuffle(groups)
    room = max(min(len(rows) // 10, MOST_HELD_BACK), min(map(len, groups)))
    kept: list[Example] = []
    held: list[Example] = []
    for group in groups:
        fits = len(group) <= room
        room -= len(group) if fits else 0
        (held if fits else kept).extend(example for row in group for example in row.examples)
    return kept, held


def _grouped(rows: Sequence[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())
