"""Plain Transformers: the model as it loads, with no extra kernels, no compiler and no graphs."""

import argparse
import random
from functools import partial
from typing import Any

import torch

from inputs import SEED, drawn_screen, image_jobs
from jobs import options_of
from models import letter_probabilities, load_base
from pictures import open_image
from prompts import Prompter
from timing import LETTERS, Bench, batch_sizes, random_ids


def forward(model: Any, ids: torch.Tensor) -> torch.Tensor:
    return model(input_ids=ids, use_cache=False, logits_to_keep=1).logits[:, -1, LETTERS].float().softmax(-1)


def add_text(bench: Bench, model: Any, sizes: dict[str, tuple[int, int]]) -> None:
    for case, size in sizes.items():
        with bench.attempt(case):
            bench.add(case, partial(forward, model, random_ids(size, bench.device)))
    bench.note_answer(next(iter(sizes)))


def add_screen_job(bench: Bench, model: Any, prompter: Prompter) -> None:
    """Times the input set's 1280x720 job from its bytes, and again with decoding and tokenizing left out."""
    job = next(job for job in image_jobs(random.Random(SEED)) if job["x_name"] == "drawn-1280x720")
    questions = list(job["questions"].values())
    letters = [prompter.letter_ids[: len(options_of(question))] for question in questions]

    def build() -> list[dict[str, Any]]:
        return [prompter.inputs(job, question) for question in questions]

    def answer(prompts: list[dict[str, Any]]) -> None:
        for inputs, ids in zip(prompts, letters, strict=True):
            letter_probabilities(model, inputs, ids)

    bench.add("screen_job", lambda: answer(build()))
    bench.add("screen_job_model_only", partial(answer, build()))


def add_tower(bench: Bench, model: Any, prompter: Prompter) -> None:
    image = open_image(drawn_screen(random.Random(SEED), 1024, 1024))
    inputs = prompter.processor.image_processor(images=[image], return_tensors="pt")
    patches, grid = inputs["pixel_values"].to(bench.device, model.dtype), inputs["image_grid_thw"].to(bench.device)
    bench.add("tower_1024x1024", partial(model.model.visual, patches, grid_thw=grid))


def prepare(bench: Bench, arguments: argparse.Namespace) -> None:
    model = load_base(arguments.model, "image", torch.bfloat16, bench.device)
    add_text(bench, model, batch_sizes(arguments.lengths))
    prompter = Prompter(arguments.model)
    with bench.attempt("screen_job"):
        add_screen_job(bench, model, prompter)
    with bench.attempt("tower_1024x1024"):
        add_tower(bench, model, prompter)


def prepare_cpu(bench: Bench, arguments: argparse.Namespace) -> None:
    model = load_base(arguments.model, "text", torch.float32, "cpu")
    add_text(bench, model, {str(length): (1, length) for length in arguments.lengths})
