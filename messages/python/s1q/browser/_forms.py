"""The wording of a job. A model knows only the one that it was trained on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from .._jobs import Choice, Element, Job
from ._model import Action, Node
from ._task import Task
from ._words import clip

Form = Literal["cua-s1", "plain"]
QUESTION = "next"
_VALUE = 100  # the most characters of a field's value


@dataclass(frozen=True)
class Scene:
    task: Task
    title: str
    nodes: Sequence[Node]
    actions: Sequence[Action]
    history: Sequence[str]


def _marks(node: Node) -> list[str]:
    return [mark for mark in (node.mark, "disabled" if node.disabled else None) if mark]


def _history(scene: Scene) -> list[str]:
    return ["Done so far:", *(f"- {line}" for line in scene.history)] if scene.history else []


def plain(scene: Scene) -> Job:
    """The toy's wording, and the shorter one. Each option is its action's label."""

    def line(node: Node) -> str:
        text = f"- {node.role} {node.label}".rstrip()
        if node.value is not None:
            text += f": {clip(node.value, _VALUE) or 'empty'}"
        if node.checked is not None:
            text += ": checked" if node.checked else ": unchecked"
        return text + "".join(f" ({mark})" for mark in _marks(node))

    state = "\n".join([*map(line, scene.nodes), *_history(scene)])
    return Job(state, {QUESTION: Choice(scene.task.goal, [action.label for action in scene.actions])})


def cua_s1(scene: Scene) -> Job:
    """Follows the pages and the live episodes that Cua-S1 was trained on: trycua/cua, libs/cua-bench-s1 and cua-s1."""

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def shown(text: str | None) -> str:
        return "(hidden)" if text is None else clip(" ".join(text.split()), _VALUE)

    def line(node: Node) -> str:
        text = f"- {node.role} {quoted(node.label)}"
        if node.value is not None:
            text += f" value={quoted(shown(node.value))}"
        if node.checked is not None:
            text += f" checked={str(node.checked).lower()}"
        return text + "".join(f" {mark}=true" for mark in _marks(node))

    # A fill names an entity, and the source record says what that is.
    entries = dict.fromkeys((action.source, action.text) for action in scene.actions if action.verb == "fill")
    entities = {entry: f"ent_{number}" for number, entry in enumerate(entries)}
    record = [f"  [{entity}] {source or 'text to type'}: {shown(text)}" for (source, text), entity in entities.items()]
    lines = [f"# {scene.title}", ""] if scene.title else []
    lines += ["Source record:", *record, ""] if record else []
    options, elements = {}, {}
    for number, action in enumerate(scene.actions):
        key, control = f"a{number}", action.control
        if action.verb == "stop":
            options[key], elements[key] = "Finish - task complete", Element("Button", "done")
        elif control is None:
            options[key], elements[key] = action.label, Element("Button", "scroll")
        else:
            options[key] = (
                f"{control.label}: {action.text}".lstrip(": ")
                if action.verb == "select"
                else control.label or control.role
            )
            verb = {"uncheck": "click", "enter": "press Enter"}.get(action.verb, action.verb)
            elements[key] = Element(
                control.role, verb, entities.get((action.source, action.text)) if verb == "fill" else None
            )
    state = "\n".join([*lines, *map(line, scene.nodes), *_history(scene)])
    question = Choice(scene.task.goal, options, elements)
    return Job(state, {QUESTION: question}, app="Browser", task_family="multi_step_submit")


FORMS: dict[str, Callable[[Scene], Job]] = {"cua-s1": cua_s1, "plain": plain}
