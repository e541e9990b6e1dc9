"""Failures that end a command, and warnings that do not."""

from msgspec import Struct


class GputopError(Exception):
    """We could not tell. The message gives the cause and what to do."""

    exit_code = 3


class NotFoundError(GputopError):
    exit_code = 1


class UsageError(GputopError):
    exit_code = 2


class TimedOutError(GputopError):
    pass


class HttpError(GputopError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def has_status(error: BaseException | None, *statuses: int) -> bool:
    return isinstance(error, HttpError) and error.status in statuses


class ReportWarning(Struct, frozen=True):
    """A warning that goes with an answer."""

    code: str
    message: str
    partial: bool = True
    stale: bool = False
