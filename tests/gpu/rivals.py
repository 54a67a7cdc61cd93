"""Starts engines together, warms them, and times them in turn, into RESULTS/rival-PART.json.

rivals.py RESULTS MODEL S1Q PART...    a part is ENGINE-PRECISION-CACHE, such as flide-fp8-cached
"""

import http.client
import importlib.metadata
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rivals_rows import UNTIMED, Row, rows

from jobs import Json, images_of

STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:5.0f} s  {text}\n", end="", flush=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Engine:
    def __init__(self, part: str, results: Path, model: Path, s1q: str, store: str) -> None:
        self.part, self.port = part, free_port()
        self.name, precision, self.cache = part.split("-")
        packages = os.environ.get(f"S1Q_TEST_{self.name.upper()}", "")
        if self.name == "s1q":
            self.version = subprocess.check_output([s1q, "version"], text=True).splitlines()[0]
            command = f"{s1q} serve --precision {precision} --cache-bytes 4GiB --store {store} --model {model}"
            command += f" --listen 127.0.0.1:{free_port()} --http 127.0.0.1:{self.port}"
        else:
            self.version = next(iter(importlib.metadata.distributions(name=self.name, path=[packages]))).version
            command = f"{sys.executable} tests/gpu/rivals_vllm.py {model} {self.port} {precision} {self.cache}"
        if self.name == "flide":
            command = f"{sys.executable} -m flide.cli serve --model {model} --host 127.0.0.1 --port {self.port}"
            command += " --frontends 2" + " --quantize fp8" * (precision == "fp8")
            command += " --session-cache-gb 4" * (self.cache == "cached")
        environment = os.environ | {"PYTHONPATH": f"{packages}:tests/reference", "HF_HUB_OFFLINE": "1"}
        with (results / f"rival-{part}.log").open("w") as log:
            self.process = subprocess.Popen(command.split(), env=environment, stdout=log, stderr=log, process_group=0)
        self.group = self.process.pid  # with its front ends

    def close(self) -> None:
        if self.group:
            with suppress(ProcessLookupError):
                os.killpg(self.group, signal.SIGKILL)
        self.group = 0
        self.process.wait()

    def send(self, bodies: Iterator[bytes]) -> list[Json]:
        """Gives each reply, with its milliseconds."""
        replies = []
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            for body in bodies:
                started = time.perf_counter()
                connection.request("POST", "/v1/systemone", body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                reply, ms = response.read(), 1000 * (time.perf_counter() - started)
                if response.status != http.HTTPStatus.OK:
                    raise http.client.HTTPException(f"{response.status}: {reply[:300]!r}")
                replies.append({"ms": ms} | json.loads(reply))
        return replies

    def time(self, row: Row) -> Json:
        """One client's figure is its median. Many clients' is the wall time of a job, in the better of two halves."""
        bodies = [json.dumps(job).encode() for job in row.jobs]
        if row.clients == 1:
            replies = self.send(iter(bodies))
            first = next(iter(replies[0]["answers"].values()))["probabilities"]
            ms = statistics.median(reply["ms"] for reply in replies[UNTIMED:] or replies)
            return {"ms": ms, "probabilities": [*first.values()], "usage": replies[0].get("usage")}
        times = []
        for half in (bodies[::2], bodies[1::2]):
            started = time.perf_counter()
            with ThreadPoolExecutor(row.clients) as clients:
                list(clients.map(self.send, [iter(half)] * row.clients))
            times.append(1000 * (time.perf_counter() - started) / len(half))
        return {"ms": min(times)}

    def time_all(self, all_rows: list[Row]) -> Json:
        """s1q has one setting for every row."""
        figures = {}
        for row in all_rows:
            if self.name == "s1q" or self.cache in row.caches:
                try:
                    figures[row.name] = self.time(row)
                except (OSError, http.client.HTTPException) as error:
                    figures[row.name] = {"error": str(error)}
        return figures

    def warm(self, all_rows: list[Row]) -> bool:
        while self.process.poll() is None:
            if "ms" in self.time_all([replace(all_rows[0], caches=(self.cache,))])[all_rows[0].name]:
                say(f"{self.part} answers")
                self.time_all(all_rows)
                say(f"{self.part} is warm")
                return True
            time.sleep(0.5)
        return False


def as_tokens(all_rows: list[Row], prompter: Any) -> list[Row]:
    """vLLM repeats a picture's one token itself."""

    def tokenized(job: Json) -> Json:
        prompts = [prompter.token_ids(job, asked, [1] * len(images_of(job))) for asked in job["questions"].values()]
        return {"prompts": prompts, "images": job.get("images", [])}

    return [replace(row, jobs=[*map(tokenized, row.jobs)]) for row in all_rows]


def main(results: Path, model: Path, s1q: str, parts: list[str]) -> None:
    with ThreadPoolExecutor(len(parts)) as pool, ExitStack() as stack:
        stores = [stack.enter_context(tempfile.TemporaryDirectory(dir=model.parent)) for _ in parts]
        engines = [Engine(part, results, model, s1q, store) for part, store in zip(parts, stores, strict=True)]
        for engine in engines:
            stack.callback(engine.close)
        brief = [replace(row, jobs=row.jobs[: 2 * row.clients + 1]) for row in rows(1)]
        given = dict.fromkeys(("s1q", "flide"), (brief, [*rows(2)]))
        if any(engine.name == "vllm" for engine in engines):
            from chat_prompts import ChatPrompter  # slow to import, so the engines start first

            prompter = ChatPrompter(model)
            given["vllm"] = as_tokens(brief, prompter), as_tokens(given["s1q"][1], prompter)
        warming = [pool.submit(engine.warm, given[engine.name][0]) for engine in engines]
        wait(warming, float(os.environ.get("S1Q_TEST_PATIENCE", "900")) - (time.monotonic() - STARTED))
        ready = [engine for engine, warm in zip(engines, warming, strict=True) if warm.done() and warm.result()]
        for engine in {*engines} - {*ready}:
            say(f"{engine.part} is left out: it has ended or is late, as its log shows")
            engine.close()
        for engine in sorted(ready, key=lambda engine: engine.name != "s1q"):
            figures = {"version": engine.version, "rows": engine.time_all(given[engine.name][1])}
            (results / f"rival-{engine.part}.json").write_text(json.dumps(figures, indent=1) + "\n")
            say(f"{engine.part} is timed")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
