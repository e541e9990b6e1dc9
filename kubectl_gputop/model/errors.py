"""Failures that end a command. Each type carries its exit code."""


class GputopError(Exception):
    """We could not tell. The message gives the cause and what to do."""

    exit_code = 3


class NotFoundError(GputopError):
    """The job, instance or node that the user named does not exist."""

    exit_code = 1


class UsageError(GputopError):
    """The command line, or a file that it names, is wrong."""

    exit_code = 2


class TimedOutError(GputopError):
    """A server did not answer within the request timeout."""


class HttpError(GputopError):
    """A server answered with a status other than 2xx."""

    def __init__(self, status: int, message: str, resource: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.resource = resource
        """What the API server refused, such as `services`. Empty if the refusal came from another server."""


def has_status(error: BaseException | None, *statuses: int) -> bool:
    return isinstance(error, HttpError) and error.status in statuses


def is_forbidden(error: BaseException | None, resource: str) -> bool:
    """Tell whether RBAC denied this resource, and not an impersonation or a server behind the API server's proxy."""
    return isinstance(error, HttpError) and error.status == 403 and error.resource == resource
