"""From a page's nodes to all of its actions, under labels that differ."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from ._model import Action, Node, Screen
from ._task import Task
from ._words import clip, words

_NAME, _CONTEXT, _TEXT = 80, 40, 300  # the most characters of each

STOP = Action("Abstain", "stop")
MORE = Action("Show other controls", "more")
SCROLL = Action("Scroll down", "scroll")


def actions_of(screen: Screen, task: Task, done: Collection[str]) -> list[Action]:
    """Also hides the secrets in the nodes, and gives twins their contexts. Done has the labels of earlier steps."""
    for node in screen.nodes:
        # In this order, since half a secret would no longer be found.
        node.text = task.hide(node.name)
        node.name = clip(node.text, _TEXT if node.element is None else _NAME)
        node.value = node.value and task.hide(node.value)
    _tell_twins_apart(screen.nodes, set(words(task.goal)))
    actions = [action for node in screen.nodes if not node.disabled for action in _actions_on(node, task)]
    # A secret field does not show what it holds, so only the steps so far say that it is filled rightly.
    actions = [a for a in actions if not (a.control and a.control.secret and a.control.value and a.label in done)]
    return list(_numbered(actions))


def _tell_twins_apart(nodes: list[Node], wanted: set[str]) -> None:
    inside: dict[tuple[Any, int | None], list[Node]] = defaultdict(list)
    by_name: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for ancestor in node.path:
            inside[node.frame, ancestor].append(node)
        if node.element is not None:
            node.neighbours = inside[node.frame, node.row]
            by_name[node.name].append(node)
    before = dict(zip(nodes[1:], nodes, strict=False))
    for twins in by_name.values():
        if len(twins) == 1:
            twins[0].anchor = next((node.name for node in twins[0].neighbours if node.name), "")
            continue
        shared = Counter((twin.frame, ancestor) for twin in twins for ancestor in twin.path)
        for number, twin in enumerate(twins, 1):
            # Its own part of the page is the largest that holds none of its twins.
            parts = [inside[twin.frame, ancestor] for ancestor in twin.path if shared[twin.frame, ancestor] == 1]
            own = next((part for part in parts if len(part) > 1), twin.neighbours)
            twin.neighbours, twin.place = own or list(_lead_up(twin, before)), (number, len(twins))
        _give_contexts(twins, by_name, wanted)


def _lead_up(twin: Node, before: dict[Node, Node]) -> Iterator[Node]:
    """Where no element holds a row, the text since the last twin is what a reader goes by."""
    node = before.get(twin)
    while node and node.element is not None and node.name != twin.name:
        node = before.get(node)
    if node and node.element is None:
        yield node


def _give_contexts(twins: list[Node], by_name: dict[str, list[Node]], wanted: set[str]) -> None:
    def texts(twin: Node) -> list[str]:
        near = [node for node in twin.neighbours if node.element is None or len(by_name[node.name]) == 1]
        return list(dict.fromkeys(node.name for node in near if node.name))

    around = [texts(twin) for twin in twins]
    count = Counter(text for each in around for text in each)
    for twin, each in zip(twins, around, strict=True):
        # The first text that no twin shares, and then the one that the goal is most about.
        first, *rest = sorted((t for t in each if count[t] < len(twins)), key=lambda text: count[text] > 1) or [""]
        second = sorted(rest, key=lambda text: -len(wanted.intersection(words(text))))[:1]
        twin.context = ", ".join(clip(text, _CONTEXT) for text in (first, *second))
        twin.anchor = first if count[first] == 1 else ""
    alike = Counter(twin.context for twin in twins)
    for number, twin in enumerate(twins, 1):
        if alike[twin.context] > 1 or not twin.context:
            twin.context = f"{twin.context} #{number}".strip()
        twin.anchor = twin.anchor or twin.context


def _actions_on(node: Node, task: Task) -> Iterator[Action]:
    if node.element is None:
        return
    if node.role == "Select":
        for index, option in node.options:
            text = clip(task.hide(option), _NAME)
            where = f" in {node.label}" if node.label else ""
            yield Action(f"Select {text or 'nothing'}{where}", "select", node, text, option=index)
    elif node.role == "Edit" and not node.read_only:
        yield from _typing(node, task)
    elif node.checked is None:
        is_submit = node.role == "Button" and node.label == "Submit"
        yield Action("Submit" if is_submit else f"Click {node.label or node.role}", "click", node)
    elif not node.checked:
        yield Action(f"Check {node.label or node.role}", "check", node)
    elif node.role == "CheckBox":
        yield Action(f"Uncheck {node.label or node.role}", "uncheck", node)


def _typing(field: Node, task: Task) -> Iterator[Action]:
    name, entries = field.label or "field", task.entries(field)
    for source, text in entries:
        shown = text and task.hide(text)
        if field.value == (f"<{source}>" if shown is None else " ".join(shown.split())):
            continue
        if source is None:
            label = f'Fill {name} with "{clip(shown or "", _NAME)}"'
        else:
            label = f"Fill {name}" if words(source) == words(field.name) else f"Fill {name} with {source}"
        yield Action(label, "fill", field, shown, source)
    if not entries:
        yield Action(f"Click {name}", "click", field)
    if field.value and field.takes_enter:
        yield Action(f"Press Enter in {name}", "enter", field)


def _numbered(actions: list[Action]) -> Iterator[Action]:
    """The last resort, as for a list that has one option twice."""
    taken = {action.label for action in (STOP, MORE, SCROLL)}
    for action in actions:
        label, number = action.label, 1
        while label in taken:
            number += 1
            label = f"{action.label} #{number}"
        taken.add(label)
        yield replace(action, label=label)
