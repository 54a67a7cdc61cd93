"""Writes jobs of the demo model's three tasks. In each, the right option has the key "right"."""

import argparse
import io
from pathlib import Path
from random import Random

import torch
from PIL import Image

from demo_batches import job_of
from demo_forward import paint
from demo_tasks import TASKS, Example
from jobs import Json, image_state, write_lines

JOBS_PER_TASK = 12


def whole_job(name: str, example: Example) -> Json:
    job, question = job_of(example)
    if example.boxes:
        file = io.BytesIO()
        Image.fromarray(paint(torch.tensor([example.boxes]))[0].numpy()).save(file, "PNG")
        job["state"] = image_state(file.getvalue())
    question["criteria"] = {
        "right" if label == example.answer else str(index): label for index, label in enumerate(example.labels)
    }
    return {"x_name": name, **job, "questions": {"next": question}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--each", type=int, default=JOBS_PER_TASK, help="jobs of each task")
    arguments = parser.parse_args()
    random = Random("jobs")
    jobs = (
        whole_job(f"{name}-{number}", task(random))
        for name, task in TASKS.items()
        for number in range(1, arguments.each + 1)
    )
    write_lines(arguments.out, jobs)


if __name__ == "__main__":
    main()
