"""Turns the demo tasks into training batches of one fixed shape."""

from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy

from demo_tasks import DIALOGS, FIELDS, IMAGE_TOKENS, PAGES, TASKS, Example
from jobs import LETTERS, SYSTEM, Json, options_of, user_text
from prompts import Prompter
from vocabulary import train_tokenizer

LENGTH = 224
ROWS = ["open"] * 40 + ["form"] * 40 + ["screen"] * 16
NO_HINT = -100
HINT_CLASSES = [*LETTERS, *PAGES, *FIELDS, "Abstain", "Submit", *(label.split()[-1] for label in DIALOGS), "no"]
IMAGE_PAD = "<|image_pad|>"


class Batch(NamedTuple):
    tokens: Any  # [row, LENGTH], padded on the right
    hints: Any  # [row, LENGTH]
    last: Any  # [row]: where the answer is read
    answers: Any  # [row]: the right letter's index
    boxes: Any  # [screen row, box, 7]


def job_of(example: Example) -> tuple[Json, Json]:
    """Gives a job and its question. A screenshot's pixels are left out: they are painted on the device."""
    state = {"image": ""} if example.boxes else "\n".join(line for line, _ in example.lines)
    return {"state": state}, {"type": "choice", "instructions": example.goal, "criteria": dict.fromkeys(example.labels)}


def user_text_of(example: Example) -> str:
    job, question = job_of(example)
    return user_text(job, question, options_of(question))


def write_tokenizer(folder: Path) -> int:
    """Trains a vocabulary in which each word of the tasks is one token, and returns its size."""
    random = Random("vocabulary")
    corpus = [user_text_of(task(random)) for _ in range(1000) for task in TASKS.values()]
    return train_tokenizer(folder, corpus + [f"system\n{SYSTEM}\nuser\nassistant\n"] * 1000, base_tokens=1100)


class Batches:
    """An endless dataset in which a batch depends only on the seed and its index."""

    def __init__(self, prompter: Prompter, seed: str, rows: list[str] = ROWS) -> None:
        self.tokenizer, self.seed, self.rows = prompter.tokenizer.backend_tokenizer, seed, rows
        # Rendering the chat template costs more than all the rest, so it is done once for each kind.
        self.frames: dict[bool, list[str]] = {}
        for task in TASKS.values():
            example = task(Random(0))
            chat = prompter.chat(*job_of(example)).replace(IMAGE_PAD, IMAGE_PAD * IMAGE_TOKENS)
            self.frames[bool(example.boxes)] = chat.split(user_text_of(example))
        self.image_start: int = self.tokenizer.encode(self.frames[True][0]).tokens.index(IMAGE_PAD)

    def __len__(self) -> int:
        return 2**31

    def examples(self, index: int) -> list[Example]:
        random = Random(f"{self.seed}/{index}")
        return [TASKS[task](random) for task in self.rows]

    def __getitem__(self, index: int) -> Batch:
        examples = self.examples(index)
        tokens = numpy.zeros((len(examples), LENGTH), numpy.int64)
        hints = numpy.full_like(tokens, NO_HINT)
        last = numpy.zeros(len(examples), numpy.int64)
        for row, example in enumerate(examples):
            text = user_text_of(example).join(self.frames[bool(example.boxes)])
            encoding = self.tokenizer.encode(text)
            tokens[row, : len(encoding)] = encoding.ids
            last[row] = len(encoding) - 1
            for character, hint in hints_of(example, text):
                hints[row, encoding.char_to_token(character)] = HINT_CLASSES.index(hint.split()[-1])
        answers = numpy.array([example.labels.index(example.answer) for example in examples])
        return Batch(tokens, hints, last, answers, numpy.array([e.boxes for e in examples if e.boxes]))


def hints_of(example: Example, text: str) -> list[tuple[int, str]]:
    """Names the steps towards the answer, each at the character where it first can be known.

    A model this small does not find the answer from the final letter's loss alone.
    """
    hints = [(text.index("Options:"), example.answer)]
    if example.boxes:
        hints.append((text.index("<|vision_end|>"), example.answer))
    for line, answer_so_far in example.lines:
        start = text.index(f"\n{line}\n") + 1
        hints += [(start + len(line) - 1, answer_so_far), (start + len(line), answer_so_far)]
        if line.startswith("- Link"):
            hints.append((start + len("- L"), example.goal))
    found = "no"
    for letter, label in zip(LETTERS, example.labels, strict=False):
        quote = text.index(f'"{label}"') + len(label) + 1
        select = text.index("select", quote)
        own = letter if label == example.answer else "no"
        found = letter if label == example.answer else found
        hints += [(quote - 1, letter), (quote, example.answer), (select, own), (select + len("select"), found)]
    return hints
