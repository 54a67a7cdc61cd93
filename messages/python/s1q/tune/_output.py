"""Puts an adapter's folder in place whole, so that a worker never sees a part of it."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._examples import Refusal

# What `s1q serve --adapters` takes as a model's name.
SERVED_NAME = re.compile(r"(?!jev-)\w[\w.+-]{0,99}")


def _check(output: Path, replace: bool) -> None:
    if not SERVED_NAME.fullmatch(output.name):
        raise Refusal(
            f"--output: the folder's name becomes the model's, and {output.name!r} cannot: use letters, digits "
            "and _ . + -, and start with a letter or a digit, but not with jev-"
        )
    if not os.path.lexists(output) or output.is_dir() and not any(output.iterdir()):
        return
    if not replace:
        raise Refusal(f"--output: {output} exists; choose another name, or add --replace")
    configs = [output / place / "adapter_config.json" for place in (".", "text", "multimodal")]
    if not any(config.exists() for config in configs):
        raise Refusal(f"--replace: {output} is not an adapter's folder")


@contextmanager
def staged(output: Path, replace: bool) -> Iterator[Path]:
    """Gives an empty folder, which becomes `output` if the block succeeds. What it replaces is kept beside it."""
    _check(output, replace)
    output.parent.mkdir(parents=True, exist_ok=True)
    # A worker passes over names that start with a dot.
    hidden = Path(tempfile.mkdtemp(prefix=f".{output.name}.", dir=output.parent))
    folder, previous = hidden / output.name, output.with_name(f".{output.name}.previous")
    try:
        folder.mkdir()
        yield folder
        for file in folder.rglob("*"):
            if file.is_file():
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
    except BaseException:
        shutil.rmtree(hidden)
        raise
    try:
        if replace and os.path.lexists(output):
            if os.path.lexists(previous):
                previous.rename(hidden / previous.name)
            output.rename(previous)
        folder.rename(output)
    except OSError as error:
        raise Refusal(f"the adapter is in {folder}, and could not be moved to {output}: {error.strerror}") from error
    shutil.rmtree(hidden)
