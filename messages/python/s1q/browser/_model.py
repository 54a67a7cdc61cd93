from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .._jobs import Job

Verb = Literal["click", "check", "uncheck", "fill", "select", "enter", "scroll", "more", "stop"]


@dataclass(eq=False)
class Node:
    """A control, or a run of text."""

    role: str
    name: str
    context: str = ""
    """What tells a control from the others of its name."""
    value: str | None = None
    checked: bool | None = None
    mark: str | None = None
    """One of "selected", "expanded" and "collapsed"."""
    disabled: bool = False
    box: Sequence[int] = field(default=(), repr=False)
    """A control's left, top, width and height in its frame's viewport."""

    frame: Any = field(default=None, repr=False)
    origin: str | None = field(default=None, repr=False)
    text: str = field(default="", repr=False)  # its name before that was shortened
    anchor: str = field(default="", repr=False)  # the text by which its row is known
    element: int | None = field(default=None, repr=False)  # a control's place in the frame's list of elements
    path: Sequence[int] = field(default=(), repr=False)  # its ancestors in the frame, outermost first
    row: int | None = field(default=None, repr=False)  # the nearest of them that is a row, an item or a group
    in_view: bool = field(default=False, repr=False)
    options: Sequence[tuple[int, str]] = field(default=(), repr=False)  # a list's, but for those selected
    secret: bool = field(default=False, repr=False)
    password: bool = field(default=False, repr=False)
    read_only: bool = field(default=False, repr=False)
    takes_enter: bool = field(default=False, repr=False)
    opens_tab: bool = field(default=False, repr=False)
    neighbours: Sequence["Node"] = field(default=(), repr=False)  # the rest of its row
    place: tuple[int, int] | None = field(default=None, repr=False)  # which of how many controls of its name

    @property
    def label(self) -> str:
        return f"{self.name} ({self.context})".strip() if self.context else self.name


@dataclass(frozen=True)
class Screen:
    nodes: list[Node]
    title: str
    url: str
    continues: bool  # below the viewport


@dataclass(frozen=True)
class Action:
    """One thing that can be done on a page."""

    label: str
    """Such as "Click Delete (Order 1042)". No other action on the page has the same."""
    verb: Verb
    control: Node | None = None
    text: str | None = None
    """What is typed or selected. It is None for a secret."""
    source: str | None = None
    """The name of the value or the secret that is typed."""
    option: int | None = field(default=None, repr=False)  # its index in the list

    @property
    def identity(self) -> object:
        """The same in a later reading of the page, even if a clock in the control's row has changed its label."""
        node = self.control
        return self.verb, self.text, self.source, node and (node.role, node.name, node.anchor, node.origin)


@dataclass(frozen=True)
class View:
    """What the model is shown at one step. It holds no secret."""

    goal: str
    state: str
    actions: Sequence[Action]
    job: Job = field(repr=False)
    keys: Sequence[str] = field(repr=False)
    """The job's key for each action."""
