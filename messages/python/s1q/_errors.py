class Error(Exception):
    """A job has no answers. `code` is that of an error result, or of one of the client's own failures."""

    code = "failed"
    retryable = False
    """Whether the same job may succeed when it is sent again later."""

    def __init__(self, detail: str, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class InvalidJob(Error):
    """The job is at fault: its code is invalid, malformed or too_large."""

    code = "invalid"


class Overloaded(Error):
    """The queue takes no more jobs for now, or the gateway no more of this team's."""

    code, retryable = "overloaded", True


class DeadlineExceeded(Error):
    """No result came in time."""

    code, retryable = "deadline_exceeded", True


class Cancelled(Error):
    """The job's episode was cancelled before the job was answered."""

    code = "cancelled"


class Unavailable(Error):
    """The broker or the gateway cannot be reached, or has no queue. A job that it never acknowledged may still run."""

    code, retryable = "unavailable", True


class Forbidden(Error):
    """The broker or the gateway does not let this user do that."""

    code = "forbidden"


class Closed(Error):
    """The client has been closed."""

    code = "closed"

    def __init__(self, detail: str = "the s1q client is closed") -> None:
        super().__init__(detail)


_BY_CODE: dict[str, type[Error]] = {
    "malformed": InvalidJob,
    "too_large": InvalidJob,
    "rate_limited": Overloaded,
    **{kind.code: kind for kind in (InvalidJob, Overloaded, DeadlineExceeded, Cancelled, Forbidden)},
}


def error_of(code: str, detail: str) -> Error:
    return _BY_CODE.get(code, Error)(detail, code)
