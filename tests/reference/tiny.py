"""Rewrites tests/testdata/tiny: the small checkpoint, its adapters, its jobs and their expected answers."""

import random
from collections.abc import Iterator
from pathlib import Path

from expect import write_expectations
from inputs import SCREEN_SIZES, choice, drawn_screen, four_questions, job, page_screenshots, several_picture_jobs, tree
from jobs import SYSTEM, Json, image_state, options_of, user_text, write_lines
from prompts import Prompter
from random_weights import write_random
from shapes import Shape
from vocabulary import train_tokenizer

FOLDER = Path(__file__).resolve().parent.parent / "testdata" / "tiny"
SEED = 1

# Prompt lengths on either side of the 64-token chunks and pages, each with a number of options.
LENGTHS = {
    191: 2,
    192: 3,
    193: 4,
    218: 5,
    255: 7,
    256: 8,
    257: 9,
    292: 10,
    448: 16,
    513: 25,
    712: 26,
    1025: 13,
    2100: 20,
}


def tiny_shape(first_added_token: int) -> Shape:
    return Shape(
        hidden=64, mlp=192, layers=4, attention_interval=2,
        query_heads=4, kv_heads=2, key_heads=2, value_heads=4,
        vision_depth=2, vision_width=128, vision_mlp=256,
        first_added_token=first_added_token, vocabulary=1024,
    )  # fmt: skip


def corpus(rng: random.Random) -> Iterator[str]:
    for _ in range(200):
        yield from ("system\n", SYSTEM, "user\n", "assistant\n")
        for state in (tree(rng, 4), image_state(b"")):
            for question in four_questions(rng).values():
                yield user_text({"state": state}, question, options_of(question))


def job_of_length(rng: random.Random, prompter: Prompter, tokens: int, options: int) -> Json:
    question = choice(rng, options)

    def missing(state: str) -> int:
        return tokens - len(prompter.token_ids({"state": state}, question))

    state = "- Text 1"
    while (gap := missing(state)) > 20:
        state = f"{tree(rng, gap // 20)}\n{state}"
    state += "".join(rng.choices("0123456789", k=gap))  # a digit is always one token
    if missing(state):
        raise ValueError(f"cannot make a prompt of {tokens} tokens with {options} options")
    return job(f"tokens-{tokens}", state, {"next": question})


def feature_jobs(rng: random.Random) -> Iterator[Json]:
    yield job("shortest", "Saved", {"done": {"type": "noul"}})
    yield job("one-option", tree(rng, 2), {"next": choice(rng, 1)})
    yield job("four-questions", tree(rng, 12), four_questions(rng))
    criteria = {"true": "It was sent", "false": "It is still a draft"}
    yield job("noul-labels", tree(rng, 3), {"sent": {"type": "noul", "instructions": "Sent?", "criteria": criteria}})
    levels = [f"{tenth * 10}% done" for tenth in range(10)]
    yield job("score-ten", tree(rng, 3), {"progress": {"type": "score", "instructions": "", "criteria": levels}})
    state = {"url": "/cart", "total": 12.0, "rate": 1e-07, "items": [{"name": "Café", "count": 2}], "coupon": None}
    labels = {"pay": {"click": "Pay", "at": [10, 20]}, "back": None, "3:2": 'Type "a\\b"\n<&>', "list": ["x", True]}
    question = {"type": "choice", "instructions": {"task": "pay", "step": 3}, "criteria": labels}
    yield job("structured", state, {"next": question})
    labels = {"ja": "保存する", "ru": "Отмена", "th": "ปุ่ม: บันทึก", "emoji": "👍🏽 ok"}
    question = {"type": "choice", "instructions": "Re\u0301sume\u0301 speichern", "criteria": labels}
    yield job("unicode", "对话框:\t保存?\r\n  It's 5 €", {"next": question})
    elements = {
        "email": {"role": "Edit", "action": "fill", "entity": "work email"},
        "name": {"role": "Edit", "action": "fill"},
        "send": {"role": "Button", "action": "click", "entity": "unused"},
    }
    labels = {"email": "Email", "name": "Name", "send": "Send", "skip": "Do nothing"}
    question = {"type": "choice", "instructions": "Sign up.", "criteria": labels, "x_elements": elements}
    yield job("elements", tree(rng, 4), {"next": question}) | {"x_app": "Browser", "x_task_family": "form filling"}
    yield job("options-67", tree(rng, 6), {"next": choice(rng, 67)})


def screenshot_jobs(rng: random.Random) -> Iterator[Json]:
    for width, height in SCREEN_SIZES:
        questions = four_questions(rng) if (width, height) == (512, 256) else {"next": choice(rng, 10)}
        yield job(f"drawn-{width}x{height}", image_state(drawn_screen(rng, width, height)), questions)
    for path in page_screenshots():
        yield job(path.stem, image_state(path.read_bytes()), {"next": choice(rng, 10)})


def main() -> None:
    rng = random.Random(SEED)
    base = FOLDER / "base"
    first_added_token = train_tokenizer(base, corpus(rng), base_tokens=980)
    write_random(FOLDER, tiny_shape(first_added_token), SEED, "cpu", shards=2)
    prompter = Prompter(base)
    jobs = [job_of_length(rng, prompter, tokens, options) for tokens, options in LENGTHS.items()]
    jobs += [*feature_jobs(rng), *screenshot_jobs(rng), *several_picture_jobs(rng)]
    write_lines(FOLDER / "jobs.jsonl", jobs)
    write_expectations(base, FOLDER / "adapters", jobs, FOLDER / "expected.jsonl", "cpu")


if __name__ == "__main__":
    main()
