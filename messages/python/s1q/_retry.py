import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from ._errors import Error

T = TypeVar("T")


def pauses_for(seconds: float) -> Iterator[float]:
    """Backs off, until that long has passed since now."""
    give_up = time.monotonic() + seconds
    pauses = (min(0.02 * 1.5 ** min(n, 10), 1.0) * random.uniform(0.5, 1.5) for n in itertools.count())
    return itertools.takewhile(lambda pause: time.monotonic() + pause <= give_up, pauses)


async def retry(seconds: float, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats an attempt for as long as its failure may pass."""
    pauses = pauses_for(seconds)
    while True:
        try:
            return await attempt()
        except Error as error:
            if not error.retryable or (pause := next(pauses, None)) is None:
                raise
        await asyncio.sleep(pause)
