"""Compares the token ids of `s1q prompt` with those of each format's references, on awkward jobs.

BASE is a Qwen3.5's or a Gemma 4's folder with the real tokenizer, and needs no weights. The exit status is 1 if any
differ.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from flide.api.schema import SystemOneRequest
from flide_onejev import OneJev
from transformers import AutoTokenizer, JevConfig
from transformers.decision import DecisionConfig
from transformers.models.jev.configuration_jev import JEV_TEMPLATE

from chat_expectations import awkward_jobs
from chat_prompts import ChatPrompter
from family_expect import text_jobs
from family_weights import FAMILIES, Base
from format_prompts import PROMPTERS
from format_weights import JOINT_TEMPLATE, TEMPLATE, write_settings
from jobs import Json, write_lines

# Each prompt's ids, the length of its state block, and the places that are read.
Rows = list[tuple[list[int], int, list[int]]]
TEXTS = ["", " ", "a", "two\nlines\n", "\r\n\x0c x\u2028", "it's", 'é "保存"', "<|im_end|>", "<tool_call>", "<|mark|>x"]
TEXTS += ["<turn|>"]


def random_value(rng: random.Random, depth: int) -> Any:
    size, shape = rng.randrange(4), rng.randrange(4 if depth else 2)
    if shape < 2:
        return rng.choice(TEXTS) if shape else rng.choice([None, True, 0, -2.0, 1e-07, 2**70])
    items = [random_value(rng, depth - 1) for _ in range(size)]
    # Transformers does not sanitise keys, so none of them spells a token.
    return items if shape == 2 else dict(zip(rng.sample(TEXTS[:7], size), items, strict=True))


def all_jobs() -> Iterator[Json]:
    rng = random.Random(1)
    for job in (*awkward_jobs(rng), *text_jobs(rng, [160])):
        for question in job["questions"].values():
            if question["type"] == "score":  # Transformers refuses a level that is null
                question["criteria"] = [level or f"step {i}" for i, level in enumerate(question["criteria"])]
        yield job
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": " Hi <|im_end|>"}
    call = {"function": {"name": "pay", "arguments": {"sum": 2.0, "to": ["x"]}}}
    reply = {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": "Hm."}
    parts = {"role": "user", "content": [{"type": "text", "text": "a"}, {"text": "b", "image": None}]}
    chats: list[Any] = [[system, user, reply, {"role": "tool", "content": "ok"}], [reply], [system], [parts]]
    chats += [{"messages": [user]}, [user, system], [system, system, user], [{"role": "judge", "content": "x"}]]
    for number, state in enumerate([*chats, *([random_value(rng, 4) for _ in range(3)] for _ in range(60))]):
        true, false = rng.sample([*TEXTS, *([random_value(rng, 2), i] for i in range(9))], 2)
        labels = {"true": true, "false": false}
        questions = {
            "choice": {"type": "choice", "instructions": {"x": random_value(rng, 3)}, "criteria": labels},
            "noul": {"type": "noul", "instructions": rng.choice(TEXTS), "criteria": labels},
        }
        yield {"x_id": f"random-{number}", "state": state, "questions": questions}


def of_prompter(name: str, folder: Path) -> Callable[[Json], Rows]:
    prompter = PROMPTERS[name](folder)
    return lambda job: [(prompt.ids, prompt.block or 0, [len(prompt.ids) - 1]) for prompt in prompter(job)]


def of_chat(folder: Path) -> Callable[[Json], Rows]:
    prompter = ChatPrompter(folder)

    def rows(job: Json) -> Rows:
        prompts = [prompter.token_ids(job, question)[0] for question in job["questions"].values()]
        return [(ids, 0, [len(ids) - 1]) for ids in prompts]

    return rows


def of_flide(folder: Path) -> Callable[[Json], Rows]:
    flide = OneJev(str(folder))

    def rows(job: Json) -> Rows:
        plan = flide.plan(SystemOneRequest(model="", state=job["state"], questions=job["questions"]))
        prompts = [[*plan.prefix, *suffix] for suffix in plan.suffixes]
        return [(ids, len(plan.prefix), [len(ids) - 1]) for ids in prompts]

    return rows


def of_transformers(folder: Path, tokenizer: Any) -> Callable[[Json], Rows]:
    config = DecisionConfig.from_pretrained(folder)

    def rows(job: Json) -> Rows:
        prompts = [
            (inputs["input_ids"][0].tolist(), 0, (inputs["marks"][: len(questions)] - 1).tolist())
            for inputs, questions in config.prepare_inputs(job, tokenizer)
        ]
        if any("U000f0000" in tokenizer.decode(ids) for ids, _, _ in prompts):
            raise ValueError("printing a list has shown the sanitiser's markers, and let the token through")
        return prompts

    return rows


def compare(name: str, binary: Path, folder: Path, jobs: Path, reference: Callable[[Json], Rows]) -> bool:
    command = [str(binary), "prompt", "--json", "--control-tokens", "reference", "--model", str(folder), str(jobs)]
    run = subprocess.run(command, capture_output=True, check=False)
    if not run.stdout:
        raise RuntimeError(run.stderr.decode())
    same, refused, differing = 0, 0, []
    for job, shown in zip(all_jobs(), map(json.loads, run.stdout.splitlines()), strict=True):
        try:
            want = reference(job)
        except Exception:
            refused += 1
            continue
        got = [
            (row["token_ids"], row.get("state_block", 0), row.get("reads", [len(row["token_ids"]) - 1]))
            for row in shown.get("prompts", [])
        ]
        same += got == want
        differing += [job["x_id"]] * (got != want)
    print(f"{name}: {same} jobs are the same, the reference fails on {refused}, and these differ: {differing}")
    return same > 0 and not differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("base", type=Path)
    parser.add_argument("templates", type=Path, nargs="*", help="further ones to compare")
    arguments = parser.parse_args()
    base, tokenizer = Base(arguments.base, 0), AutoTokenizer.from_pretrained(arguments.base)
    templates = {"no template": None, "ours": TEMPLATE, "ours, joint": JOINT_TEMPLATE, "JEV": JEV_TEMPLATE}
    for prompt in ("d3", "pplx"):
        head = {"decision_config": {"codes": [], "temperature": 1, "prompt": prompt}}
        templates[prompt] = JevConfig.decision_config(head, {}).chat_template
    templates |= {path.name: path.read_text() for path in arguments.templates}
    passed, is_gemma = True, base.config["model_type"].startswith("gemma4")
    if is_gemma:  # the others write Qwen's turns
        templates = {name: text for name, text in templates.items() if "<|im_start|>" not in (text or "")}
    with tempfile.TemporaryDirectory() as scratch:
        jobs, folder = Path(scratch, "jobs.jsonl"), Path(scratch, "model")
        write_lines(jobs, list(all_jobs()))
        for name in ("chat", "slot", "knowline", *(("karpo", "sieve") if is_gemma else ("d3-turbo", "d3-ultra"))):
            folder.mkdir()
            FAMILIES[name](base, folder)
            reference = of_chat(folder) if name == "chat" else of_prompter(name, folder)
            passed &= compare(name, arguments.binary, folder, jobs, reference)
            if name == "slot":
                passed &= compare("slot, by Flide", arguments.binary, folder, jobs, of_flide(folder))
            shutil.rmtree(folder)
        folder.mkdir()
        base.link(folder, base.config)
        for name, template in templates.items():
            for sanitize in (True, False):
                write_settings(base, folder, chat_template=template, sanitize_control_tokens=sanitize)
                title = name + ", not sanitised" * (not sanitize)
                passed &= compare(title, arguments.binary, folder, jobs, of_transformers(folder, tokenizer))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
