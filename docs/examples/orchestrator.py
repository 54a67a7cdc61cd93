import asyncio

import s1q


async def run(episode: s1q.AsyncEpisode) -> list[str]:
    screen, actions = "- Link Inbox\n- Link Billing", ["Click Inbox", "Click Billing", "Abstain"]
    steps = [s1q.Job(screen, {"next": s1q.Choice(goal, actions)}) for goal in ("Open Inbox", "Open Billing")]
    return [(await episode.decide(step, timeout=30))["next"].choice for step in steps]


async def main() -> None:
    async with s1q.AsyncClient() as client:
        for outcome in await asyncio.gather(*(run(client.episode()) for _ in range(50)), return_exceptions=True):
            print(outcome)  # an episode's choices, or its error, such as s1q.DeadlineExceeded


asyncio.run(main())
