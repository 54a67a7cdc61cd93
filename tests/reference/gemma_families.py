"""Writes tests/testdata/gemma/NAME.jsonl: a family's answers to its jobs, on a small Gemma 4.

TestGemmaFamilies in engine saves those models. The prompts need requirements-families.txt.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from expectations import BF16, REFERENCE
from format_prompts import PROMPTERS, Prompt
from gemma_model import additive, load_gemma
from gemma_tiny import OUT
from jobs import read_lines, write_lines


@torch.inference_mode()
def answer(model: Any, folder: Path, prompt: Prompt, kind: str) -> list[float]:
    """The block mask opens only the global layers."""
    config, at = model.config.text_config, torch.arange(len(prompt.ids))
    causal = at[:, None] >= at
    seen = causal if prompt.block is None else (at < prompt.block) | (at[:, None] >= prompt.block)
    masks = {"full_attention": seen, "sliding_attention": causal & (at > at[:, None] - config.sliding_window)}
    inputs = {"input_ids": torch.tensor([prompt.ids]), "attention_mask": additive(masks, model.dtype)}
    hidden = model.model.language_model(**inputs, use_cache=False).last_hidden_state[0, -1].float()
    head, temperature, cap = model.lm_head.weight, 1, config.final_logit_softcapping
    if (folder / "readout.safetensors").exists():
        head = load_file(folder / "readout.safetensors")["weight"]
        temperature = json.loads((folder / "decision_config.json").read_text())["temperatures"][kind]
    logits = cap * torch.tanh(head[prompt.labels].float() @ hidden / cap) / temperature
    return [round(value, 6) for value in logits.softmax(-1)[torch.tensor(prompt.order).argsort()].tolist()]


def main(saved: Path) -> None:
    for folder in sorted(saved.iterdir()):
        prompter, lines = PROMPTERS[folder.name](folder), []
        types = {REFERENCE: torch.float32, BF16["merged"]: torch.bfloat16}
        models = {way: load_gemma(folder, dtype, "cpu") for way, dtype in types.items()}
        for job in read_lines(folder / "jobs.jsonl"):
            prompts = list(prompter(job))
            questions = [
                {way: answer(one, folder, prompt, job["questions"][prompt.key]["type"]) for way, one in models.items()}
                for prompt in prompts
            ]
            tokens = sum(len(prompt.ids) for prompt in prompts)
            lines.append({"name": job["x_id"], "input_tokens": tokens, "questions": questions})
        write_lines(OUT / f"{folder.name}.jsonl", lines)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
