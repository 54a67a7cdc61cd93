import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import s1q
from s1q.browser import Agent

details = {"Company": "Example Ltd", "Email": "billing@example.org", "City": "Lisbon"}

with s1q.Client("http://127.0.0.1:8080") as client, sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto((Path(__file__).resolve().parent / "site/index.html").as_uri())

    agent = Agent(client, form="plain")  # the wording that the toy was trained on
    opened = agent.run(page, "Open Billing", until=lambda page: page.title() == "Billing")
    filled = agent.run(page, "Complete the form", values=details, until=lambda page: page.get_by_text("Saved").count())

    for step in opened.steps + filled.steps:
        print(step.action.label if step.action else "Unsure", f"({step.result['next'].confidence:.2f})")
    print(page.inner_text("body"))
