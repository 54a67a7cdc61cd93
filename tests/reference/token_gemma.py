"""Rebuilds Gemma 4's tokenizer, for the tests that S1Q_TEST_GEMMA points to it.

VOCABULARY is llama.cpp's models/ggml-vocab-gemma-4.gguf, with its .inp and .out files beside it, which hold the
published cases. TEMPLATES is the folder chat_templates of the package trl, which has Google's.
"""

import argparse
import shutil
import struct
from pathlib import Path
from typing import Any, BinaryIO

from tokenizers import AddedToken
from transformers import GemmaTokenizer

from chat_expectations import GEMMA_NAMED
from jobs import write_lines

SEPARATOR = "\n__ggml_vocab_test__\n"
SPECIAL = (3, 4)  # GGUF's control and user-defined tokens
STRING, ARRAY, SCALARS = 8, 9, "BbHhIif?..Qqd"  # its types of value


def read_value(file: BinaryIO, kind: int) -> Any:
    """The package gguf takes minutes and gigabytes over a vocabulary of this size."""

    def read(layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, file.read(struct.calcsize("<" + layout)))

    if kind == STRING:
        return file.read(*read("Q")).decode()
    if kind == ARRAY:
        inner, count = read("IQ")
        return [read_value(file, inner) for _ in range(count)]
    return read(SCALARS[kind])[0]


def read_fields(vocabulary: Path) -> dict[str, Any]:
    with vocabulary.open("rb") as file:
        *_, count = struct.unpack("<4sIQQ", file.read(24))
        return {read_value(file, STRING): read_value(file, read_value(file, SCALARS.index("I"))) for _ in range(count)}


def rebuild(vocabulary: Path) -> GemmaTokenizer:
    fields = read_fields(vocabulary)
    tokens, kinds, merges = (fields[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "merges"))
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = GemmaTokenizer(ids, [tuple(merge.split(" ")) for merge in merges], **GEMMA_NAMED)
    controls = [token for token, kind in zip(tokens, kinds, strict=True) if kind in SPECIAL]
    tokenizer.add_tokens([AddedToken(token, special=True, normalized=False) for token in controls], special_tokens=True)
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("vocabulary", "templates", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    out: Path = arguments.out
    rebuild(arguments.vocabulary).save_pretrained(out)
    shutil.copyfile(arguments.templates / "gemma4_v10.jinja", out / "chat_template.jinja")
    shutil.copytree(arguments.templates, out / "templates", dirs_exist_ok=True, ignore=other_templates)
    texts, ids = (Path(f"{arguments.vocabulary}.{end}").read_bytes().decode() for end in ("inp", "out"))
    cases = zip(texts.removesuffix(SEPARATOR).split(SEPARATOR), ids.splitlines(), strict=True)
    write_lines(out / "cases.jsonl", [{"text": text, "ids": list(map(int, line.split()))} for text, line in cases])


def other_templates(_: str, names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith("gemma4") or "training" in name]


if __name__ == "__main__":
    main()
