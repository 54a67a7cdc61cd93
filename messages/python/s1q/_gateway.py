"""A job's way through the HTTP gateway, with the outcomes and the retries that it would have on the queue."""

import asyncio
import ipaddress
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import httpx2

from ._errors import DeadlineExceeded, Error, Forbidden, InvalidJob, Overloaded, Unavailable, error_of
from ._jobs import Call, Label
from ._results import Result, decode
from ._retry import pauses_for

_CONNECT_SECONDS = 5


class Gateway:
    def __init__(self, url: str, key: str | None, retry_for: float) -> None:
        self._url, self._has_key, self._retry_for = url, bool(key), retry_for
        self._http = httpx2.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),  # each waiting job holds one
            trust_env=not _is_local(httpx2.URL(url).host),  # or the key would go to HTTP_PROXY
            verify=httpx2.create_ssl_context(),  # which follows SSL_CERT_FILE all the same
        )

    async def open(self) -> None:
        """Finds a wrong address or key at once. A gateway that has no worker yet is waited for later."""
        with suppress(Overloaded):
            response = await self._request(self._http.build_request("GET", "v1/models", timeout=4 * _CONNECT_SECONDS))
            if not response.is_success:
                raise self._explain(response)

    async def close(self) -> None:
        await self._http.aclose()

    async def exchange(self, call: Call) -> Result:
        headers = {"X-Episode-Id": call.episode, "X-Priority": "bulk" if call.bulk else "live", **call.trace}
        return decode(await self._post("v1/systemone", call.body, headers, call.deadline))

    async def withdraw(self, call: Call) -> None:
        """Closing its connection has done that."""

    async def cancel_episode(self, episode: str) -> None:
        await self._post("v1/cancel", json.dumps({"episode": episode}).encode())

    async def feedback(self, result: Result, expected: Mapping[str, Label]) -> None:
        try:
            body = json.dumps({"id": result.id, "episode": result.episode, "expected": dict(expected)}, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InvalidJob(f"the feedback cannot be written as JSON: {error}") from error
        await self._post("v1/feedback", body.encode())

    async def _post(
        self, path: str, body: bytes, headers: Mapping[str, str] | None = None, deadline: float | None = None
    ) -> bytes:
        headers = {"Content-Type": "application/json", **(headers or {})}
        pauses: Iterator[float] | None = None  # from the first failure, however long the job had waited by then
        while True:
            if deadline is not None:
                headers["X-Timeout"] = f"{max(deadline - time.monotonic(), 0.001):.3f}s"
            asked = 0.0
            try:
                response = await self._request(self._http.build_request("POST", path, content=body, headers=headers))
                if response.is_success and _is_json(response):
                    return response.content
                with suppress(ValueError):
                    asked = float(response.headers.get("Retry-After", 0))
                raise self._explain(response)
            except DeadlineExceeded:
                # The gateway holds a request for only so long. The caller's own deadline ends this task.
                pauses, pause = None, 0.05
            except Error as error:
                if pauses is None:
                    pauses, give_up = pauses_for(self._retry_for), time.monotonic() + self._retry_for
                if not error.retryable or (backoff := next(pauses, None)) is None:
                    raise
                pause = max(backoff, min(asked, give_up - time.monotonic()))
            await asyncio.sleep(pause)

    async def _request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await self._http.send(request)
        except httpx2.RequestError as error:
            raise Unavailable(f"cannot reach the gateway at {self._url}: {str(error) or repr(error)}") from error

    def _explain(self, response: httpx2.Response) -> Error:
        status = response.status_code
        if status == 401:
            advice = "does not know this key" if self._has_key else "needs a key; give key=, or set S1Q_KEY"
            return Forbidden(f"the gateway at {self._url} {advice}", "unauthorized")
        with suppress(ValueError, KeyError, TypeError):
            failure = response.json()
            if response.request.method != "GET" or status != 404:
                return error_of(failure["error"]["code"], failure["detail"])
        # A proxy answered, or another program.
        detail = f"{response.request.url} gave {status} {response.reason_phrase}"
        if status == 413:
            return InvalidJob(f"body: {detail}", "too_large")
        if status == 429:
            return Overloaded(detail, "rate_limited")
        if status == 403:
            return Forbidden(detail)
        if status in (408, 502, 503, 504):
            return Unavailable(detail)
        if response.is_redirect:
            detail += f", to {response.headers.get('Location')}"
        return Error(f"{detail}; give the address of s1q's gateway, without /v1", "not_a_gateway")


def _is_json(response: httpx2.Response) -> bool:
    return "json" in response.headers.get("Content-Type", "")


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
