"""What a sender, who may not read the queue, can learn from its streams' states."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from ._errors import Closed, Error, Forbidden, Unavailable
from ._link import Link, Unacknowledged, log

_LOOK_AGAIN = 30.0  # how long a stream counts as missing, so that an upgrade of the fleet is noticed
_LOOK_SHARED = 1.0

State = dict[str, Any] | None


class OptionalStream:
    """A stream that an older fleet lacks. The client does without it, and says so once."""

    def __init__(self, link: Link, stream: str, always_there: str, consequence: str) -> None:
        self._link, self._stream, self._always_there, self._consequence = link, stream, always_there, consequence
        self._found, self._missing_until = False, 0.0
        self._looking = asyncio.Lock()

    async def usable(self) -> bool:
        """A broker that does not answer, or has no queue at all yet, gets the benefit of the doubt."""
        async with self._looking:
            if self._found or time.monotonic() < self._missing_until:
                return self._found
            try:
                self._found = await self._link.stream_state(self._stream) is not None
                if not self._found and await self._link.stream_state(self._always_there) is not None:
                    self.do_without()
                    return False
            except (Unacknowledged, Forbidden):
                self._found = True
            except (Unavailable, Closed):
                pass
            return True

    def do_without(self) -> None:
        if not self._missing_until:
            log.warning("the stream %s is missing or forbidden, so %s", self._stream, self._consequence)
        self._found, self._missing_until = False, time.monotonic() + _LOOK_AGAIN


@dataclass
class Place:
    """Where the broker stored a job."""

    stream: str
    sequence: int
    left: str | None = None  # when, by the broker's clock, it was first seen to be gone from there


class Lookout:
    """Shares one look at each job stream among all the calls that wait."""

    def __init__(self, link: Link, mailboxes: str) -> None:
        self._link, self._mailboxes = link, mailboxes
        self._looks: dict[str, tuple[float, tuple[State, State] | None]] = {}
        self._looking = asyncio.Lock()

    async def _look(self, stream: str) -> tuple[State, State] | None:
        async with self._looking:
            if stream not in self._looks or time.monotonic() - self._looks[stream][0] > _LOOK_SHARED:
                try:  # the mailboxes last, since a job moves that way
                    states = await self._link.stream_state(stream), await self._link.stream_state(self._mailboxes)
                except Error:
                    states = None
                self._looks[stream] = time.monotonic(), states
            return self._looks[stream][1]

    async def has_left(self, place: Place) -> bool:
        """Whether the job is certain to have left the queue. It takes two calls to be so."""
        jobs, forwarded = await self._look(place.stream) or (None, None)
        if jobs is None:  # and nothing could be sent again either
            return False
        if jobs["messages"] and jobs["first_seq"] <= place.sequence <= jobs["last_seq"]:
            place.left = None
        elif place.left is None:
            place.left = jobs["now"]
        else:
            # A worker may have forwarded it to its model's mailbox. Times in UTC sort as text, to the second.
            return not (forwarded and forwarded["messages"] and forwarded["first_ts"][:19] <= place.left[:19])
        return False
