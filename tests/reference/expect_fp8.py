"""Adds to expect.py's output what Transformers answers in bf16 when it simulates s1q's FP8."""

import gc

import torch

from expect import fill, parse_arguments
from expectations import PEERS
from fp8 import simulated
from jobs import read_lines, write_lines
from models import load_base, with_adapter
from prompts import Prompter


def main() -> None:
    arguments = parse_arguments(__doc__, "jobs", "expected", "out")
    jobs, lines, prompter = read_lines(arguments.jobs), read_lines(arguments.expected), Prompter(arguments.model)
    for kind in dict.fromkeys(line["kind"] for line in lines):
        for mode, key in PEERS["fp8"].items():
            model = with_adapter(
                load_base(arguments.model, kind, torch.bfloat16, arguments.device), arguments.adapter, kind
            )
            model = simulated(model.merge_and_unload() if mode == "merged" else model)
            for job, line in zip(jobs, lines, strict=True):
                if line["kind"] == kind:
                    fill(model, prompter, job, line, key)
            write_lines(arguments.out, lines)
            del model
            gc.collect()


if __name__ == "__main__":
    main()
