"""A job's way through the queue, as docs/clients.md describes it and the Go client takes it."""

import asyncio
import base64
import hashlib
import json
import math
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from nats.aio.msg import Msg

from ._errors import Error, Forbidden, Overloaded, Unavailable
from ._jobs import Call, Label
from ._link import Link, Unacknowledged
from ._results import Result, decode
from ._retry import pauses_for, retry
from ._streams import Lookout, Place

MAX_INLINE_BYTES = 256 << 10
_CHUNK_BYTES = 512 << 10
_FIRST_LOOK, _LONGEST_LOOK = 0.25, 4.0
_BODY_KEPT = 20 * 60  # workers reclaim a body that no job has named for twice as long, as behind a full queue


class Queue:
    def __init__(
        self,
        servers: list[str],
        options: dict[str, Any],
        namespace: str,
        domain: str | None,
        team: str | None,
        retry_for: float,
    ) -> None:
        self._servers, self._options = servers, options
        self._link, self._namespace, self._retry_for = Link(domain), namespace, retry_for
        # A team's name ends the subjects that it publishes to, and starts those of its results.
        self._suffix, self._results = (f".team.{team}", f"team.{team}") if team else ("", "stored")
        self._lookout = Lookout(self._link, self._asset("routed"))

    async def open(self) -> None:
        await self._link.open(self._servers, self._options)

    async def close(self) -> None:
        await self._link.close()

    def _asset(self, name: str, bulk: bool = False) -> str:
        return f"{self._namespace}_{name}{'_bulk' if bulk else ''}".upper()

    async def exchange(self, call: Call) -> Result:
        """Sends the job again if it vanishes, or if a worker finds its model's queue full."""
        headers = {"Content-Type": "application/json", "S1q-Reply-Early": "true", **call.trace}
        if call.deadline is not None:
            left = timedelta(seconds=call.deadline - time.monotonic())
            headers["S1q-Deadline"] = (datetime.now(timezone.utc) + left).isoformat()
        if not call.is_named:
            headers["S1q-New-Id"] = "true"
        pauses = pauses_for(self._retry_for)
        while True:
            with self._link.expect() as (reply_subject, reply):
                # One message id for every attempt to publish, so that the broker keeps one copy.
                message_id = uuid.uuid4().hex
                place = await self._publish(call, headers | {"Nats-Msg-Id": message_id, "S1q-Reply": reply_subject})
                result = await self._await_result(call, message_id, place, reply)
            if result is None:
                continue
            try:
                return decode(result)
            except Overloaded:
                if (pause := next(pauses, None)) is None:
                    raise
            await asyncio.sleep(pause)

    async def _publish(self, call: Call, headers: dict[str, str]) -> Place:
        bulk = call.bulk
        subject = f"{self._namespace}.{'bulk' if bulk else 'job'}.{call.kind}.{call.episode}.{call.id}{self._suffix}"
        store = self._asset("bodies", bulk)
        # Half of a small max_payload leaves room for headers, and for a worker's.
        large, uploaded = len(call.body) > min(MAX_INLINE_BYTES, self._half_a_message()), -math.inf
        call.may_be_stored = False

        async def attempt() -> int:
            nonlocal uploaded
            if large and not call.may_be_stored and time.monotonic() - uploaded > _BODY_KEPT:
                headers["S1q-Object"], uploaded = await self._upload(store, call.body), time.monotonic()
            before, call.may_be_stored = call.may_be_stored, True
            try:
                return await self._link.store(subject, b"" if large else call.body, headers)
            except Error as error:
                call.may_be_stored = before or isinstance(error, Unacknowledged)
                raise

        try:
            return Place(self._asset(call.kind, bulk), await retry(self._retry_for, attempt))
        finally:
            if "S1q-Object" in headers and not call.may_be_stored:
                await self._discard(store, headers["S1q-Object"])

    def _half_a_message(self) -> int:
        return max(self._link.connection.max_payload // 2, 1024)

    async def _upload(self, store: str, body: bytes) -> str:
        """Stores a large body, all of it or none, and returns its name. The worker removes it.

        nats-py's own put cleans up after a full store with a purge, which senders may not do.
        """
        name = uuid.uuid4().hex
        # A chunk reaches the worker in base64, and must still fit in a message.
        size = min(_CHUNK_BYTES, self._half_a_message())
        starts = range(0, len(body), size)
        digest = "SHA-256=" + base64.urlsafe_b64encode(hashlib.sha256(body).digest()).decode()
        info = {"name": name, "bucket": store, "nuid": name, "size": len(body), "chunks": len(starts), "digest": digest}
        try:
            for start in starts:
                await self._link.store(f"$O.{store}.C.{name}{self._suffix}", body[start : start + size])
            spelled = base64.urlsafe_b64encode(name.encode()).decode()
            description = f"C.{spelled}.info{self._suffix}" if self._suffix else f"M.{spelled}"
            await self._link.store(f"$O.{store}.{description}", json.dumps(info).encode())
        except BaseException:
            await self._discard(store, name)
            raise
        return name

    async def _discard(self, store: str, name: str) -> None:
        """Replaces the chunks of a body that no job names with one empty message."""
        with suppress(Error):  # at worst, they stay until they expire
            await self._link.publish(f"$O.{store}.C.{name}{self._suffix}", headers={"Nats-Rollup": "sub"})

    async def _await_result(
        self, call: Call, message_id: str, place: Place, reply: asyncio.Future[Msg]
    ) -> bytes | None:
        """Returns None if the broker has neither the job nor its result, as after the loss of its store.

        A reply is lost if either end is disconnected just then, so this looks for the stored result too.
        """
        pause = _FIRST_LOOK
        while True:
            await asyncio.wait([reply], timeout=pause)
            if reply.done():
                return reply.result().data
            # A result is stored before its job leaves the queue, so the queue is looked at first.
            left = pause == _LONGEST_LOOK and await self._lookout.has_left(place)
            with suppress(Unavailable, Forbidden):
                if (stored := await self._stored_result(call, message_id)) or left and not reply.done():
                    return stored
            pause = min(2 * pause, _LONGEST_LOOK)

    async def _stored_result(self, call: Call, message_id: str) -> bytes | None:
        stored = f"{self._namespace}.{self._results}.{call.episode}.{call.id}"
        found = await self._link.request(f"{self._link.api}.DIRECT.GET.{self._asset('results')}.{stored}")
        # The result of an earlier use of the id does not count: other weights may have given it.
        return found.data if (found.headers or {}).get("S1q-Job-Msg-Id") == message_id else None

    async def withdraw(self, call: Call) -> None:
        with suppress(Error):  # at worst, the job is computed for nobody
            await self._link.publish(f"{self._namespace}.cancel.{call.episode}.{call.id}{self._suffix}")

    async def feedback(self, result: Result, expected: Mapping[str, Label]) -> None:
        raise Error("only a gateway records jobs, so feedback needs a client with an http:// address", "not_recording")

    async def cancel_episode(self, episode: str) -> None:
        """The mark gives the time of each stream's last job, so that no two clocks need agree."""
        link = self._link
        names = [self._asset(kind, bulk) for bulk in (False, True) for kind in ("text", "image")]
        states = await retry(self._retry_for, lambda: asyncio.gather(*map(link.stream_state, names)))
        mark = {name: state["last_ts"] for name, state in zip(names, states, strict=True) if state}
        subject = f"{self._namespace}.cancel.{episode}{self._suffix}"
        await retry(self._retry_for, lambda: link.store(subject, json.dumps(mark).encode()))
