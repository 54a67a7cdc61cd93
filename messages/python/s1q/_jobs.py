import base64
import io
import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from ._errors import InvalidJob

Value = str | Mapping[str, Any] | Sequence[Any]
"""A state, a goal or a label: text, or data that the model reads as JSON, with its keys in your order."""

Priority = Literal["live", "bulk"]

Label = str | bool | int | None
"""A right answer: a choice's key, a noul's truth or a score's level. None withdraws an earlier one."""


@runtime_checkable
class PillowImage(Protocol):
    """What is needed of a PIL.Image.Image, so that Pillow need not be installed."""

    def save(self, fp: Any, format: str | None = None, **params: Any) -> None: ...


Picture = bytes | bytearray | memoryview | str | os.PathLike[str] | PillowImage
"""A PNG, JPEG or WebP file's bytes, its path, its data URL or its base64; or a Pillow image."""


@dataclass(frozen=True)
class Element:
    """An option as an action on a part of the screen, which is the form that Cua-S1 was trained on."""

    role: str
    action: str
    entity: str | None = None


@dataclass(frozen=True)
class Choice:
    """Picks one option. They are keys with their labels, or a list of labels that are their own keys."""

    instructions: Value | None
    options: Mapping[str, Value | None] | Sequence[str]
    elements: Mapping[str, Element] | None = None


@dataclass(frozen=True)
class Noul:
    """Gives the probability of yes. The two labels stand in for "Yes" and "No"."""

    instructions: Value | None
    true: Value | None = None
    false: Value | None = None


@dataclass(frozen=True)
class Score:
    """Rates the state on levels, lowest first."""

    instructions: Value | None
    levels: Sequence[Value]


Question = Choice | Noul | Score | Mapping[str, Any]
"""A mapping is sent as it is, as a question of /v1/systemone."""


@dataclass(frozen=True)
class Job:
    """Questions about one screen, which is given as a state, as pictures, or as both."""

    state: Value | None
    questions: Mapping[str, Question]
    _: KW_ONLY
    images: Picture | Sequence[Picture] | None = None
    model: str | None = None
    priority: Priority | None = None
    episode: str | None = None
    id: str | None = None
    """With an id, a job is not withdrawn when its caller leaves, since its result can still be fetched."""
    app: str | None = None
    task_family: str | None = None
    traceparent: str | None = None
    tracestate: str | None = None
    label_mass: bool = False
    """Asks for each answer's label_mass."""


@dataclass
class Call:
    """One job on its way."""

    kind: str
    bulk: bool
    episode: str
    id: str
    is_named: bool = False  # by its caller
    deadline: float | None = None  # on the monotonic clock
    body: bytes = b""
    trace: dict[str, str] = field(default_factory=dict)
    may_be_stored: bool = False


def name_or_new(what: str, name: str | None) -> str:
    """Refuses what would change the meaning of a subject."""
    if name is None:
        return uuid.uuid4().hex
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name):
        raise InvalidJob(f"{what}: {name!r:.140} is not a string of 1 to 128 of A-Z a-z 0-9 _ -")
    return name


def pictures_of(job: Job) -> Sequence[Picture]:
    images: Any = () if job.images is None else job.images
    is_many = isinstance(images, Sequence) and not isinstance(images, bytes | bytearray | memoryview | str)
    return list(images) if is_many else [images]


def encode(job: Job) -> bytes:
    """Returns the job's body. The worker judges it; InvalidJob here is for what no body can express."""
    urls = [_data_url(picture) for picture in pictures_of(job)]
    body: dict[str, Any] = {"state": job.state, "images": urls or None}
    if job.state is None and len(urls) == 1:
        body = {"state": {"image": urls[0]}}
    body |= {"model": job.model, "x_app": job.app, "x_task_family": job.task_family}
    body |= {"x_id": job.id, "x_label_mass": job.label_mass or None}
    body["questions"] = {key: _question(key, question) for key, question in job.questions.items()}
    try:
        text = json.dumps(_given(body), ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidJob(f"the job cannot be written as JSON: {error}") from error
    return text.encode(errors="backslashreplace")  # half a surrogate pair becomes JSON's escape for it


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _plain(value: object) -> dict[Any, Any] | list[Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview | os.PathLike | PillowImage):
        raise TypeError(f"it holds a {type(value).__name__}; give pictures as Job(images=...)")
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _question(key: str, question: Question) -> Mapping[str, Any]:
    fields: dict[str, Any]
    match question:
        case Choice(options=options, elements=elements):
            fields = {"type": "choice", "criteria": options if isinstance(options, Mapping) else _keyed(key, options)}
            if elements:
                fields["x_elements"] = {option: _given(vars(element)) for option, element in elements.items()}
        case Noul():
            fields = {"type": "noul", "criteria": _given({"true": question.true, "false": question.false}) or None}
        case Score():
            fields = {"type": "score", "criteria": question.levels}
        case _:
            return question
    return _given(fields | {"instructions": question.instructions})


def _keyed(key: str, labels: Sequence[str]) -> dict[str, None]:
    # The order gives the options their letters, and a set's changes from one process to the next.
    if isinstance(labels, str) or not isinstance(labels, Sequence) or not all(isinstance(x, str) for x in labels):
        raise InvalidJob(f"questions.{key}: the options must be a dict, or a list of strings")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InvalidJob(f"questions.{key}: the option {repeated[0]!r:.60} is there twice; give each a key of its own")
    return dict.fromkeys(labels)


# A data URL, or a PNG, JPEG, WebP or GIF in bare base64. No path with an ending fits it.
_ENCODED = re.compile(r"\s*(?:(?i:data:)|(?:iVBORw0KGg|/9j/|_9j_|UklGR|R0lGOD)[\w+/\s=-]{16,}\Z)", re.ASCII)


def _data_url(picture: Picture) -> str:
    if isinstance(picture, bytes | bytearray) and picture.isascii() and _ENCODED.match(text := picture.decode()):
        return text  # as base64.b64encode returns it
    if isinstance(picture, str) and _ENCODED.match(picture):
        return picture
    if isinstance(picture, str) and re.match(r"(?i)https?://", picture):
        raise InvalidJob(f"images: s1q never fetches a URL; download {picture!r:.200} and give its bytes")
    try:
        data = _file_of(picture)
    except (OSError, ValueError) as error:
        raise InvalidJob(f"images: {error!s:.300}") from error
    return "data:image/png;base64," + base64.b64encode(data).decode()  # workers go by the bytes, not the media type


def _file_of(picture: Picture) -> bytes:
    if isinstance(picture, bytes | bytearray | memoryview):
        return bytes(picture)
    if isinstance(picture, str | os.PathLike):
        return Path(picture).read_bytes()
    if not isinstance(picture, PillowImage):
        raise InvalidJob(f"images: a picture is bytes, a path or a Pillow image, not a {type(picture).__name__}")
    image: Any = picture
    file = io.BytesIO()
    # PNG keeps every pixel, and the EXIF keeps a photograph the right way up.
    _savable(image).save(file, "PNG", compress_level=1, exif=image.info.get("exif"))
    return file.getvalue()


def _savable(image: Any) -> Any:
    """Gives a Pillow image a mode that PNG has. Pillow's own conversion would clip deep samples to white."""
    if image.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA"):
        return image
    if image.mode.startswith("I;16"):
        return image.convert("I").convert("I;16")
    if image.mode not in ("I", "F"):
        return image.convert("LA" if image.mode == "La" else "RGBA")
    # These two modes do not say which level is white, so their range must.
    darkest, lightest = image.getextrema()
    if darkest >= 0 and (lightest == 0 or 1 < lightest <= 255):
        return image.convert("L")
    if darkest >= 0 and 255 < lightest <= 65535:
        return image.convert("I").convert("I;16")
    raise InvalidJob(f"images: mode {image.mode} has levels from {darkest:g} to {lightest:g}; scale them to 0 to 255")
