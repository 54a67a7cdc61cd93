"""Drives ten of MiniWoB++'s tasks with the browser kit, through a gateway.

The pages (MIT) come from the package `miniwob`, whose dependencies are not needed:

    pip install './messages/python[browser]' && pip install --no-deps miniwob==1.1.0

`teach` has a scripted solver take every step as the kit's fallback, so that a gateway with --record gets
feedback on each. It reports how often the kit offered a right action. `test` leaves every step to the model,
on seeds that `teach` never uses. The pages score themselves, and their time limit is lifted.

The whole loop, with each server in a terminal of its own:

    s1q serve --model demo --record miniwob.jsonl
    drive.py teach --seeds 100
    drive.py teach --first 100 --seeds 400 --tasks click-button click-link click-option click-checkboxes choose-list
    s1q-tune --model HuggingFaceTB/SmolLM2-135M-Instruct --output adapters/miniwob miniwob.jsonl
    s1q serve --model HuggingFaceTB/SmolLM2-135M-Instruct --adapters adapters
    drive.py test
    drive.py test --model miniwob
"""

import argparse
import asyncio
import importlib.util
import random
import re
import shutil
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from playwright.async_api import Browser, Page, async_playwright

import s1q
from s1q.browser import Action, AsyncAgent, View

TASKS = (
    "click-button click-link click-dialog-2 click-tab click-option click-checkboxes choose-list "
    "enter-text enter-password login-user"
).split()
SOLVER = Path(__file__).with_name("solver.js").read_text()
MAX_STEPS = 10  # the longest solution has seven
MISTAKES = 0.25  # the share of taught episodes that start after a slip

# The score board and the goal's own line are not part of a task.
HIDE = "#query, #reward-display, #click-canvas, #sync-task-cover { display: none !important }"
START = """seed => {
    core.EPISODE_MAX_TIME = 3600000;
    core.countdownTimer = () => {};
    Math.seedrandom(seed);
    core.startEpisodeReal();
    return core.getUtterance();
}"""
SLIP = """draw => {
    const controls = document.querySelectorAll("#area :is([type=checkbox], [type=radio], [type=text], option)");
    const control = controls[Math.floor(draw * controls.length)];
    if (control?.type === "text") control.value = core.sample(ui_utils.FIFTY_NAMES);
    else if (control) control.checked = control.selected = true;
}"""


class Pages(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def serve_pages() -> str:
    package = importlib.util.find_spec("miniwob")
    if package is None or package.origin is None:
        sys.exit("the pages are missing: pip install --no-deps miniwob==1.1.0")
    handler = partial(Pages, directory=str(Path(package.origin).with_name("html")))
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/miniwob"


async def solve(page: Page, task: str, secrets: dict[str, str], view: View) -> Action | None:
    """Returns the first right action that the kit offers."""
    for verb, x, y, text in await page.evaluate(SOLVER, task):
        for action in view.actions:
            if action.verb == verb and action.control and secrets.get(action.source or "", action.text) == text:
                left, top, width, height = action.control.box
                if left <= x <= left + width and top <= y <= top + height:
                    return action
    return None


async def play(client: s1q.AsyncClient, page: Page, task: str, seed: str, options: argparse.Namespace) -> Counter[str]:
    goal = await page.evaluate(START, seed)
    # A caller keeps a password from the model, even where the goal spells it.
    secrets = {"password": found[1]} if (found := re.search(r'password "(.*?)"', goal)) else {}
    agent = AsyncAgent(client, form=options.form, timeout=None)
    if options.mode == "teach":
        fallback = partial(solve, page, task, secrets)
        agent = AsyncAgent(client, form=options.form, timeout=None, confidence=1, fallback=fallback)
        if (draws := random.Random(seed)).random() < MISTAKES:
            await page.evaluate(SLIP, draws.random())
    run = await agent.run(
        page, goal, secrets=secrets, until=lambda _: page.evaluate("WOB_DONE_GLOBAL"), max_steps=MAX_STEPS
    )
    won = run.end == "reached" and await page.evaluate("WOB_RAW_REWARD_GLOBAL") == 1
    if options.mode == "teach" and not won:
        print(f"the solver lost {seed}: {goal}", [(step.action, step.error) for step in run.steps], file=sys.stderr)
    offered = sum(step.by_fallback for step in run.steps)
    tokens = sum(step.result.input_tokens for step in run.steps)
    return Counter(episodes=1, won=won, steps=len(run.steps), offered=offered, tokens=tokens)


def batches(options: argparse.Namespace) -> Iterator[tuple[str, list[str]]]:
    """Goes round the tasks, so that a run that is stopped early has as much of each."""
    seeds = range(options.first, options.first + options.seeds)
    for start in range(0, len(seeds), 50):
        for task in options.tasks:
            yield task, [f"{options.mode}/{task}/{seed}" for seed in seeds[start : start + 50]]


async def drive(options: argparse.Namespace, totals: dict[str, Counter[str]]) -> None:
    site, work = serve_pages(), batches(options)

    async def tab(client: s1q.AsyncClient, browser: Browser) -> None:
        page = await browser.new_page(viewport={"width": 240, "height": 400})
        for task, seeds in work:
            await page.goto(f"{site}/{task}.html")
            await page.add_style_tag(content=HIDE)
            for seed in seeds:
                totals[task].update(await play(client, page, task, seed, options))

    async with s1q.AsyncClient(options.url, model=options.model) as client, async_playwright() as playwright:
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # the first is far lighter
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        await asyncio.gather(*(tab(client, browser) for _ in range(options.tabs)))


def report(mode: str, totals: dict[str, Counter[str]]) -> None:
    rows = {task: totals[task] for task in TASKS if totals[task]}
    print(f"{'task':18}{'won':>12}{'steps':>8}{'tokens':>8}" + (f"{'offered':>9}" if mode == "teach" else ""))
    for task, count in {**rows, "all": sum(rows.values(), Counter())}.items():
        steps, won = max(count["steps"], 1), f"{count['won']}/{count['episodes']}"
        offered = f"{count['offered'] / steps:9.1%}" if mode == "teach" else ""
        print(f"{task:18}{won:>12}{count['steps']:8}{count['tokens'] // steps:8}{offered}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["teach", "test"])
    parser.add_argument("--url", default="http://127.0.0.1:8080", help="the gateway")
    parser.add_argument("--model", help="one of its models")
    parser.add_argument("--form", default="plain", choices=["plain", "cua-s1"])
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS, metavar="TASK")
    parser.add_argument("--seeds", type=int, default=20, help="episodes of each task")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--tabs", type=int, default=2, help="episodes at a time")
    options = parser.parse_args()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    try:
        asyncio.run(drive(options, totals))
    finally:
        report(options.mode, totals)


if __name__ == "__main__":
    main()
