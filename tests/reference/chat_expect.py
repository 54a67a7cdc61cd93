"""Writes what Transformers answers with a stock chat model, in the form that compare.py reads.

Only a Gemma 4 takes jobs with pictures here.
"""

import argparse
import gc
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from chat_prompts import ChatPrompter
from expect import blank_line, rounded
from expectations import REFERENCE, WAYS, fingerprint
from fp8 import simulated
from gemma_model import CLASSES, Pictures, gemma_inputs, load_gemma
from jobs import Json, read_lines, write_lines
from models import ADAPTERS, load_base, with_peft_folder
from pooled import unshare


def is_gemma(base: Path) -> bool:
    return AutoConfig.from_pretrained(base).model_type in CLASSES


def load(base: Path, adapters: Path | None, dtype: torch.dtype, device: str) -> Any:
    gc.collect()  # a large model has room only once the last is gone
    if is_gemma(base):
        model = load_gemma(base, dtype, device)
    else:
        model = load_base(base, "text", dtype, device, "blocked" if dtype == torch.float32 else "sdpa")
    if not adapters:
        return model
    plain = (adapters / "adapter_config.json").exists()
    return with_peft_folder(model, adapters if plain else adapters / ADAPTERS["text"])


def variant(base: Path, adapters: Path | None, device: str, way: str) -> Any:
    """Gives the model whose answers go under the key `way`."""
    model = load(base, adapters, torch.float32 if way == REFERENCE else torch.bfloat16, device)
    merged, fp8 = adapters and way.endswith("merged"), way.startswith("fp8")
    if merged or fp8:
        unshare(model)
    model = model.merge_and_unload() if merged else model
    return simulated(model) if fp8 else model


@torch.inference_mode()
def answer(model: Any, ids: list[int], pictures: Json, labels: list[int | None]) -> tuple[list[float], float]:
    """Gives the labels' probabilities, and their mass."""
    inputs = gemma_inputs(model, ids, pictures) if pictures else {"input_ids": torch.tensor([ids], device=model.device)}
    logits = model(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1]
    return rounded(logits[labels].double().softmax(-1).tolist()), logits.double().softmax(-1)[labels].sum().item()


def expectations(base: Path, adapters: Path | None, jobs: list[Json], device: str, ways: list[str]) -> list[Json]:
    torch.backends.cuda.matmul.allow_tf32 = False
    prompter, weights = ChatPrompter(base), fingerprint(base, adapters or base)
    processor = Pictures(base) if is_gemma(base) else None
    lines = [blank_line(index, job, weights) for index, job in enumerate(jobs)]
    asked = []
    for job, line in zip(jobs, lines, strict=True):
        counts, pictures = processor.of(job) if processor else ([], {})
        for question in line["questions"]:
            ids, labels = prompter.token_ids(job, job["questions"][question["key"]], counts)
            line["input_tokens"] += len(ids)
            asked.append((question, ids, pictures, labels))
    for way in (REFERENCE, *ways):
        model = variant(base, adapters, device, way)
        for question, *prompt in asked:
            question[way], mass = answer(model, *prompt)
            question.setdefault("label_mass", {})[way] = float(f"{mass:.7g}")
        del model
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--adapter", type=Path, help="a PEFT folder, or a folder holding text/")
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=WAYS, help="besides fp32")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    lines = expectations(given.model, given.adapter, read_lines(given.jobs), given.device, given.ways)
    write_lines(given.out, lines)


if __name__ == "__main__":
    main()
