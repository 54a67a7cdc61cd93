"""The jobs on which s1q, vLLM and Flide are compared. A seed gives every engine the same ones."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from inputs import choice, drawn_screen, phrase
from jobs import Json, data_url

BARE_PROMPT = 40  # tokens besides the state, with SHORT_QUESTION and Qwen3.5's tokenizer
SHORT_QUESTION = {"type": "choice", "instructions": "What next?", "criteria": dict.fromkeys(("click", "type", "wait"))}
# One client's row ends once it has had FEWEST timed jobs and SECONDS, or after MOST.
FEWEST, MOST, SECONDS = 11, 41, 0.4

# The settings of each engine that run a row, of which the fastest counts. The others were slower on an H200.
Settings = dict[str, tuple[str, ...]]
CACHED, UNCACHED, BOTH = ("cached",), ("uncached",), ("cached", "uncached")
SHORT: Settings = {"s1q": CACHED, "flide": CACHED, "vllm": CACHED}
MIDDLE: Settings = {"s1q": CACHED, "flide": CACHED, "vllm": UNCACHED}
LONG: Settings = {"s1q": BOTH, "flide": BOTH, "vllm": UNCACHED}
BUSY: Settings = {"s1q": BOTH, "flide": UNCACHED, "vllm": UNCACHED}
LENGTHS = {64: SHORT, 218: SHORT, 712: SHORT, 2048: MIDDLE, 4096: LONG, 15446: LONG}


@dataclass
class Row:
    name: str
    jobs: list[Json]
    settings: Settings
    untimed: int = 1
    whole: bool = False  # every job is sent, in warming up too
    clients: int = 1


def rows(seed: int) -> Iterator[Row]:
    rng = random.Random(seed)

    def job(state: str, questions: int = 0) -> Json:
        asked = {f"q{index}": choice(rng, 4) for index in range(questions)}
        return {"state": state, "questions": asked or {"q0": SHORT_QUESTION}}

    def fresh(tokens: int, count: int) -> list[Json]:
        return [job(phrase(rng, tokens - BARE_PROMPT)) for _ in range(count)]  # each word is a token

    for tokens, settings in LENGTHS.items():
        yield Row(f"{tokens:,} tokens", fresh(tokens, 1 + (FEWEST if settings is LONG else MOST)), settings)
    yield Row("712 tokens, 64 clients", fresh(712, 512), BUSY, clients=64)
    for tokens, questions, settings in ((300, 6, MIDDLE), (500, 32, MIDDLE), (2000, 6, SHORT)):
        jobs = [job(phrase(rng, tokens), questions) for _ in range(MOST // 2)]
        yield Row(f"{tokens:,} tokens, {questions} questions", jobs, settings)
    # s1q's cache hits from the third step of an episode that x_episode names.
    for questions, name in ((1, "one question"), (4, "four questions")):
        page, episode = phrase(rng, 3000), job("", questions) | {"x_episode": f"page-{questions}-{seed}"}
        # The page comes alone first. Otherwise Flide would save its state among the new tokens, and never hit.
        jobs = [episode | {"state": state} for state in (page, *(f"{page} {phrase(rng, 100)}" for _ in range(MOST)))]
        yield Row(f"A page of 3,000 tokens with 100 new, {name}", jobs, SHORT, untimed=3)
    history, episode = phrase(rng, 4000).split(), {"x_episode": f"history-{seed}"}
    steps = [job(" ".join(history[:end])) | episode for end in range(2200, len(history) + 1, 100)]
    yield Row("A history that grows by 100 tokens, to 4,000", steps, SHORT, untimed=2, whole=True)
    # Each of Flide's threads is slow at its first picture.
    for width, height in ((1280, 720), (1920, 1080)):
        jobs = [job("") | {"images": [data_url(drawn_screen(rng, width, height))]} for _ in range(1 + FEWEST)]
        yield Row(f"A {height}p screenshot", jobs, SHORT, whole=True)
