"""Collects a peer's cases, warmed and captured, and times them later."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from jobs import Json

Call = Callable[[], Any]

BATCH, BATCH_LENGTH = 16, 712
LETTERS = slice(32, 58)  # the token ids of A to Z
LEAST_RUNS = 3
# A rested card runs above its power limit for about half a second, and then swings around it. The peers get
# that head start. The floor is timed for as long as s1q is, or their ratio would measure the swing.
BURST_SECONDS, SUSTAINED_SECONDS = 0.35, 2.0


def batch_sizes(lengths: list[int]) -> dict[str, tuple[int, int]]:
    """Names the (prompts, tokens) that every peer is timed at."""
    sizes = {str(length): (1, length) for length in lengths}
    if BATCH_LENGTH in lengths:
        sizes[f"{BATCH}x{BATCH_LENGTH}"] = (BATCH, BATCH_LENGTH)
    return sizes


def random_ids(size: tuple[int, int], device: str) -> torch.Tensor:
    """Gives every peer the same ids, all below the added tokens of even the small checkpoint."""
    return torch.randint(900, size, generator=torch.Generator().manual_seed(1)).to(device)


class Bench:
    def __init__(self, name: str, device: str) -> None:
        self.name, self.device = name, device
        self.on_gpu = device != "cpu"
        self.started = time.perf_counter()
        self.cases: dict[str, Call] = {}
        self.seconds: dict[str, float] = {}
        self.errors: dict[str, str] = {}
        hardware = torch.cuda.get_device_name(device) if self.on_gpu else f"{torch.get_num_threads()} CPU threads"
        self.facts: Json = {"hardware": hardware, "torch": str(torch.__version__)}
        if self.on_gpu:
            self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def say(self, text: str) -> None:
        # One write, as the parts share a terminal.
        print(f"{time.perf_counter() - self.started:5.1f} s  {self.name}: {text}\n", end="", flush=True)

    @contextmanager
    def attempt(self, case: str) -> Iterator[None]:
        """Records a case's failure, and goes on to the others."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.errors[case] = f"{type(error).__name__}: {error}"[:500]

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def graph(self, call: Call) -> Call:
        """Captures `call` as a CUDA Graph. The graphs share memory, so an output lasts until the next replay."""
        if not self.on_gpu:
            return call
        self.synchronize()
        with torch.cuda.stream(self.stream):
            call()  # compiles and tunes, which cannot happen in a capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"):
            output = call()

        # A graph does not keep its inputs alive; holding on to the call does.
        def replay(_owner: Call = call) -> Any:
            graph.replay()
            return output

        return replay

    def add(self, case: str, call: Call, seconds: float = BURST_SECONDS) -> None:
        call()
        self.synchronize()
        self.cases[case], self.seconds[case] = call, seconds
        self.say(f"warmed {case}")

    def note_answer(self, case: str) -> None:
        """Records a case's probabilities, by which two peers can be seen to compute the same model."""
        with self.attempt(case):
            self.facts[f"probabilities_{case}"] = [round(value, 4) for value in self.cases[case]()[0].tolist()]

    def median_ms(self, call: Call, least_seconds: float) -> float:
        seconds: list[float] = []
        while len(seconds) < LEAST_RUNS or sum(seconds) < least_seconds:
            started = time.perf_counter()
            call()
            self.synchronize()
            seconds.append(time.perf_counter() - started)
        return round(1000 * statistics.median(seconds), 3)

    def measure(self) -> Json:
        medians = {}
        for case, call in self.cases.items():
            with self.attempt(case):
                medians[case] = self.median_ms(call, self.seconds[case])
                self.say(f"{case}: {medians[case]} ms")
        return {"ms": medians, "errors": self.errors, **self.facts}
