"""The connection to the broker, and its requests."""

import asyncio
import json
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from ._errors import Closed, Error, Forbidden, InvalidJob, Overloaded, Unavailable

log = logging.getLogger("s1q")

# JetStream's error codes.
_STREAM_NOT_FOUND = 10059
_FULL = (10077, 10023, 10002)  # the stream, the server's storage, the account's
_TOO_LARGE = (10054, 10097)  # the message, its headers

_SLOW_LINK_BYTES_PER_SECOND = 64 << 10


class Unacknowledged(Unavailable):
    """A message went out, and whether the broker took it is not known."""


class Link:
    """Every reply comes to one subscription.

    nats-py's own requests would wait out their timeout when the connection drops, or the broker
    refuses their subject, and could not say which it was.
    """

    def __init__(self, domain: str | None = None) -> None:
        self.connection = Client()
        self.api = f"$JS.{domain}.API" if domain else "$JS.API"
        self._inbox = ""
        self._waiting: dict[str, tuple[str, asyncio.Future[Msg]]] = {}  # by reply subject: what was asked, if anything
        self._last_error: Exception | None = None

    async def open(self, servers: list[str], options: dict[str, Any]) -> None:
        async def on_error(error: Exception) -> None:
            self._last_error = error
            log.debug("the broker's connection: %r", error)
            for subject, reply in self._waiting.values():
                if subject and f'violation for publish to "{subject.lower()}"' in str(error).lower():
                    _fail(reply, Forbidden(f"the broker does not let this user publish to {subject}"))
            if callback := options.get("error_cb"):
                await callback(error)

        async def on_disconnect() -> None:
            for subject, reply in self._waiting.values():
                if subject:
                    _fail(reply, Unacknowledged("the connection to the broker was lost"))
            if callback := options.get("disconnected_cb"):
                await callback()

        # A broker that is absent at the start is reported at once. One that is lost later is waited for.
        settings: dict[str, Any] = {"name": "s1q", "reconnect_time_wait": 0.25, **options}
        settings |= {"max_reconnect_attempts": 1, "error_cb": on_error, "disconnected_cb": on_disconnect}
        try:
            await self.connection.connect(servers, **settings)
        except (nats.errors.Error, OSError, asyncio.TimeoutError) as error:
            cause = self._last_error or error
            reason = str(cause) or repr(cause)
            if isinstance(cause, ConnectionResetError | BrokenPipeError):  # which often hides the broker's own words
                reason += "; it hangs up like that on a wrong user or password"
            hosts = ", ".join(server.rpartition("@")[2] for server in servers)  # without passwords
            raise Unavailable(f"cannot connect to the broker at {hosts}: {reason}") from error
        self.connection.options["max_reconnect_attempts"] = options.get("max_reconnect_attempts", -1)
        self._inbox = self.connection.new_inbox() + "."
        await self.connection.subscribe(self._inbox + "*", cb=self._deliver)

    async def close(self) -> None:
        if self._inbox:
            with suppress(nats.errors.Error, OSError):
                await self.connection.close()

    async def _deliver(self, message: Msg) -> None:
        _, reply = self._waiting.get(message.subject, ("", None))
        if reply is not None and not reply.done():
            reply.set_result(message)

    @contextmanager
    def expect(self, asked: str = "") -> Iterator[tuple[str, asyncio.Future[Msg]]]:
        """Gives a new reply subject, and the first message to arrive there."""
        subject, reply = self._inbox + uuid.uuid4().hex, asyncio.get_running_loop().create_future()
        self._waiting[subject] = asked, reply
        try:
            yield subject, reply
        finally:
            del self._waiting[subject]
            if not reply.cancel():
                reply.exception()  # which nobody may have read

    async def publish(
        self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None, reply: str = ""
    ) -> None:
        if self.connection.is_closed:
            raise Closed
        if not self.connection.is_connected:  # it would keep the message, and send it long after we gave up
            raise Unavailable("the connection to the broker is down")
        try:
            await self.connection.publish(subject, data, reply, headers)
        except nats.errors.MaxPayloadError as error:
            raise InvalidJob("body: the broker takes no message this large", "too_large") from error
        except (nats.errors.Error, OSError) as error:
            raise Unacknowledged(f"sending to the broker: {error!r}") from error

    async def request(self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None) -> Msg:
        with self.expect(subject) as (reply_subject, reply):
            await self.publish(subject, data, headers, reply_subject)
            await asyncio.wait([reply], timeout=2 + len(data) / _SLOW_LINK_BYTES_PER_SECOND)
            if not reply.done():
                raise Unacknowledged("the broker did not answer")
            message = reply.result()
        if (message.headers or {}).get("Status") == "503":
            raise Unavailable(f"no stream takes {subject}; start a worker, or check the namespace")
        return message

    async def store(self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None) -> int:
        """Makes one attempt to put a message in its stream, and returns its sequence there."""
        acknowledgement = json.loads((await self.request(subject, data, headers)).data)
        if "error" in acknowledgement:
            raise _explain(acknowledgement["error"])
        return int(acknowledgement["seq"])

    async def stream_state(self, name: str) -> dict[str, Any] | None:
        """Returns None if there is no such stream. The broker's time is added as "now"."""
        info = json.loads((await self.request(f"{self.api}.STREAM.INFO.{name}")).data)
        if "error" not in info:
            return dict(info["state"], now=info["ts"])
        if info["error"].get("err_code") == _STREAM_NOT_FOUND:
            return None
        raise _explain(info["error"])


def _fail(reply: asyncio.Future[Msg], error: Error) -> None:
    if not reply.done():
        reply.set_exception(error)


def _explain(refusal: dict[str, Any]) -> Error:
    code, reason = refusal.get("err_code"), refusal.get("description")
    if code in _FULL or refusal.get("code") == 429:
        return Overloaded(f"the queue is full ({reason}); send the job again later")
    if code in _TOO_LARGE:
        return InvalidJob(f"body: the broker refused the message: {reason}", "too_large")
    return Unavailable(f"the broker refused the request: {reason}")
