"""Turns a client's arguments into its route: the queue itself, or the gateway in front of it."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol
from urllib.parse import urlsplit

from ._jobs import Call, Label
from ._queue import Queue
from ._results import Result


class Route(Protocol):
    async def open(self) -> None: ...
    async def close(self) -> None: ...
    async def exchange(self, call: Call) -> Result: ...
    async def withdraw(self, call: Call) -> None: ...
    async def cancel_episode(self, episode: str) -> None: ...
    async def feedback(self, result: Result, expected: Mapping[str, Label]) -> None: ...


def over_http(url: str, key: str | None, retry_for: float) -> Callable[[], Route]:
    from ._gateway import Gateway  # here, so that a client of the queue does not wait for the HTTP library to load

    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0 or "@" in parts.netloc or parts.query or "," in parts.netloc:
        raise ValueError("a gateway's address is http://HOST:PORT, for one host; give its key as key=")
    key = (key or os.environ.get("S1Q_KEY") or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("the key must be one line of ASCII")
    return partial(Gateway, url.rstrip("/").removesuffix("/v1"), key, retry_for)


def over_nats(
    url: str,
    namespace: str | None,
    domain: str | None,
    team: str | None,
    nats_options: Mapping[str, Any] | None,
    retry_for: float,
) -> Callable[[], Route]:
    servers = [part if "://" in part else "nats://" + part for part in map(str.strip, url.split(","))]
    namespace = namespace or os.environ.get("S1Q_NAMESPACE") or "s1q"
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,31}", namespace):
        raise ValueError(f"the namespace {namespace!r} must be 1 to 32 of a-z, 0-9, _ and -")
    domain = domain or os.environ.get("S1Q_NATS_DOMAIN")
    if domain and re.search(r"[.*>\s]", domain):
        raise ValueError(f"the JetStream domain {domain!r} must be one word, without dots or wildcards")
    options = dict(nats_options or {})
    team = team or os.environ.get("S1Q_TEAM")
    if team == "default":  # its subjects and inboxes have no name in them
        team = None
    if team:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", team):
            raise ValueError(f"the team {team!r} must be 1 to 128 of A-Z, a-z, 0-9, _ and -")
        options["inbox_prefix"] = f"_INBOX_S1Q.team.{team}"
    return partial(Queue, servers, options, namespace, domain, team, retry_for)
