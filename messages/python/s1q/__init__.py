"""Send jobs to s1q's workers over NATS or HTTP, and get their decisions.

with s1q.Client() as client:
    job = s1q.Job("- Link Inbox", {"next": s1q.Choice("Open Inbox", ["Click Inbox", "Abstain"])})
    print(client.decide(job, timeout=2)["next"].choice)
"""

from ._blocking import Client, Episode
from ._client import AsyncClient, AsyncEpisode
from ._errors import Cancelled, Closed, DeadlineExceeded, Error, Forbidden, InvalidJob, Overloaded, Unavailable
from ._jobs import Choice, Element, Job, Label, Noul, Picture, Priority, Question, Score, Value
from ._results import Answer, Outcome, Result

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncEpisode",
    "Cancelled",
    "Choice",
    "Client",
    "Closed",
    "DeadlineExceeded",
    "Element",
    "Episode",
    "Error",
    "Forbidden",
    "InvalidJob",
    "Job",
    "Label",
    "Noul",
    "Outcome",
    "Overloaded",
    "Picture",
    "Priority",
    "Question",
    "Result",
    "Score",
    "Unavailable",
    "Value",
]
