"""What the caller asked for, and the rules that keep its secrets from the model and from the wrong page."""

import json
import re
from collections.abc import Collection, Mapping
from urllib.parse import quote, quote_plus

from ._model import Node
from ._words import QUOTED, words

_SHORT = 6  # a shorter secret is hidden only as a whole word, or hiding it would spell it


class Task:
    def __init__(
        self, goal: str, values: Mapping[str, object], secrets: Mapping[str, str], origins: Collection[str]
    ) -> None:
        if not goal.strip():
            raise ValueError("the goal is empty")
        for name, secret in secrets.items():
            if not isinstance(secret, str) or not secret.strip():
                raise ValueError(f"the secret {name!r} must be a string that is not empty")
        if empty := [name for name, value in values.items() if value is None]:
            raise ValueError(f"the value {empty[0]!r} is None")
        self.secrets, self._origins = dict(secrets), origins
        self._names = {spelling: name for name, secret in secrets.items() for spelling in _spellings(secret)}
        self._spellings = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(f"({_pattern(each)})" for each in self._spellings), re.IGNORECASE)
        self.goal = self.hide(goal)
        self.values = {name: str(value) for name, value in values.items()}
        quoted = dict.fromkeys(match[match.lastindex or 0] for match in QUOTED.finditer(goal))
        self._quoted = [text for text in quoted if self.hide(text) == text and text not in self.values.values()]

    def hide(self, text: str) -> str:
        """Puts each secret's name in its place."""
        if not self.secrets:
            return text
        return self._pattern.sub(lambda match: f"<{self._names[self._spellings[(match.lastindex or 1) - 1]]}>", text)

    def entries(self, field: Node) -> list[tuple[str | None, str | None]]:
        """Lists what may be typed into a field, each as its name and its text. A secret has no text."""
        secrets = [name for name in self.secrets if field.origin in self._origins]
        if field.password:  # never a value or the goal's words, which the model reads
            return [(name, None) for name in _named(field, secrets) or secrets]
        # Any other field shows what is typed, so it takes a secret only under that secret's very name.
        if own := [name for name in secrets if words(name) == words(field.name)]:
            return [(name, None) for name in own]
        names = _named(field, self.values) or self.values
        return [*((name, self.values[name]) for name in names), *((None, text) for text in self._quoted)]


def _named(field: Node, names: Collection[str]) -> list[str]:
    """Returns the names that are the field's, or else those that are part of it."""
    label = words(field.name)
    within = [name for name in names if words(name) and set(words(name)) <= set(label)]
    return [name for name in within if words(name) == label] or within


def _spellings(secret: str) -> set[str]:
    """A page may repeat what was typed inside an address or JSON."""
    return {secret.strip(), quote(secret, safe=""), quote_plus(secret), json.dumps(secret.strip())[1:-1]}


def _pattern(secret: str) -> str:
    # Pages regroup card numbers and codes, and fold white space.
    digits = re.sub(r"[\s-]", "", secret)
    pattern = r"[\s-]?".join(digits) if digits.isdigit() else r"\s+".join(map(re.escape, secret.split()))
    return pattern if len(secret) >= _SHORT else rf"(?<!\w){pattern}(?!\w)"
