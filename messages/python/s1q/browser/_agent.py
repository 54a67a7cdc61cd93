"""The loop: read the page, ask, act. It is written once, for asyncio, and never suspends on a page that blocks."""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from playwright.async_api import Error as BrowserError
from playwright.async_api import Page as AsyncPage
from playwright.sync_api import Page

from .._blocking import Client
from .._client import AsyncClient
from .._errors import Error
from .._jobs import Choice, name_or_new
from .._results import Result
from ._actions import MORE, SCROLL, STOP, actions_of
from ._forms import FORMS, QUESTION, Form, Scene
from ._model import Action, View
from ._narrow import Relevance, choose_actions, choose_nodes
from ._page import finished, origin_of, perform, read
from ._secrets import separate
from ._task import Task
from ._words import clip

log = logging.getLogger("s1q")

MAX_OPTIONS = 26  # Cua-S1 was trained on no more
_HISTORY = 5


@dataclass(frozen=True)
class Step:
    view: View
    result: Result
    action: Action | None
    """None if the model was unsure, and no fallback chose."""
    by_fallback: bool = False
    error: str | None = None
    """Why the browser could not perform the action."""


@dataclass
class Run:
    tabs: list[Any] = field(repr=False)
    steps: list[Step] = field(default_factory=list)
    end: Literal["reached", "stopped", "unsure", "out_of_steps"] = "out_of_steps"
    """Until held; or the model or the fallback chose to stop; or neither chose; or the steps ran out."""

    @property
    def page(self) -> Any:
        """Where the run is, which is another page while a tab that it opened is open."""
        while len(self.tabs) > 1 and self.tabs[-1].is_closed():
            self.tabs.pop()
        return self.tabs[-1]


@dataclass
class _Driver:
    client: Any
    form: Form
    confidence: float
    fallback: Callable[[View], Any] | None
    timeout: float | None
    warned: bool = False

    def __post_init__(self) -> None:
        if self.form not in FORMS:
            raise ValueError(f"the form must be one of {', '.join(FORMS)}, not {self.form!r}")
        if not 0 <= self.confidence <= 1:
            raise ValueError(f"the confidence must be from 0 to 1, not {self.confidence}")
        if self.fallback and not self.confidence:
            raise ValueError("a fallback needs the confidence below which it is asked, such as confidence=0.8")

    async def run(self, page: Any, task: Task, until: Callable[[Any], Any] | None, max_steps: int) -> Run:
        run, episode = Run([page]), name_or_new("episode", None)
        while not (until and await finished(until(run.page))):
            if len(run.steps) >= max_steps:
                return run
            view, url = await _look(run, task, self.form)
            step = await self._choose(view, episode)
            if step.action and step.action.verb not in ("stop", "more"):
                step = replace(step, error=await _act(run, task, step.action, url))
            run.steps.append(step)
            if step.action in (None, STOP):
                run.end = "stopped" if step.action else "unsure"
                return run
        run.end = "reached"
        return run

    async def _choose(self, view: View, episode: str) -> Step:
        result = await finished(self.client.decide(replace(view.job, episode=episode), timeout=self.timeout))
        answer = result[QUESTION]
        if self.confidence < 1 and answer.confidence >= self.confidence:
            return Step(view, result, view.actions[view.keys.index(answer.choice)])
        chosen = await finished(self.fallback(view)) if self.fallback else None
        if chosen is None:
            return Step(view, result, None)
        labels = [action.label for action in view.actions]
        label = chosen.label if isinstance(chosen, Action) else chosen
        if label not in labels:
            raise ValueError(f"the fallback must return one of view.actions, its label or None, not {label!r:.200}")
        try:
            await finished(
                self.client.feedback(result, {QUESTION: view.keys[labels.index(label)]}, timeout=self.timeout)
            )
        except Error as error:
            if not (self.warned and error.code == "not_recording"):
                log.warning("the fallback's answer was not recorded: %s", error)
            self.warned = True
        return Step(view, result, view.actions[labels.index(label)], by_fallback=True)


def _done(steps: Sequence[Step]) -> set[str]:
    return {step.action.label for step in steps if step.action and not step.error}


async def _look(run: Run, task: Task, form: Form) -> tuple[View, str]:
    screen = await read(run.page)
    actions = offered = actions_of(screen, task, _done(run.steps))
    relevance = Relevance(task.goal, screen.nodes, actions)
    always = [SCROLL, STOP] if screen.continues else [STOP]
    if len(actions) + len(always) > MAX_OPTIONS:
        always.insert(0, MORE)
        turn = next((n for n, step in enumerate(reversed(run.steps)) if step.action != MORE), len(run.steps))
        offered = choose_actions(actions, relevance, MAX_OPTIONS - len(always), turn)
    # Typing and ticking show on the page. Only the history says that a click has happened, or that an action failed.
    history = [
        step.action.label + (" (failed)" if step.error else "")
        for step in run.steps
        if step.action and (step.error or step.action.verb in ("click", "enter"))
    ]
    nodes = choose_nodes(screen.nodes, offered, actions, relevance)
    scene = Scene(task, clip(task.hide(screen.title), 80), nodes, offered + always, history[-_HISTORY:])
    job = FORMS[form](scene)
    question = job.questions[QUESTION]
    assert isinstance(question, Choice) and isinstance(job.state, str)
    return View(task.goal, job.state, scene.actions, job, list(question.options)), screen.url


async def _act(run: Run, task: Task, chosen: Action, url: str) -> str | None:
    """Reads the page again first, since a row may have moved or gone while the model or the fallback thought."""
    screen = await read(run.page)
    same = [each for each in (SCROLL, *actions_of(screen, task, _done(run.steps))) if each.identity == chosen.identity]
    action = same[0] if len(same) == 1 else next((each for each in same if each.label == chosen.label), None)
    if action is None or screen.url != url:
        return "the page no longer has that control"
    text = action.text if action.source is None else {**task.values, **task.secrets}[action.source]
    try:
        await perform(run.tabs, action, text)
    except BrowserError as error:
        return task.hide(error.message).splitlines()[0]  # the rest is a log, which repeats what was typed
    return None


def _task(
    page: Any,
    goal: str,
    values: Mapping[str, object] | None,
    secrets: Mapping[str, str] | None,
    origins: Collection[str] | None,
) -> Task:
    shown, hidden = separate(goal, values or {}, secrets or {})

    def origin(url: str) -> str:
        if found := origin_of(url):
            return found
        raise ValueError(
            f"{min(hidden)!r} is a secret, and those are typed only on sites that start with http:// or https://; "
            "give the sites as origins="
        )

    urls = [origins] if isinstance(origins, str) else origins or [page.url]
    return Task(goal, shown, hidden, [origin(url) for url in urls] if hidden else [])


class Agent:
    """Drives pages of Playwright's blocking API."""

    def __init__(
        self,
        client: Client,
        *,
        form: Form = "cua-s1",
        confidence: float = 0,
        fallback: Callable[[View], Action | str | None] | None = None,
        timeout: float | None = 60,
    ) -> None:
        """
        form: the wording that the model was trained on. The toy's is "plain", which also suits chat models.
        confidence: below it, the model's choice is not taken. At 1 it never is.
        fallback: chooses then, and its choice is sent as feedback. Without one, or if it returns None, the run ends.
        timeout: seconds for each decision.
        """
        if isinstance(client, AsyncClient):
            raise TypeError("an Agent needs a Client; give an AsyncClient to an AsyncAgent")
        self._driver = _Driver(client, form, confidence, fallback, timeout)

    def run(
        self,
        page: Page,
        goal: str,
        *,
        values: Mapping[str, object] | None = None,
        secrets: Mapping[str, str] | None = None,
        origins: Collection[str] | None = None,
        until: Callable[[Page], object] | None = None,
        max_steps: int = 20,
    ) -> Run:
        """Takes steps towards the goal, as one episode.

        values: texts by name, which the model may type. So it may whatever the goal has in quotes.
        secrets: texts of which the model sees only the names. They go only into password fields, and their namesakes.
            A value with a name such as "Password" counts as one, and so does what the goal calls a password or a code.
        origins: the sites on which secrets may be typed. By default, the one that the page is on now.
        until: says whether the goal is reached, before each step.
        """
        if isinstance(page, AsyncPage):
            raise TypeError("an Agent needs a page of playwright.sync_api; give this one to an AsyncAgent")
        work = self._driver.run(page, _task(page, goal, values, secrets, origins), until, max_steps)
        try:
            work.send(None)
        except StopIteration as end:
            run: Run = end.value
            return run
        work.close()
        raise TypeError("an Agent's fallback and until must block; give async ones to an AsyncAgent")


class AsyncAgent:
    """Agent, for Playwright's async API. The fallback and until may be async too."""

    def __init__(
        self,
        client: AsyncClient,
        *,
        form: Form = "cua-s1",
        confidence: float = 0,
        fallback: Callable[[View], Awaitable[Action | str | None] | Action | str | None] | None = None,
        timeout: float | None = 60,
    ) -> None:
        self._driver = _Driver(client, form, confidence, fallback, timeout)

    async def run(
        self,
        page: AsyncPage,
        goal: str,
        *,
        values: Mapping[str, object] | None = None,
        secrets: Mapping[str, str] | None = None,
        origins: Collection[str] | None = None,
        until: Callable[[AsyncPage], object] | None = None,
        max_steps: int = 20,
    ) -> Run:
        """See Agent.run."""
        return await self._driver.run(page, _task(page, goal, values, secrets, origins), until, max_steps)
