"""Starts engines together, warms them, and times them in turn, into RESULTS/rival-PART.json.

rivals.py RESULTS MODEL PART...    a part is ENGINE-PRECISION-SETTING, such as flide-fp8-cached
"""

import http.client
import json
import os
import signal
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from rivals_engines import ENGINES, Engine, Reply
from rivals_rows import FEWEST, SECONDS, Row, rows

from jobs import Json

STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:5.0f} s  {text}\n", end="", flush=True)


def time_row(engine: Engine, row: Row) -> Json:
    """One client's figure is its median. Many clients' is the wall time over the number of jobs."""
    replies: list[Reply] = []
    if row.clients > 1:
        replies.append(engine.ask_together(row.jobs, row.clients))
        times = [replies[0].ms / len(row.jobs)]
    else:
        with closing(engine.connect()) as connection:
            for job in row.jobs:
                replies.append(engine.ask(connection, job))
                times = [reply.ms for reply in replies[row.untimed :]]
                if not row.whole and len(times) >= FEWEST and sum(times) >= 1000 * SECONDS:
                    break
    answers = [answer for reply in replies for answer in reply.answers]
    return {"ms": statistics.median(times), "times": times, "usage": replies[-1].usage, "answers": answers}


def time_rows(engine: Engine, all_rows: list[Row]) -> Json:
    figures = {}
    for row in filter(engine.takes, all_rows):
        try:
            figures[row.name] = time_row(engine, row)
        except (OSError, http.client.HTTPException) as error:
            figures[row.name] = {"error": repr(error)}
    return figures


def shortened(row: Row) -> Row:
    """As many jobs as it takes to compile the row's kernels and capture its graphs."""
    return row if row.whole else replace(row, jobs=row.jobs[: row.untimed + 2 * row.clients - 1])


def warm(engine: Engine, all_rows: list[Row]) -> bool:
    first = next(filter(engine.takes, all_rows))
    while "ms" not in time_rows(engine, [first])[first.name]:
        if engine.process.poll() is not None:
            say(f"{engine.part} has ended, and its log says why")
            return False
        time.sleep(0.5)
    say(f"{engine.part} answers")
    time_rows(engine, all_rows)
    say(f"{engine.part} is warm")
    return True


def main(results: Path, model: Path, parts: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the engines are closed
    with ThreadPoolExecutor(len(parts)) as pool, ExitStack() as stack:
        engines = [stack.enter_context(closing(ENGINES[part.split("-")[0]](part, results, model))) for part in parts]
        kinds, short_rows, whole_rows = {type(engine) for engine in engines}, [*map(shortened, rows(1))], [*rows(2)]
        untimed = {kind: kind.prepared(model, short_rows) for kind in kinds}
        warming = [pool.submit(warm, engine, untimed[type(engine)]) for engine in engines]
        timed = {kind: kind.prepared(model, whole_rows) for kind in kinds}
        wait(warming, float(os.environ.get("S1Q_TEST_PATIENCE", "900")) - (time.monotonic() - STARTED))
        ready = [engine for engine, warmed in zip(engines, warming, strict=True) if warmed.done() and warmed.result()]
        for engine in {*engines} - {*ready}:
            say(f"{engine.part} is left out")
            engine.close()
        for engine in ready:
            figures = {"version": engine.version(), "rows": time_rows(engine, timed[type(engine)])}
            (results / f"rival-{engine.part}.json").write_text(json.dumps(figures) + "\n")
            say(f"{engine.part} is timed")
        list(pool.map(Engine.close, ready))  # each takes a second or more


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
