"""The demo model's three tasks, as seeded examples.

ops/internal/demo poses the same tasks in Go, and must keep to these words and this drawing.
"""

from dataclasses import dataclass
from random import Random

PAGES = (
    "Inbox Drafts Billing Profile Orders Reports Calendar Contacts Photos Music Downloads Printers "
    "Network Privacy Help Cart Maps Notes Tasks Wallet Updates Storage Display Sound"
).split()
OPEN_VERBS = ("Open", "Go to", "Show")
FIELDS = {
    "Name": ("Guest", "Admin", "Support"),
    "Email": ("team@example.com", "billing@example.org", "help@example.net"),
    "Phone": ("555-0100", "555-0142", "555-0187"),
    "City": ("Lisbon", "Osaka", "Nairobi"),
    "Street": ("1 Main Street", "24 Mill Lane", "Harbour Road"),
    "Company": ("Example Ltd", "Sample Inc", "Acme"),
    "Country": ("Portugal", "Japan", "Kenya"),
    "Title": ("Engineer", "Designer", "Manager"),
    "Age": ("29", "41", "63"),
    "Team": ("Sales", "Research", "Finance"),
    "Budget": ("500", "1200", "$75"),
    "Date": ("Monday", "12 March", "2030-06-01"),
}
# Each dialog's right label, and the colour of its title bar.
DIALOGS = {"Click Retry": (210, 60, 50), "Wait": (50, 110, 220), "Click Done": (50, 165, 90)}
SCREEN_SIDE = 256
IMAGE_TOKENS = (SCREEN_SIDE // 32) ** 2

Colour = tuple[int, int, int]
Box = tuple[int, int, int, int, int, int, int]  # left, top, width, height, red, green, blue


@dataclass(frozen=True)
class Example:
    goal: str
    labels: list[str]
    answer: str
    # The state's lines, each with the label that would be right if the state ended there.
    lines: list[tuple[str, str]]
    # The screenshot, painted in order. Empty for a text task.
    boxes: list[Box]


def open_example(random: Random) -> Example:
    *shown, hidden = random.sample(PAGES, random.randint(2, 4) + 1)
    wanted = hidden if random.random() < 0.25 else random.choice(shown)
    answer, lines = "Abstain", []
    for page in shown:
        if page == wanted:
            answer = f"Click {page}"
        lines.append((f"- Link {page}", answer))
    labels = shuffled(random, [f"Click {page}" for page in shown] + ["Abstain"])
    return Example(f"{random.choice(OPEN_VERBS)} {wanted}", labels, answer, lines, [])


def form_example(random: Random) -> Example:
    fields = random.sample(list(FIELDS), random.randint(2, 4))
    first_empty = random.randint(0, len(fields))
    answer, lines = "Submit", []
    for index, field in enumerate(fields):
        if index == first_empty:
            answer = f"Fill {field}"
        empty = index == first_empty or (index > first_empty and random.random() < 0.5)
        lines.append((f"- Edit {field}: {'empty' if empty else field_value(random, field)}", answer))
    labels = shuffled(random, [f"Fill {field}" for field in fields] + ["Submit"])
    return Example("Complete the form", labels, answer, lines, [])


def field_value(random: Random, field: str) -> str:
    """Some values are nonsense, so that the model takes any unknown text for a filled field."""
    draw = random.random()
    if draw < 0.6:
        return random.choice(FIELDS[field])
    if draw < 0.8:
        return random.choice(PAGES)
    alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    return "".join(random.choices(alphabet, k=random.randint(2, 7)))


def screen_example(random: Random) -> Example:
    answer = random.choice(list(DIALOGS))
    return Example("Answer the dialog", shuffled(random, list(DIALOGS)), answer, [], dialog(random, answer))


def dialog(random: Random, answer: str) -> list[Box]:
    """A desktop, a panel, its title bar, two lines of text, then a progress bar or a button."""
    width, height = random.randint(140, 220), random.randint(100, 160)
    left, top = random.randint(0, SCREEN_SIDE - width), random.randint(0, SCREEN_SIDE - height)
    accent = near(random, DIALOGS[answer], 25)
    paper, ink = grey(random, 230, 255), grey(random, 60, 130)
    inner, foot = width - 24, top + height - 30
    if answer == "Wait":
        control = (left + 12, foot, inner, 14, *grey(random, 190, 215))
        mark = (left + 12, foot, random.randint(10, inner), 14, *accent)
    else:
        control = (left + width - 68, foot, 56, 20, *accent)
        mark = (left + width - 56, foot + 8, 32, 4, *paper)
    return [
        (0, 0, SCREEN_SIDE, SCREEN_SIDE, *near(random, grey(random, 30, 200), 12)),
        (left, top, width, height, *paper),
        (left, top, width, 28, *accent),
        (left + 12, top + 40, random.randint(40, inner), 5, *ink),
        (left + 12, top + 52, random.randint(40, inner), 5, *ink),
        control,
        mark,
    ]


def grey(random: Random, darkest: int, lightest: int) -> Colour:
    level = random.randint(darkest, lightest)
    return level, level, level


def near(random: Random, colour: Colour, spread: int) -> Colour:
    red, green, blue = (channel + random.randint(-spread, spread) for channel in colour)
    return red, green, blue


def shuffled(random: Random, labels: list[str]) -> list[str]:
    return random.sample(labels, len(labels))


TASKS = {"open": open_example, "form": form_example, "screen": screen_example}
