"""Everything that touches Playwright. Each call goes through `finished`, so one text serves both of its APIs."""

import inspect
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import Error as BrowserError

from ._model import Action, Node, Screen
from ._secrets import SECRET_WORDS

_READ = files(__package__).joinpath("read.js").read_text(encoding="utf-8")
_ELEMENT = "index => window[Symbol.for('s1q')].elements[index]"
_IS_SHOWN = "frame => window[Symbol.for('s1q')].frames.has(frame)"
_QUIET = """() => new Promise(done => {
    const stop = () => { observer.disconnect(); done() };
    let timer = setTimeout(stop, 50);
    const observer = new MutationObserver(() => { clearTimeout(timer); timer = setTimeout(stop, 50) });
    observer.observe(document, {subtree: true, childList: true, characterData: true});
    setTimeout(stop, 1000);
})"""
PATIENCE = 5
"""Seconds for a control to become usable, and then for the page to come to rest."""


async def finished(call: Any) -> Any:
    return await call if inspect.isawaitable(call) else call


def origin_of(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return None
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    return f"{parts.scheme}://{host}"


async def read(page: Any) -> Screen:
    try:
        return await _read_frame(page.main_frame)
    except BrowserError:  # it was navigating
        await finished(page.wait_for_load_state())
        return await _read_frame(page.main_frame)


async def _read_frame(frame: Any) -> Screen:
    found = json.loads(await finished(frame.evaluate(_READ, SECRET_WORDS)))
    origin = origin_of(frame.url)  # the browser's word for it, since a page can say anything
    nodes = [Node(**node, frame=frame, origin=origin) for node in found["nodes"]]
    for child in frame.child_frames:
        with suppress(BrowserError):  # frames come and go
            if child.url and await finished(frame.evaluate(_IS_SHOWN, await finished(child.frame_element()))):
                nodes += (await _read_frame(child)).nodes
    return Screen(nodes, found["title"], frame.url, found["continues"])


async def perform(tabs: list[Any], action: Action, text: str | None) -> None:
    """Acts on the latest reading of the last tab, and waits for the effects. A tab that opens is added."""
    page, control = tabs[-1], action.control
    with _listening(tabs) as requests:
        if control is None:
            await finished(page.evaluate("scrollBy({top: 0.9 * innerHeight, behavior: 'instant'})"))
        else:
            element = await finished(control.frame.evaluate_handle(_ELEMENT, control.element))
            if origin_of(control.frame.url) != control.origin:
                raise BrowserError("the page has gone to another site")
            await _use(element, action, text)
        give_up = time.monotonic() + PATIENCE
        while time.monotonic() < give_up and not tabs[-1].is_closed():
            latest = tabs[-1]
            was_busy = bool(requests or control and control.opens_tab and latest is page)
            with suppress(BrowserError):  # it navigated meanwhile, so look again
                await finished(latest.wait_for_load_state("domcontentloaded", timeout=1000 * PATIENCE))
                await finished(latest.evaluate(_QUIET))
                if not was_busy and not requests and latest is tabs[-1]:
                    break


async def _use(element: Any, action: Action, text: str | None) -> None:
    timeout = 1000 * PATIENCE
    try:
        match action.verb:
            case "fill":
                await finished(element.fill(text, timeout=timeout))
            case "select":
                await finished(element.select_option(index=await _selection(element, action), timeout=timeout))
            case "enter":
                await finished(element.press("Enter", timeout=timeout))
            case _:
                await finished(element.click(timeout=timeout))
    finally:
        with suppress(BrowserError):
            await finished(element.dispose())


async def _selection(element: Any, action: Action) -> list[int | None]:
    """A list that takes several options keeps those that it has."""
    held = await finished(element.evaluate("list => list.multiple ? [...list.selectedOptions].map(o => o.index) : []"))
    return [*held, action.option]


@contextmanager
def _listening(tabs: list[Any]) -> Iterator[set[Any]]:
    """Gives the requests that an action has started and that are still open, and notes the tabs that it opens."""
    page, requests = tabs[-1], set[Any]()

    def started(request: Any) -> None:
        if request.resource_type in ("document", "fetch", "xhr"):
            requests.add(request)

    def ended(request: Any) -> None:
        requests.discard(request)

    def opened(tab: Any) -> None:
        tabs.append(tab)

    listeners = {"request": started, "requestfinished": ended, "requestfailed": ended, "popup": opened}
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        yield requests
    finally:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
