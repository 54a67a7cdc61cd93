"""Makes GPU 0 look like a smaller card, by holding the rest of its memory.

    withhold.py GIB COMMAND...

runs the command with that much free, and prints the most that it took.
"""

import ctypes
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

GIB = 1 << 30


class Card:
    def __init__(self) -> None:
        self._driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxSetCurrent", context)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with the driver's error {status}")

    def free_gib(self) -> float:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value / GIB

    @contextmanager
    def leaving(self, gib: float) -> Iterator[None]:
        """A card that has no more than this is left as it is."""
        held, excess = ctypes.c_uint64(), int((self.free_gib() - gib) * GIB) if gib < self.free_gib() else 0
        if excess > 0:
            self._call("cuMemAlloc_v2", ctypes.byref(held), ctypes.c_size_t(excess))
        try:
            yield
        finally:
            if excess > 0:
                self._call("cuMemFree_v2", held)

    def watch(self, command: list[str], out: IO[str] | None = None, log: IO[str] | None = None) -> tuple[int, float]:
        """Runs a command, and returns its exit status and the most GiB that were seen taken."""
        least = before = self.free_gib()
        with subprocess.Popen(command, stdout=out, stderr=log) as process:
            while process.poll() is None:
                least = min(least, self.free_gib())
                time.sleep(0.02)
        return process.returncode, before - least


def main(gib: float, command: list[str]) -> int:
    card = Card()
    with card.leaving(gib):
        free = card.free_gib()
        status, taken = card.watch(command)
    print(f"At most {taken:.1f} GiB of the card were taken, of {free:.1f} free.")
    return status


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), sys.argv[2:]))
