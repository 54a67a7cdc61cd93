"""What the tests share. S1Q_TEST_BINARY names the s1q to start."""

import json
import os
import random
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

import s1q

ROOT = Path(__file__).parents[3]
BINARY = os.environ.get("S1Q_TEST_BINARY", ROOT / "bin/s1q")
SCREENSHOT = ROOT / "tests/testdata/screens/checkout-333x777.png"
PATIENCE = 60
DONE = {"done": s1q.Noul("Is it saved?")}
PAGES = ["Inbox", "Billing", "Orders", "Help"]


def opening(page, **fields):
    """A job whose right answer the toy knows, so that a result given to the wrong caller shows."""
    question = s1q.Choice(f"Open {page}", {name: f"Click {name}" for name in PAGES})
    return s1q.Job("\n".join(f"- Link {name}" for name in PAGES), {"next": question}, **fields)


def noise():
    """A picture that is too large to travel inside a message."""
    return Image.frombytes("RGB", (448, 448), random.Random(0).randbytes(448 * 448 * 3))


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Processes(ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def start(self, ready, *args):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("S1Q_")}
        environment |= {
            f"NATS_{user}_PASSWORD": "secret" for user in ("AGENT", "GATEWAY", "BILLING", "WORKER", "OPERATOR")
        }
        log = self.folder / f"{time.monotonic_ns()}.log"
        with log.open("w") as file:
            process = self.enter_context(subprocess.Popen([BINARY, *args], stderr=file, env=environment))
        self.callback(process.kill)
        give_up = time.monotonic() + PATIENCE
        while ready not in log.read_text():
            if process.poll() is not None or time.monotonic() > give_up:
                with self:
                    raise RuntimeError(f"{args} did not start: {log.read_text()}")
            time.sleep(0.01)
        return process


class Server(Processes):
    """The toy behind a gateway that records."""

    def __init__(self):
        super().__init__()
        self.url, self.recording = f"http://{free_address()}", self.folder / "traffic.jsonl"
        flags = "--model demo --device cpu --threads 1 --cache-bytes 16MiB --queue-partitions 1 --listen 0".split()
        flags += [
            "--http",
            self.url.removeprefix("http://"),
            "--store",
            self.folder / "store",
            "--record",
            self.recording,
        ]
        self.start("the gateway is ready", "serve", *flags)


def feedback_in(recording):
    lines = map(json.loads, recording.read_text().splitlines())
    return [line["expected"] for line in lines if line["type"] == "feedback"]
