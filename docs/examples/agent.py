"""Ask s1q for decisions with nothing but nats-py (pip install nats-py).

Usage: python agent.py [SCREENSHOT]
NATS_URL names the broker, if it is not on this machine.
"""

import asyncio
import base64
import hashlib
import json
import mimetypes
import os
import sys
import uuid
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import nats
from nats.aio.client import Client

MAX_INLINE_BYTES = 256 * 1024
TIMEOUT_SECONDS = 60


async def decide(connection: Client, kind: str, episode: str, job: dict[str, Any]) -> dict[str, Any]:
    """Send one job, of the kind "text" or "image", and return its answers."""
    jetstream = connection.jetstream()
    job_id = uuid.uuid4().hex
    body = json.dumps(job).encode()
    digest = hashlib.sha256(body).hexdigest()
    deadline = datetime.now(timezone.utc) + timedelta(seconds=TIMEOUT_SECONDS)
    headers = {"Nats-Msg-Id": job_id, "S1q-Deadline": deadline.isoformat()}
    if len(body) > MAX_INLINE_BYTES:
        bodies = await jetstream.object_store("S1Q_BODIES")
        await bodies.put(job_id, body)
        headers["S1q-Object"] = job_id
        body = b""

    # Subscribe first: the result can come before the publish returns.
    results = await connection.subscribe(f"s1q.result.{episode}.{job_id}")
    try:
        # A JetStream publish raises when the queue is full. A core publish would lose the job.
        await jetstream.publish(f"s1q.job.{kind}.{episode}.{job_id}", body, headers=headers)
        try:
            data = (await results.next_msg(timeout=TIMEOUT_SECONDS)).data
        except nats.errors.TimeoutError:
            # A result that was sent while we were disconnected is still stored.
            stored = await jetstream.get_last_msg("S1Q_RESULTS", f"s1q.stored.{episode}.{job_id}", direct=True)
            data = stored.data or b""
    finally:
        await results.unsubscribe()

    result = json.loads(data)
    if "error" in result:
        raise RuntimeError(f"{result['error']['code']}: {result['detail']}")
    if result["x_s1q"]["request_sha256"] != digest:
        raise RuntimeError("the result belongs to another job")
    return dict(result["answers"])


def screenshot_state(path: Path) -> dict[str, str]:
    media_type = mimetypes.guess_type(path)[0] or "image/png"
    return {"image": f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"}


async def main() -> None:
    connection = await nats.connect(os.environ.get("NATS_URL", "nats://127.0.0.1:4222"))
    # One name for all the steps of a run keeps them on the worker that has their prompts cached.
    episode = uuid.uuid4().hex
    options = {"inbox": "Click Inbox", "billing": "Click Billing", "help": "Click Help", "none": "Abstain"}
    questions = {"next": {"type": "choice", "instructions": "Open Billing", "criteria": options}}
    states: dict[str, Any] = {"text": "- Link Inbox\n- Link Billing\n- Link Help"}
    if len(sys.argv) > 1:
        states["image"] = screenshot_state(Path(sys.argv[1]))
    try:
        for kind, state in states.items():
            answer = (await decide(connection, kind, episode, {"state": state, "questions": questions}))["next"]
            print(f"{kind}: {answer['choice']} (p = {answer['probabilities'][answer['choice']]:.3f})")
    finally:
        await connection.close()


if __name__ == "__main__":
    asyncio.run(main())
