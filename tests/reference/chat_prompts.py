"""The family chat's prompts, from Transformers' chat templates and the `tokenizers` package on tokenizer.json.

The fixed strings are those with which vLLM asks a stock chat model (Apache-2.0). Added tokens spelled in a job's text
become control tokens, as with `control_tokens: reference`.
"""

import itertools
import string
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer

from jobs import Json, as_text, screen_of

# By the token that a template writes for a picture: what the processor puts before and after its copies.
PICTURES = {"<|image_pad|>": ("", ""), "<|image|>": ("<|image>", "<image|>")}
TODAY = date(2024, 7, 26)  # the only date that s1q shows a template
SPELLED = [*string.ascii_uppercase, *map("".join, itertools.product(string.ascii_uppercase, repeat=2))]


def python(value: Any) -> str:
    return "" if value is None else str(value)


def joined(name: str, separator: str, description: str) -> str:
    return name + separator + description if description else name


def with_pictures(chat: str, pictures: Sequence[int]) -> str:
    """Takes the number of tokens in each picture."""
    if not pictures:
        return chat
    token = next(token for token in PICTURES if token in chat)
    (opening, closing), (first, *others) = PICTURES[token], chat.split(token)
    return first + "".join(opening + token * n + closing + rest for n, rest in zip(pictures, others, strict=True))


def labelled(question: Json, codes: Sequence[str]) -> tuple[dict[str, str], str]:
    """Gives each label's description, and what to answer with."""
    criteria = question.get("criteria") or {}
    if question["type"] == "noul":
        return {"yes": python(criteria.get("true")), "no": python(criteria.get("false"))}, "yes or no"
    if question["type"] == "score":
        return {str(index): python(level) for index, level in enumerate(criteria)}, "the number of one level"
    options = [joined(key, " - ", python(description)) for key, description in criteria.items()]
    word = "label" if len(options) > len(string.ascii_uppercase) else "letter"
    return dict(zip(codes[: len(options)], options, strict=True)), f"the {word} of one option"


class ChatPrompter:
    def __init__(self, folder: Path) -> None:
        self.templates = AutoTokenizer.from_pretrained(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def chat(self, text: str, pictures: int = 0) -> str:
        parts = [*[{"type": "image"}] * pictures, {"type": "text", "text": text}]
        turns = [{"role": "user", "content": parts if pictures else text}]
        settings = {"add_generation_prompt": True, "enable_thinking": False, "strftime_now": TODAY.strftime}
        return str(self.templates.apply_chat_template(turns, tokenize=False, **settings))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def label_id(self, chat: str, label: str) -> int | None:
        *rest, last = self.encode(chat + label)
        return last if rest == self.encode(chat) else None

    @cached_property
    def codes(self) -> list[str]:
        chat = self.chat("Answer.")
        return [code for code in SPELLED if self.label_id(chat, code) is not None]

    def token_ids(self, job: Json, question: Json, pictures: Sequence[int] = ()) -> tuple[list[int], list[int | None]]:
        """Gives the prompt and its labels. It takes the number of tokens in each picture."""
        state = screen_of(job)[1]
        options, answer = labelled(question, self.codes)
        lines = [f"Question: {asked}"] if (asked := python(question.get("instructions"))) else []
        lines += [*(joined(label, ": ", text) for label, text in options.items()), f"Answer with {answer} only."]
        chat = self.chat(("" if state is None else as_text(state)) + "\n\n" + "\n".join(lines), len(pictures))
        chat = with_pictures(chat, pictures)
        return self.encode(chat), [self.label_id(chat, label) for label in options]
