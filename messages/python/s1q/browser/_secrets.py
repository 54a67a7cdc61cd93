"""Finds the secrets that a caller has put among the values or into the goal, so that they are kept as secrets too."""

import re
from collections.abc import Iterator, Mapping

from ._words import QUOTED

# What the name of a secret field says. read.js uses it too, so it must mean the same in JavaScript.
SECRET_WORDS = (
    r"\b(pass ?(word|code|phrase)\w*|passwd|pwd|pin|otp|cvv|cvc|ssn|secret|token|(api|private|access) ?key"
    r"|(card|social security) ?(number|no)|(security|verification) ?code)\b"
)

_NAME = rf"(?P<name>(?:\b(?:old|current|new) )?{SECRET_WORDS})"
_END = r"(?=\s*(?:$|[.,;]|(?:field|box|input|and|then)\b))"  # and not "in the password dialog"
_NAME_BEFORE = re.compile(rf"{_NAME}(?: (?:field|box))?(?P<joint>\s*[:=]\s*|\s+(?:(?:is|to|as|with)[:\s]+)?)", re.I)
_NAME_AFTER = re.compile(rf"\s+(?:as|in|into|for)\s+(?:(?:the|my|a)\s+)?{_NAME}{_END}", re.I)
_BARE = re.compile(r"\d[\d -]*\d(?=[.,;]?(?:\s|$))|\S+?(?=[.,;]?(?:\s|$))")


def separate(
    goal: str, values: Mapping[str, object], secrets: Mapping[str, str]
) -> tuple[dict[str, object], dict[str, str]]:
    """Returns the values that the model may read, and all the secrets."""
    if both := values.keys() & secrets.keys():
        raise ValueError(f"{min(both)!r} is the name of both a value and a secret")
    hidden = {
        name: str(value)
        for name, value in values.items()
        if _names_a_secret(name) and value is not None and str(value).strip()
    }
    kept = {**secrets, **hidden}
    for name, text in _in_goal(goal):
        if text not in kept.values():
            numbered = (f"{name} {number}" for number in range(2, len(kept) + len(values) + 3))
            kept[next(each for each in (name, *numbered) if each not in kept and each not in values)] = text
    return {name: value for name, value in values.items() if name not in hidden}, kept


def _names_a_secret(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name)
    return re.search(SECRET_WORDS, spaced, re.I) is not None


def _in_goal(goal: str) -> Iterator[tuple[str, str]]:
    """Yields each text that the goal calls a secret, after its name."""
    quotes = {match.span(): match[match.lastindex or 0] for match in QUOTED.finditer(goal)}
    for named in _NAME_BEFORE.finditer(goal):
        if any(start < named.start() < end for start, end in quotes):  # as in: click "Forgot password"
            continue
        quoted = next((text for (start, _), text in quotes.items() if start == named.end()), None)
        bare = _BARE.match(goal, named.end())
        text = quoted or (bare[0] if bare else "")
        if _could_be(named["name"], text, is_marked=bool(quoted) or named["joint"].strip() in (":", "=")):
            yield named["name"].lower(), text
    for word in re.finditer(r"\S+", goal):
        quotes.setdefault(word.span(), "" if any(start <= word.start() < end for start, end in quotes) else word[0])
    for (start, end), text in quotes.items():
        if (after := _NAME_AFTER.match(goal, end)) and _could_be(
            after["name"], text, is_marked=end - start > len(text)
        ):
            yield after["name"].lower(), text


def _could_be(name: str, text: str, is_marked: bool) -> bool:
    """Tells a secret from the rest of a sentence, as in 'open the password page' and 'pin "Report"'."""
    has_digit = any(character.isdigit() for character in text)
    if re.search("pass|pwd", name, re.I):
        return bool(text.strip()) and (is_marked or has_digit or re.search(r"\w[^\w'’-]+\w", text) is not None)
    if re.search("secret|token|key", name, re.I):  # a short one is the name of such a thing
        return has_digit and len(text) >= 16 and " " not in text
    return re.fullmatch(r"\d[\d -]+\d", text) is not None
