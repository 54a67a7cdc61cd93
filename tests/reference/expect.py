"""Writes what Transformers answers to a file of jobs: in fp32, and in bf16 with the adapter separate and merged.

The output has a line for each job, and is rewritten after each precision.
"""

import argparse
import gc
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from expectations import BF16, REFERENCE, fingerprint
from jobs import Json, Option, decide, kind_of, options_of, read_lines, write_lines
from models import letter_probabilities, load_base, with_adapter
from prompts import Prompter


def rounded(probabilities: list[float]) -> list[float]:
    return [round(probability, 8) for probability in probabilities]


def answer(model: Any, prompter: Prompter, job: Json, question: Json) -> tuple[list[float], list[Json]]:
    """Gives the options' probabilities, and a record of each prompt that it took."""
    prompts: list[Json] = []

    def ask(options: Sequence[Option]) -> list[float]:
        inputs = prompter.inputs(job, question, options)
        probabilities = letter_probabilities(model, inputs, prompter.letter_ids[: len(options)])
        keys, ids = [option.key for option in options], inputs["input_ids"][0].tolist()
        prompts.append({"options": keys, "probabilities": rounded(probabilities), "token_ids": ids})
        return probabilities

    return rounded(decide(options_of(question), ask)), prompts


def blank_line(index: int, job: Json, weights: str) -> Json:
    questions = [
        {"key": key, "type": question["type"], "options": [option.key for option in options_of(question)]}
        for key, question in job["questions"].items()
    ]
    name = job.get("x_name", f"job-{index + 1}")
    return {"name": name, "kind": kind_of(job), "weights": weights, "input_tokens": 0, "questions": questions}


def fill(model: Any, prompter: Prompter, job: Json, line: Json, precision: str) -> None:
    for expected in line["questions"]:
        expected[precision], prompts = answer(model, prompter, job, job["questions"][expected["key"]])
        if precision == REFERENCE:
            expected["prompts"] = prompts
            line["input_tokens"] += sum(len(prompt["token_ids"]) for prompt in prompts)


def write_expectations(base: Path, adapters: Path, jobs: list[Json], out: Path, device: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    started = time.perf_counter()
    prompter = Prompter(base)
    weights = fingerprint(base, adapters)
    lines = [blank_line(index, job, weights) for index, job in enumerate(jobs)]

    def run(model: Any, kind: str, precision: str) -> None:
        print(f"{time.perf_counter() - started:5.1f} s  {kind}: computing {precision}", flush=True)
        for job, line in zip(jobs, lines, strict=True):
            if line["kind"] == kind:
                fill(model, prompter, job, line, precision)
        write_lines(out, lines)

    for kind in dict.fromkeys(line["kind"] for line in lines):
        run(with_adapter(load_base(base, kind, torch.float32, device, "blocked"), adapters, kind), kind, REFERENCE)
        gc.collect()
        torch.cuda.empty_cache()
        model = with_adapter(load_base(base, kind, torch.bfloat16, device), adapters, kind)
        run(model, kind, BF16["separate"])
        run(model.merge_and_unload(), kind, BF16["merged"])
        del model
    print(f"{time.perf_counter() - started:5.1f} s  wrote {out} for weights {weights}", flush=True)


def parse_arguments(description: str | None, *files: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name in files:
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--adapter", type=Path, required=True, help="folder holding text/ and multimodal/")
    parser.add_argument("--device", default="cuda")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments(__doc__, "jobs", "out")
    write_expectations(arguments.model, arguments.adapter, read_lines(arguments.jobs), arguments.out, arguments.device)


if __name__ == "__main__":
    main()
