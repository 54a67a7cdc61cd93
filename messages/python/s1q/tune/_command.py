"""s1q-tune's flags, and its steps from rows to a folder."""

import argparse
import json
import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from ._examples import Refusal, TrainingSet, hold_back, read_training_set
from ._output import staged
from ._progress import say
from ._scores import FEWEST_TO_FIT, Answer, fit_temperatures

DEFAULT_RANK = 16
MOST_RANK = 256  # that a worker serves on a GPU
ROWS_OF = {".": "rows", "text": "rows without pictures", "multimodal": "rows with pictures"}

DESCRIPTION = """\
Tunes a LoRA adapter on labelled rows, a recording with feedback, or a table: on whatever
`s1q eval` can score. If the model has adapters, as Cua-S1 has, it continues them. A tenth of the
rows is held back, to choose the best epoch and to fit the temperature."""

EPILOG = """\
The files and all other flags go to `s1q prompt`, which builds the prompts: --model, --adapter and
--family; --state and --questions for a table; and any setting of your workers that changes a
prompt, such as --image-pixels. See docs/tuning.md.

examples:
  s1q demo --labelled 60 > tasks.jsonl
  s1q-tune --model demo --output adapters/mine tasks.jsonl
  s1q serve --model demo --adapters adapters"""


def _above_zero(kind: type, most: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) <= most:
            bound = f" and at most {most}" if most < math.inf else ""
            raise argparse.ArgumentTypeError(f"must be above 0{bound}")
        return value

    number.__name__ = "whole number" if kind is int else "number"
    return number


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", text):
        raise argparse.ArgumentTypeError("must be auto, cpu, cuda or cuda:N")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "s1q-tune",
        usage="%(prog)s --output FOLDER [flags] FILE...",
        description=DESCRIPTION,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FOLDER", help="where to write the adapter; its name is the model's")
    add("--replace", action="store_true", help="replace the adapter that is there, and keep it as .NAME.previous")
    add("--epochs", type=_above_zero(int), metavar="N", help="passes over the rows (2 to 10, by their number)")
    add("--learning-rate", type=_above_zero(float, 1), metavar="RATE", help="its peak (by the model's width)")
    add("--rank", type=_above_zero(int, MOST_RANK), metavar="N", help=f"of a new adapter ({DEFAULT_RANK})")
    add("--device", type=_device, default="auto", help="auto, cpu, cuda or cuda:N (auto)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    flags, for_s1q = _parser().parse_known_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no screens stay in a temporary folder
    try:
        _check_installation()
        output = Path(os.path.abspath(os.path.expanduser(flags.output)))
        with staged(output, flags.replace) as folder, tempfile.TemporaryDirectory(prefix="s1q-tune-") as scratch:
            prompts = Path(scratch, "set")
            subprocess.run(["s1q", "prompt", "--training", str(prompts), *for_s1q], check=True)
            _tune(read_training_set(prompts), flags, folder)
    except subprocess.CalledProcessError as failure:  # s1q has said why
        return max(failure.returncode, 1)
    except (Refusal, OSError) as error:
        say(f"s1q-tune: {error}")
        return 1
    except KeyboardInterrupt:
        say("s1q-tune: interrupted; nothing was written")
        return 130
    say(f"Wrote {flags.output}")
    return 0


def _check_installation() -> None:
    for module in ("torch", "transformers", "peft", "PIL"):
        if not find_spec(module):
            raise Refusal(
                f"{module} is missing; install this package with its extra: pip install './messages/python[tune]'"
            )
    if not shutil.which("s1q"):
        raise Refusal("the program s1q, which builds the prompts, is not on the PATH")


def _tune(given: TrainingSet, flags: argparse.Namespace, folder: Path) -> None:
    if given.adapters and flags.rank:
        raise Refusal("--rank is for a new adapter, and this model's own is continued; name its base with --model")
    splits = {place: hold_back(rows, ROWS_OF[place]) for place, rows in given.rows.items()}

    # PyTorch takes seconds to load, and a mistake in the rows should not wait for it.
    import torch

    from ._model import Model, check_base, find_device
    from ._training import train

    device = find_device(flags.device)
    check_base(given.weights, any(row.pictures for rows in given.rows.values() for row in rows))
    if given.adapters:
        shutil.copytree(given.adapters, folder, dirs_exist_ok=True)
    answers: list[Answer] = []
    for place, (kept, held) in splits.items():
        start = given.adapters / place if given.adapters else None
        adapter = "adapter" if place == "." else f"{place} adapter"
        say(f"Continuing the {adapter} of {given.base}" if start else f"Tuning a new adapter for {given.base}")
        try:
            model = Model(given.weights, start, flags.rank or DEFAULT_RANK, kept + held, device)
            answers += train(model, kept, held, flags.epochs, flags.learning_rate)
        except torch.OutOfMemoryError as error:
            advice = (
                "free it of other programs, shorten the longest rows, or lower --image-pixels here and in the workers"
            )
            raise Refusal(f"the GPU's memory is full; {advice}") from error
        model.save(folder / place, given.base)
        del model
    fitted = fit_temperatures(answers)
    for type in sorted({answer.type for answer in answers}):
        found = fitted.get(type, f"kept, since fewer than {FEWEST_TO_FIT} are held back")
        say(f"Temperature of a {type}: {found}")
    declaration = {"family": given.family, "base": given.base, "temperature": given.temperatures | fitted}
    (folder / "s1q.json").write_text(json.dumps(declaration, indent=2) + "\n")
