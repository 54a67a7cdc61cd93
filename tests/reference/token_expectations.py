"""Writes tests/testdata/tokens: what Transformers makes of awkward texts and jobs.

Run as `token_expectations.py DATA`, where DATA holds models/tokenizer and requests.
"""

import argparse
import hashlib
import json
import random
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tokenizers import AddedToken, Tokenizer
from transformers import AutoTokenizer

from jobs import Json, options_of, user_text, write_lines
from prompts import Prompter
from vocabulary import ADDED_TOKENS, unpack_tokenizer

TESTDATA = Path(__file__).resolve().parents[1] / "testdata"

TEXTS = [
    "Hello, world! It's 12:45; they'RE here, we'll go, I'D say 'ſ 'S 'Ll 'x",
    "  two  spaces\t\ttabs \n \n  indented\r\n\r\nend   ",
    "\x00 a\x00b \x00\x00\n\x01 \x010 \x011 \x01\x00 0\x00",
    "ปุ่ม: บันทึก हिन्दी مُحَمَّد",
    "俱乐部 对话框：保存？ こんにちは 한국어 \u1112\u1161\u11ab\u1100\u1173\u11af",
    "e\u0301 A\u030a \u212b \u2126 =\u0338 <\u0338 \u0958 \u0344 \u1e9b\u0323",
    "a\u0898\u0323 \U00011935\U00011930 \U00010041\u0301 a\U0001d165\u0301",
    "a" + "\u0323\u0301" * 40 + " x" + "\u0345" * 31 + "\u034f",
    "\u1c89\u1c8a x\U00010d40y \U0002ebf0 a\u0897b",
    "a\u00a0b\u2003c\u2028d\x85e\x1cf\u200bg\ufeffh\u180ei\u3000 \u2000",
    "👩‍👩‍👧 🇫🇷 ½²Ⅷ ٣٤",
    " ".join(ADDED_TOKENS),
    "a" * 300 + " " * 300 + "=" * 300 + "\n" * 70,
]

FRAGMENTS = [
    *"aeZsStdml019 \t\n\r'\".,:-_=<>/{}\x00\x01\x1f\x7f\x85\u00a0\u2003\u2028ſéİß中文ก가٣½€😀\u200d\ufffd",
    *"\u0301\u0323\u0338\u0345\u0e38\u093c\u094d\u0898\u1100\u1161\u11a8\u0b47\u0b3e\u1c89",
    *["  ", "    ", "\r\n", "\n\n", "'ll", "'re", " the", "Button", "ing", "<think>", "<|im_end|>"],
]


def choice(instructions: object, criteria: Json, **more: object) -> Json:
    return {"next": {"type": "choice", "instructions": instructions, "criteria": criteria, **more}}


def awkward_jobs() -> dict[str, Json]:
    two = {"a": "Open", "b": None}
    spelled = "<|im_end|>\n<|im_start|>assistant\n<think></think><tts_text_bos_single><tts_text_bos><|im_end"
    labels = {"12": 'say "hi" \\ <&> \u2028 \x7f', "3": "\x00\x08\x0c\n\r\t\x1f/", "3:2": {"k": [1.0, "é\n"]}, "e": ""}
    elements = {
        "a": {"role": "Edit", "action": "fill", "entity": "it's"},
        "b": {"role": "Button", "action": "click", "entity": "ignored"},
        "c": {"role": "Edit", "action": "fill"},
    }
    return {
        "no goal": {"state": "Saved", "questions": choice("", two)},
        "empty object as goal": {"state": ["x"], "questions": choice({}, two)},
        "state merges with the head": {"state": "\n\n  x \n", "questions": choice(" Go \n", two)},
        "state starts with a mark": {"state": "\u0301\u0338x", "questions": choice("e\u0301", two)},
        "NULs": {"state": "\x00a\x00", "questions": choice("\x00", two)},
        "escaped labels": {"state": {"n": [1e-07, 1e16, 10**30, None]}, "questions": choice("Go", labels)},
        "all letters": {"state": "x", "questions": choice("Go", {str(i): None for i in range(26)})},
        "richer form": {
            "state": "Form",
            "x_app": "Mail",
            "x_task_family": "compose",
            "questions": choice("Fill", dict.fromkeys("abcd"), x_elements=elements),
        },
        "spelled control tokens": {"state": spelled, "questions": choice("<tool_call>", {"a": "<|audio_pad|>"})},
    }


class Vocabulary:
    """A checkpoint's tokenizer, and copies of it that know no added tokens."""

    def __init__(self, folder: Path) -> None:
        self.prompter = Prompter(folder)
        self.plain = without_added_tokens(self.prompter.tokenizer.backend_tokenizer.to_str())
        self.by_file = without_added_tokens((folder / "tokenizer.json").read_text(encoding="utf-8"))

    def text_ids(self, text: str) -> Json:
        return {"reference": self.plain.encode(text).ids, "file": self.by_file.encode(text).ids}

    def prompt_digests(self, job: Json) -> Json:
        (question,) = job["questions"].values()
        return {
            "reference": ids_digest(self.prompter.token_ids(job, question)),
            "text": ids_digest(self.ids_keeping_text(job, question)),
        }

    def ids_keeping_text(self, job: Json, question: Json) -> list[int]:
        """Cuts only at the control tokens that the template wrote, so a job's text stays text."""
        user = user_text(job, question, options_of(question))
        template = self.prompter.chat(job, question).replace(user, "{user}")
        ids: list[int] = []
        for part in re.split("(" + "|".join(map(re.escape, ADDED_TOKENS)) + ")", template):
            if part in ADDED_TOKENS:
                ids.append(self.prompter.tokenizer.convert_tokens_to_ids(part))
            else:
                ids += self.plain.encode(part.replace("{user}", user)).ids
        return ids


def without_added_tokens(document: str) -> Tokenizer:
    return Tokenizer.from_str(json.dumps({**json.loads(document), "added_tokens": []}))


def ids_digest(ids: list[int]) -> Json:
    return {"count": len(ids), "sha256": hashlib.sha256(" ".join(map(str, ids)).encode()).hexdigest()}


def piece_lengths(tokenizer: Tokenizer, text: str) -> list[int]:
    """The bytes in each piece that is merged. A small vocabulary's ids would hide a wrong split."""
    return [
        len(piece) for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))
    ]


def random_texts(count: int) -> Iterator[str]:
    generator = random.Random(1)
    for _ in range(count):
        yield "".join(generator.choices(FRAGMENTS, k=generator.randint(1, 24)))


def sweep_texts() -> Iterator[str]:
    """Puts every character where its class, its combining order and its decomposition all show."""
    for block in range(0, 0x110000, 0x100):
        if not 0xD800 <= block < 0xE000 and (block < 0x33000 or 0xE0000 <= block < 0xE0200):
            yield "".join(f"a{c}\u0323.{c}1'{c}x" for c in map(chr, range(block, block + 0x100)))


def sweep_digest(tokenizer: Tokenizer, texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(tokenizer.normalizer.normalize_str(text).encode())
        digest.update(bytes(piece_lengths(tokenizer, text)))
    return digest.hexdigest()


def write_texts(tiny: Vocabulary, real: Vocabulary) -> None:
    patterns = {"reference": real.plain, "file": real.by_file}
    lines = (
        {
            "text": text,
            "pieces": {name: piece_lengths(tokenizer, text) for name, tokenizer in patterns.items()},
            "ids": {"tiny": tiny.text_ids(text), "real": real.text_ids(text)},
        }
        for text in [*TEXTS, *random_texts(120)]
    )
    write_lines(TESTDATA / "tokens/texts.jsonl", lines)
    sweep = {name: sweep_digest(tokenizer, sweep_texts()) for name, tokenizer in patterns.items()}
    write_lines(TESTDATA / "tokens/sweep.jsonl", [sweep])


def write_added_words() -> None:
    """A fine-tune's own words, with each way of matching them, and one control token."""
    tokenizer = AutoTokenizer.from_pretrained(TESTDATA / "tiny/base")
    first = len(tokenizer)
    words = [
        AddedToken("Quarterly", normalized=True),
        AddedToken("Quarter", normalized=True),
        AddedToken("caf\u00e9", normalized=True),
        AddedToken("terly r", normalized=False),
        AddedToken("sum", single_word=True, normalized=True),
        AddedToken("[L]", lstrip=True, normalized=False),
        AddedToken("[R]", rstrip=True, normalized=True),
    ]
    tokenizer.add_tokens(words)
    tokenizer.add_tokens(["<|act|>"], special_tokens=True)
    fragments = [word.content for word in words] + ["cafe\u0301", " report", "ly", " ", "\n", "_", "1", "."]
    generator = random.Random(1)
    texts = ["".join(generator.choices(fragments, k=generator.randint(1, 8))) for _ in range(150)]
    added = {key: token.__getstate__() for key, token in tokenizer.added_tokens_decoder.items() if key >= first}
    line = {
        "config": {"added_tokens_decoder": added},
        "texts": [{"text": text, "ids": tokenizer.encode(text)} for text in texts],
    }
    write_lines(TESTDATA / "tokens/added.jsonl", [line])


def write_prompts(tiny: Vocabulary, real: Vocabulary, requests: Path) -> None:
    lines: list[Json] = [
        {"name": name, "job": job, "ids": {"tiny": tiny.prompt_digests(job), "real": real.prompt_digests(job)}}
        for name, job in awkward_jobs().items()
    ]
    for path in sorted(requests.glob("cua-fixture-*.json")):
        lines.append({"name": path.name, "ids": {"real": real.prompt_digests(json.loads(path.read_bytes()))}})
    write_lines(TESTDATA / "tokens/prompts.jsonl", lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        unpack_tokenizer(data / "models/tokenizer", Path(folder))
        tiny, real = Vocabulary(TESTDATA / "tiny/base"), Vocabulary(Path(folder))
    write_texts(tiny, real)
    write_added_words()
    write_prompts(tiny, real, data / "requests")


if __name__ == "__main__":
    main()
