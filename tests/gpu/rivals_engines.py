"""How the stage rivals starts each engine, and asks it. A part is ENGINE-PRECISION-SETTING."""

import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rivals_rows import Row

from jobs import Json


@dataclass
class Reply:
    ms: float
    answers: list[list[float]]  # each question's probabilities
    usage: Any


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Engine:
    """A server with the route /v1/systemone."""

    def __init__(self, part: str, results: Path, model: Path) -> None:
        self.part, self.model, self.port = part, model, free_port()
        self.name, self.precision, self.setting = part.split("-")
        self.program = os.environ[f"S1Q_TEST_{self.name.upper()}"]
        with (results / f"rival-{part}.log").open("w") as log:
            command = [self.program, *map(str, self.arguments())]
            environment = os.environ | {"PYTHONPATH": "", "HF_HUB_OFFLINE": "1"}
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
        self.group = self.process.pid  # with the processes that it starts

    def arguments(self) -> list[Any]:
        raise NotImplementedError

    def version(self) -> str:
        script = f"from importlib.metadata import version as v; print(v('{self.name}'), 'on PyTorch', v('torch'))"
        return subprocess.check_output([self.program, "-c", script], text=True).strip()

    def takes(self, row: Row) -> bool:
        return self.setting in row.settings[self.name]

    @staticmethod
    def prepared(model: Path, rows: list[Row]) -> list[Row]:  # noqa: ARG004
        return rows

    def close(self) -> None:
        if self.group:
            with suppress(ProcessLookupError):
                os.killpg(self.group, signal.SIGKILL)
        self.group = 0
        self.process.wait()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)  # a first job may compile

    def post(self, connection: http.client.HTTPConnection, request: Any) -> tuple[float, Any]:
        body = json.dumps(request).encode()
        started = time.perf_counter()
        connection.request("POST", "/v1/systemone", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        reply, ms = response.read(), 1000 * (time.perf_counter() - started)
        if response.status != http.HTTPStatus.OK:
            raise http.client.HTTPException(f"{response.status}: {reply[:300]!r}")
        return ms, json.loads(reply)

    def ask(self, connection: http.client.HTTPConnection, job: Json) -> Reply:
        ms, reply = self.post(connection, job)
        answers = [
            [reply["answers"][name]["probabilities"][option] for option in question["criteria"]]
            for name, question in job["questions"].items()
        ]
        return Reply(ms, answers, reply.get("usage"))

    def ask_together(self, jobs: list[Json], clients: int) -> Reply:
        waiting, replies = enumerate(jobs), dict[int, Reply]()

        def client(_: int) -> None:
            with closing(self.connect()) as connection:
                for index, job in waiting:
                    replies[index] = self.ask(connection, job)

        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(client, range(clients)))
        ms = 1000 * (time.perf_counter() - started)
        return Reply(ms, [answer for index in sorted(replies) for answer in replies[index].answers], replies[0].usage)


class S1q(Engine):
    def arguments(self) -> list[Any]:
        self.store = tempfile.TemporaryDirectory(dir=self.model.parent)
        ports = ["--listen", f"127.0.0.1:{free_port()}", "--http", f"127.0.0.1:{self.port}"]
        setting = (
            ["--cache-bytes", "4GiB"] if self.setting == "cached" else ["--cache-bytes", 0, "--batch-tokens", 8192]
        )
        return [
            "serve",
            "--model",
            self.model,
            "--store",
            self.store.name,
            "--precision",
            self.precision,
            *ports,
            *setting,
        ]

    def version(self) -> str:
        return subprocess.check_output([self.program, "version"], text=True).splitlines()[0]


class Flide(Engine):
    def arguments(self) -> list[Any]:
        """Front ends are for many clients. They slow one client, most of all its screenshots."""
        setting = ["--session-cache-gb", 2] if self.setting == "cached" else ["--frontends", 2]
        precision = ["--quantize", "fp8"] if self.precision == "fp8" else []
        address = ["--host", "127.0.0.1", "--port", self.port]
        return ["-m", "flide.cli", "serve", "--model", self.model, *address, *setting, *precision]


class Vllm(Engine):
    """It is given tokens, and keeps its own time."""

    def arguments(self) -> list[Any]:
        return ["tests/gpu/rivals_vllm.py", self.model, self.port, self.precision, self.setting]

    def ask(self, connection: http.client.HTTPConnection, job: Json) -> Reply:
        return Reply(**self.post(connection, [job])[1])

    def ask_together(self, jobs: list[Json], clients: int) -> Reply:  # noqa: ARG002
        with closing(self.connect()) as connection:
            return Reply(**self.post(connection, jobs)[1])

    @staticmethod
    def prepared(model: Path, rows: list[Row]) -> list[Row]:
        from chat_prompts import ChatPrompter  # slow to import, so the engines start first

        prompter = ChatPrompter(model)
        label_id = prompter.label_id  # it would tokenize the whole prompt twice for each label
        prompter.label_id = lambda chat, label: label_id(chat[-30:], label)  # type: ignore[method-assign]

        def tokenized(job: Json) -> Json:
            images = job.get("images", [])  # vLLM repeats a picture's one token itself
            prompts = [prompter.token_ids(job, asked, [1] * len(images)) for asked in job["questions"].values()]
            return {"prompts": prompts, "images": images}

        return [replace(row, jobs=[*map(tokenized, row.jobs)]) for row in rows]


ENGINES: dict[str, type[Engine]] = {"s1q": S1q, "flide": Flide, "vllm": Vllm}
