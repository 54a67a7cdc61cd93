"""Scores the answers to held-back rows, and fits the temperature to them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

# As in `s1q eval`.
MOST_TEMPERATURE = 16.0
FEWEST_TO_FIT = 10
# With fewer mistakes than these, the best fit makes every answer certain.
FEWEST_MISTAKES_TO_SHARPEN = 5


@dataclass(frozen=True)
class Answer:
    type: str
    logits: list[float]
    expected: int

    def is_right(self) -> bool:
        return self.logits.index(max(self.logits)) == self.expected

    def loss(self, temperature: float) -> float:
        top = max(self.logits)
        total = sum(math.exp((logit - top) / temperature) for logit in self.logits)
        return math.log(total) - (self.logits[self.expected] - top) / temperature


def accuracy(answers: Sequence[Answer]) -> float:
    return fmean(answer.is_right() for answer in answers)


def is_worse(after: Sequence[Answer], before: Sequence[Answer]) -> bool:
    """Whether more answers were broken than fixed, beyond chance by McNemar's test."""
    changes = [old.is_right() - new.is_right() for old, new in zip(before, after, strict=True)]
    return sum(changes) > 2 * math.sqrt(sum(map(abs, changes)))


def log_loss(answers: Sequence[Answer]) -> float:
    """The mean, at the fitted temperatures."""
    temperatures = fit_temperatures(answers)
    return fmean(answer.loss(temperatures.get(answer.type, 1)) for answer in answers)


def fit_temperatures(answers: Sequence[Answer]) -> dict[str, float]:
    """Gives each type of question that has enough answers the temperature with the least log loss."""
    types = [type for type, count in Counter(answer.type for answer in answers).items() if count >= FEWEST_TO_FIT]
    return {type: _fit([answer for answer in answers if answer.type == type]) for type in types}


def _fit(answers: Sequence[Answer]) -> float:
    def loss(temperature: float) -> float:
        return sum(answer.loss(temperature) for answer in answers)

    mistakes = sum(not answer.is_right() for answer in answers)
    low, high = 1 / MOST_TEMPERATURE if mistakes >= FEWEST_MISTAKES_TO_SHARPEN else 1.0, MOST_TEMPERATURE
    # The loss has one minimum, so its slope says on which side that lies.
    while high / low > 1.0001:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if loss(middle * 1.00001) < loss(middle) else (low, middle)
    return round(low, 3)
