"""Rewrites tests/testdata/families: what each family adds to the small checkpoint, its jobs and their answers."""

import itertools
import json
import shutil
import string
import tempfile
from pathlib import Path

from family_expect import write_expectations
from family_weights import CODES, FAMILIES, Base, write_families
from layout import write_json
from vocabulary import write_tokenizer_config

TESTDATA = Path(__file__).resolve().parent.parent / "testdata"
ADAPTER_RANK = 2  # keeps the file small
KEPT = ["decider_config.json", "decision_config.json", "readout.safetensors", "head.pt", "adapter_*", "*.jsonl"]


def add_codes(base: Path) -> None:
    """Gives the small tokenizer 255 codes, with gaps among them as Qwen3.5's has. The added tokens move up."""
    document = json.loads((base / "tokenizer.json").read_text())
    vocabulary, merges = document["model"]["vocab"], document["model"]["merges"]
    letters = string.ascii_uppercase
    pairs = [first + second for first, second in itertools.product(letters, repeat=2) if second != "Q"]
    before = len(vocabulary)
    for pair in pairs[: CODES - len(letters)]:
        if pair not in vocabulary:
            vocabulary[pair] = len(vocabulary)
            merges.append(" ".join(pair))
    added = len(vocabulary) - before
    for token in document["added_tokens"]:
        token["id"] += added
    (base / "tokenizer.json").write_text(json.dumps(document, ensure_ascii=False) + "\n", encoding="utf-8")
    write_tokenizer_config(base, len(vocabulary))
    config = json.loads((base / "config.json").read_text())
    write_json(base / "config.json", {k: v + added if k.endswith("_token_id") else v for k, v in config.items()})


def main() -> None:
    out = TESTDATA / "families"
    shutil.rmtree(out, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(shutil.copytree(TESTDATA / "tiny" / "base", Path(scratch) / "base"))
        add_codes(base)
        write_families(Base(base, ADAPTER_RANK), Path(scratch), list(FAMILIES))
        for name in FAMILIES:
            folder = Path(scratch) / name
            write_expectations(folder, base, "cpu", [])
            (out / name).mkdir(parents=True)
            for path in itertools.chain.from_iterable(map(folder.glob, KEPT)):
                shutil.copyfile(path, out / name / path.name)
        for path in base.glob("tokenizer*"):
            shutil.copyfile(path, out / path.name)


if __name__ == "__main__":
    main()
