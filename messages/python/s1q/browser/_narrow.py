"""Cuts a long page down to what the goal is likeliest to be about. Rare words count most."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

from ._model import Action, Node
from ._words import words

_SPARE = 5
_LONGEST_ROW = 50  # nodes; more are a section, which says little about one control
_TEXT_BUDGET = 2000  # characters of a state's lines that no offered action is on


class Relevance:
    def __init__(self, goal: str, nodes: Sequence[Node], actions: Sequence[Action]) -> None:
        wanted = _terms(goal)
        self._matches = cache(lambda text: _terms(text) & wanted)
        texts = [node.text for node in nodes] + [action.text or "" for action in actions if action.verb == "select"]
        counts = Counter(term for text in texts for term in self._matches(text))
        self._weights = {term: math.log(1 + len(texts) / max(counts[term], 1)) for term in wanted}

    def _weigh(self, texts: Sequence[str]) -> float:
        return math.fsum(self._weights[term] for term in set().union(*map(self._matches, texts)))

    def of_text(self, node: Node) -> float:
        return self._weigh([node.text])

    def of_action(self, action: Action) -> float:
        control = action.control
        assert control is not None
        own = [control.text, action.text or ""] if action.verb == "select" else [control.text]
        row = [node.text for node in control.neighbours] if len(control.neighbours) <= _LONGEST_ROW else []
        score = self._weigh(own) + self._weigh(own + row)
        if control.place:  # for "the 57th" and "the last"
            number, count = control.place
            score += self._weigh([f"{number} last" if number == count else str(number)])
        if action.verb == "fill":  # the caller gave a value, so a field of its name is wanted
            score += 5 if set(words(action.source or "")) & set(words(control.name)) else 1
        return score + control.in_view / 2 + (control.role == "Button")


def _terms(text: str) -> set[str]:
    """Words, and pairs of them, so that "order 17" beats an order of 17 items."""
    each = words(text)
    return {*each, *map(" ".join, zip(each, each[1:], strict=False))}


def choose_actions(actions: Sequence[Action], relevance: Relevance, count: int, turn: int) -> list[Action]:
    """Returns the best in page order. Each further turn takes the next best, and the turns go round."""
    start = count * (turn % math.ceil(len(actions) / count))
    ranked = sorted(actions, key=relevance.of_action, reverse=True)
    # The last places go to controls of other names, so that a hundred twins, or a list's options, leave room for Save.
    order, spare = ranked[: count - _SPARE], _SPARE
    names = {action.control and action.control.name for action in order}
    for action in ranked:
        if spare and action.control and action.control.name not in names:
            names.add(action.control.name)
            order.append(action)
            spare -= 1
    chosen = list(dict.fromkeys(action.label for action in order + ranked))[start : start + count]
    return [action for action in actions if action.label in chosen]


def choose_nodes(
    nodes: Sequence[Node], offered: Sequence[Action], actions: Sequence[Action], relevance: Relevance
) -> list[Node]:
    """Returns the offered controls, and as much of the text and the settled controls as the budget holds."""
    chosen = {action.control for action in offered}
    near = {node for control in chosen if control for node in control.neighbours}
    withheld = {action.control for action in actions}
    others = [
        node for node in nodes if node not in chosen and (node not in withheld or node in near and not node.place)
    ]

    def importance(node: Node) -> float:
        return relevance.of_text(node) + {"Alert": 100, "Heading": 3}.get(node.role, 0) + 2 * (node in near)

    room = _TEXT_BUDGET
    for node in sorted(others, key=importance, reverse=True):
        if (size := len(node.label) + min(len(node.value or ""), 100) + 10) <= room:
            chosen.add(node)
            room -= size
    return [node for node in nodes if node in chosen]
