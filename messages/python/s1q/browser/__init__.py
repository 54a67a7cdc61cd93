"""Lets a model drive a page of Playwright's. It needs the extra `browser`; see docs/browser.md.

with s1q.Client("http://127.0.0.1:8080") as client:
    run = Agent(client).run(page, "Sign in", values={"Email": email}, secrets={"Password": password})
"""

try:
    import playwright  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("s1q.browser needs Playwright: install the package's extra `browser`") from error

from ._agent import Agent, AsyncAgent, Run, Step
from ._forms import Form
from ._model import Action, Node, View

__all__ = ["Action", "Agent", "AsyncAgent", "Form", "Node", "Run", "Step", "View"]
