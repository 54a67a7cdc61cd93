import asyncio
import math
import os
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Coroutine, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ._errors import Closed, DeadlineExceeded, Error, InvalidJob
from ._jobs import Call, Job, Label, Priority, encode, name_or_new, pictures_of
from ._results import Outcome, Result
from ._routes import Route, over_http, over_nats

T = TypeVar("T")

LOOK_AHEAD = 4
"""How many outcomes for each job in flight may wait behind a slow one."""


class AsyncClient:
    """A client for asyncio. One is enough for an event loop. It connects when it is first used."""

    def __init__(
        self,
        url: str | None = None,
        *,
        key: str | None = None,
        namespace: str | None = None,
        domain: str | None = None,
        team: str | None = None,
        model: str | None = None,
        priority: Priority = "live",
        retry_for: float = 15,
        nats_options: Mapping[str, Any] | None = None,
    ) -> None:
        """The arguments are those of Client."""
        url = (url or os.environ.get("S1Q_NATS") or "nats://127.0.0.1:4222").strip()
        if url.lower().startswith(("http://", "https://")):
            for_nats = {"namespace": namespace, "domain": domain, "team": team, "nats_options": nats_options}
            if given := [name for name, value in for_nats.items() if value]:
                raise ValueError(f"{given[0]} is for a broker; a gateway has its own, and takes only a key")
            self._new_route = over_http(url, key, retry_for)
        elif key:
            raise ValueError("a key is for a gateway, whose address starts with http:// or https://")
        else:
            self._new_route = over_nats(url, namespace, domain, team, nats_options, retry_for)
        self._model, self._priority = model, priority
        self._latest_route: Route | None = None
        self._opening: asyncio.Task[Route] | None = None
        self._working: set[asyncio.Task[Any]] = set()
        self._withdrawing: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> "AsyncClient":
        await self._route()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _route(self) -> Route:
        if self._closed:
            raise Closed
        opening = self._opening
        if opening is None or opening.done() and opening.exception():
            opening = self._opening = asyncio.create_task(self._open())
        return await asyncio.shield(opening)  # others may be waiting for it too

    async def _open(self) -> Route:
        route = self._latest_route = self._new_route()
        try:
            await route.open()
        except Error:
            await route.close()
            raise
        return route

    async def close(self) -> None:
        """Makes waiting and later calls raise Closed. Jobs already sent still run."""
        self._closed = True
        for task in self._working:
            _stop(task)
        # In this order, since a call that was cancelled just now has yet to start its withdrawal.
        for tasks in (self._working, self._withdrawing, {self._opening} if self._opening else set()):
            if tasks:
                await asyncio.wait(tasks, timeout=5)
        if self._latest_route:
            await self._latest_route.close()

    async def decide(self, job: Job, *, timeout: float | None = None) -> Result:
        """Sends a job and waits for its answers, or raises an Error.

        The timeout, in seconds, goes with the job as its deadline. Without one, this waits until a worker
        answers. Cancelling the call withdraws the job, unless it has an id.
        """
        call = self._call_for(job, timeout)
        try:
            return await self._within(timeout, self._send(replace(job, model=job.model or self._model), call))
        except asyncio.CancelledError:
            if call.may_be_stored and job.id is None and self._opening:
                _keep(self._withdrawing, asyncio.create_task(self._opening.result().withdraw(call)))
            raise

    def _call_for(self, job: Job, timeout: float | None) -> Call:
        priority = job.priority or self._priority
        if priority not in ("live", "bulk"):
            raise InvalidJob(f'priority: must be "live" or "bulk", not {priority!r}')
        kind = "image" if pictures_of(job) else "text"
        call = Call(kind, priority == "bulk", name_or_new("episode", job.episode), name_or_new("id", job.id))
        call.is_named = job.id is not None
        if timeout is not None and timeout != math.inf:
            call.deadline = time.monotonic() + timeout
        for name, value in (("traceparent", job.traceparent), ("tracestate", job.tracestate)):
            if value:
                if not value.isprintable():
                    raise InvalidJob(f"{name}: must be one line")
                call.trace[name] = value
        return call

    async def _send(self, job: Job, call: Call) -> Result:
        # Reading or compressing a picture would hold up every other task.
        call.body = await asyncio.to_thread(encode, job) if call.kind == "image" else encode(job)
        return await (await self._route()).exchange(call)

    async def _within(self, timeout: float | None, work: Coroutine[Any, Any, T]) -> T:
        """Runs work until the timeout, the client's closing or the caller's cancellation."""
        task: asyncio.Task[T] = _keep(self._working, asyncio.create_task(work))
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            _stop(task)
        if not task.done():
            raise DeadlineExceeded("no result came before the deadline")
        if task.cancelled():
            raise Closed
        return task.result()

    async def _outcome(self, job: Job, timeout: float | None, places: asyncio.Semaphore) -> Outcome:
        async with places:
            try:
                return Outcome(job, result=await self.decide(job, timeout=timeout))
            except Closed:
                raise
            except Error as error:
                return Outcome(job, error=error)

    async def decide_all(
        self, jobs: Iterable[Job] | AsyncIterable[Job], *, concurrency: int = 64, timeout: float | None = None
    ) -> AsyncGenerator[Outcome, None]:
        """Decides jobs, at most concurrency at a time, and yields their outcomes in the jobs' order.

        It reads jobs only a little ahead, so there may be no end to them. The timeout is each job's own,
        from when it is sent. Leaving the loop withdraws the jobs in flight.
        """
        places, started = places_for(concurrency), set[asyncio.Task[Outcome]]()
        in_order: asyncio.Queue[asyncio.Task[Outcome] | None] = asyncio.Queue()
        room = asyncio.Semaphore(LOOK_AHEAD * concurrency)

        async def read() -> None:
            try:
                async for job in jobs if isinstance(jobs, AsyncIterable) else _each(jobs):
                    await room.acquire()
                    in_order.put_nowait(_keep(started, asyncio.create_task(self._outcome(job, timeout, places))))
            finally:
                in_order.put_nowait(None)

        reader = asyncio.create_task(read())
        try:
            while task := await in_order.get():
                yield await task
                room.release()
            await reader  # for what the jobs' source raised
        finally:
            unfinished = [reader, *started]
            for each in unfinished:
                each.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)

    async def feedback(self, result: Result, expected: Mapping[str, Label], *, timeout: float | None = None) -> None:
        """Gives the right answers to some of a job's questions, by their keys, for the gateway's recording.

        It raises an Error with the code not_recording over NATS, or if the gateway has no --record.
        """
        await self._within(timeout, (await self._route()).feedback(result, expected))

    def episode(self, name: str | None = None) -> "AsyncEpisode":
        """Returns a handle on one run of an agent, under a new name unless you give one. It sends nothing."""
        return AsyncEpisode(self, name_or_new("episode", name))

    async def _cancel(self, episode: str) -> None:
        await self._within(None, (await self._route()).cancel_episode(episode))


@dataclass(frozen=True)
class AsyncEpisode:
    """Its jobs go to the same worker, which has the start of their prompts in its cache."""

    client: AsyncClient
    name: str

    async def decide(self, job: Job, *, timeout: float | None = None) -> Result:
        """AsyncClient.decide for a step of this episode, whatever job.episode says."""
        return await self.client.decide(replace(job, episode=self.name), timeout=timeout)

    async def cancel(self) -> None:
        """Withdraws the jobs that the episode has sent so far, from any client. Later ones run."""
        await self.client._cancel(self.name)


def places_for(concurrency: int) -> asyncio.Semaphore:
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")
    return asyncio.Semaphore(concurrency)


async def _each(jobs: Iterable[Job]) -> AsyncIterator[Job]:
    for job in jobs:
        yield job


def _keep(tasks: set[asyncio.Task[T]], task: asyncio.Task[T]) -> asyncio.Task[T]:
    def forget(_: object) -> None:
        tasks.discard(task)
        if not task.cancelled():
            task.exception()  # whoever waited for it may have left

    tasks.add(task)
    task.add_done_callback(forget)
    return task


def _stop(task: asyncio.Task[Any]) -> None:
    """Cancels until it takes: nats-py swallows a cancellation that comes while it flushes."""
    if task.cancel():
        task.get_loop().call_later(0.1, _stop, task)
