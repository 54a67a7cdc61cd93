import asyncio
import threading
from collections import deque
from collections.abc import Coroutine, Generator, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ._client import LOOK_AHEAD, AsyncClient, places_for
from ._errors import Closed
from ._jobs import Job, Label, Priority, name_or_new
from ._results import Outcome, Result

T = TypeVar("T")


class Client:
    """AsyncClient for code that blocks, run on a thread of its own. Any number of threads may share one."""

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
        """Connects, or raises Unavailable. A gateway that refuses the key raises Forbidden.

        url: a gateway's http:// or https:// address; or the broker, or several with commas between.
            By default S1Q_NATS, or else this machine's broker.
        key: for a gateway, where it also names the team. By default S1Q_KEY.
        namespace: the fleet's. By default S1Q_NAMESPACE, or else "s1q".
        domain: the JetStream domain that has the queue, for a leaf node. By default S1Q_NATS_DOMAIN.
        team: whose jobs, episodes and results these are. By default S1Q_TEAM, or else the default team.
        model, priority: for the jobs that name none.
        retry_for: how many seconds to keep offering a job to a queue that is full or out of reach.
        nats_options: for nats.connect, such as tls, or user_credentials, which needs the extra `nkeys`.
        """
        self._client = AsyncClient(
            url,
            key=key,
            namespace=namespace,
            domain=domain,
            team=team,
            model=model,
            priority=priority,
            retry_for=retry_for,
            nats_options=nats_options,
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="s1q", daemon=True)
        self._lock, self._closed = threading.Lock(), False
        self._thread.start()
        try:
            self._run(self._client.__aenter__())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Makes waiting and later calls raise Closed. Jobs already sent still run."""
        with self._lock:
            if self._closed or not self._thread.is_alive():
                return
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._wind_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _wind_down(self) -> None:
        await self._client.close()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            _, left = await asyncio.wait(others, timeout=5)  # each caller gets its Closed
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if not self._thread.is_alive() and not self._closed:
            work.close()
            raise Closed("a client does not survive a fork; make a new one in this process")
        with self._lock:
            if self._closed:
                work.close()
                raise Closed
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._start(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def decide(self, job: Job, *, timeout: float | None = None) -> Result:
        """See AsyncClient.decide. Ctrl-C withdraws the job, unless it has an id."""
        return self._run(self._client.decide(job, timeout=timeout))

    def decide_all(
        self, jobs: Iterable[Job], *, concurrency: int = 64, timeout: float | None = None
    ) -> Generator[Outcome, None, None]:
        """See AsyncClient.decide_all. The jobs are read on the caller's thread."""
        places, in_order = places_for(concurrency), deque[Future[Outcome]]()

        def first() -> Outcome:
            outcome = in_order[0].result()  # it stays listed meanwhile, to be cancelled after Ctrl-C
            in_order.popleft()
            return outcome

        try:
            for job in jobs:
                in_order.append(self._start(self._client._outcome(job, timeout, places)))
                while in_order and (in_order[0].done() or len(in_order) >= LOOK_AHEAD * concurrency):
                    yield first()
            while in_order:
                yield first()
        finally:
            for future in reversed(in_order):  # or each would hand its place to the next
                with suppress(RuntimeError):  # the loop has been closed
                    future.cancel()

    def feedback(self, result: Result, expected: Mapping[str, Label], *, timeout: float | None = None) -> None:
        """See AsyncClient.feedback."""
        self._run(self._client.feedback(result, expected, timeout=timeout))

    def episode(self, name: str | None = None) -> "Episode":
        """Returns a handle on one run of an agent, under a new name unless you give one. It sends nothing."""
        return Episode(self, name_or_new("episode", name))


@dataclass(frozen=True)
class Episode:
    """Its jobs go to the same worker, which has the start of their prompts in its cache."""

    client: Client
    name: str

    def decide(self, job: Job, *, timeout: float | None = None) -> Result:
        """Client.decide for a step of this episode, whatever job.episode says."""
        return self.client.decide(replace(job, episode=self.name), timeout=timeout)

    def cancel(self) -> None:
        """Withdraws the jobs that the episode has sent so far, from any client. Later ones run."""
        self.client._run(self.client._client._cancel(self.name))
