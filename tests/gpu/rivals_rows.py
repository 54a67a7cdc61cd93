"""The jobs on which s1q, vLLM and Flide are compared. A seed gives every engine the same ones."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from inputs import choice, drawn_screen, phrase
from jobs import Json, data_url

LENGTHS = {64: 16, 218: 16, 712: 12, 2048: 8, 4096: 6, 15446: 3}  # with the jobs that are timed
BARE_PROMPT = 40  # tokens besides the state, with SHORT_QUESTION and Qwen3.5's tokenizer
SHORT_QUESTION = {"type": "choice", "instructions": "What next?", "criteria": dict.fromkeys(("click", "type", "wait"))}
UNTIMED = 2  # a row's first jobs. s1q's cache hits from the third step of an episode that x_episode names.


@dataclass
class Row:
    name: str
    jobs: list[Json]
    caches: tuple[str, ...]  # the settings that may be an engine's best
    clients: int = 1


def rows(seed: int) -> Iterator[Row]:
    rng = random.Random(seed)

    def job(state: str, questions: int = 0) -> Json:
        asked = {f"q{index}": choice(rng, 4) for index in range(questions)}
        return {"state": state, "questions": asked or {"q0": SHORT_QUESTION}}

    def fresh(tokens: int, count: int) -> list[Json]:
        return [job(phrase(rng, tokens - BARE_PROMPT)) for _ in range(count)]  # each word is a token

    for tokens, count in LENGTHS.items():
        yield Row(f"{tokens:,} tokens", fresh(tokens, UNTIMED + count), ("uncached",))
    yield Row("712 tokens, 64 clients", fresh(712, 256), ("uncached",), clients=64)
    for tokens, questions in ((300, 6), (500, 32), (2000, 6)):
        jobs = [job(phrase(rng, tokens), questions) for _ in range(UNTIMED + 5)]
        yield Row(f"{tokens:,} tokens, {questions} questions", jobs, ("uncached", "cached"))
    for questions, name in ((1, "one question"), (4, "four questions")):
        page, episode = phrase(rng, 3000), job("", questions) | {"x_episode": f"page-{questions}-{seed}"}
        # The page comes alone first. Otherwise Flide would save its state among the new tokens, and never hit.
        states = [page, *(f"{page} {phrase(rng, 100)}" for _ in range(UNTIMED + 9))]
        jobs = [episode | {"state": state} for state in states]
        yield Row(f"A page of 3,000 tokens with 100 new, {name}", jobs, ("cached",))
    history, episode = phrase(rng, 4000).split(), {"x_episode": f"history-{seed}"}
    steps = [job(" ".join(history[:end])) | episode for end in range(2200, len(history) + 1, 100)]
    yield Row("A history that grows by 100 tokens, to 4,000", steps, ("cached",))
    for width, height in ((1280, 720), (1920, 1080)):
        jobs = [job("") | {"images": [data_url(drawn_screen(rng, width, height))]} for _ in range(UNTIMED + 5)]
        yield Row(f"A {height}p screenshot", jobs, ("uncached",))
