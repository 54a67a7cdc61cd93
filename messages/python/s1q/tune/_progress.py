"""Progress on standard error: one changing line on a terminal, and a line now and then in a log."""

import sys
import time
from datetime import timedelta
from statistics import fmean

CLEAR_LINE = "\r\x1b[K"


def say(line: str, end: str = "\n") -> None:
    print(CLEAR_LINE + line if sys.stderr.isatty() else line, end=end, file=sys.stderr, flush=True)


class Progress:
    def __init__(self, steps: int) -> None:
        self.steps, self.done = steps, 0
        self._began = self._shown = time.monotonic()
        self._losses: list[float] = []

    def advance(self, loss: float) -> None:
        self.done += 1
        self._losses.append(loss)
        now, on_terminal = time.monotonic(), sys.stderr.isatty()
        if now - self._shown < (1 if on_terminal else 10):
            return
        left = timedelta(seconds=round((now - self._began) * (self.steps - self.done) / self.done))
        line = f"Step {self.done:,} of {self.steps:,}, loss {fmean(self._losses):.3f}, {left} left"
        say(line, "" if on_terminal else "\n")
        self._shown, self._losses = now, []
