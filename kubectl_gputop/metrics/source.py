"""The interface of a metrics source, and what its implementations share."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from enum import Enum, auto
from typing import Protocol, TypeVar

from kubectl_gputop.model.containers import ContainerQuery, ContainerSeries
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import History, HistoryQuery, TimeSeries
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, LedgerSource, Progress
from kubectl_gputop.model.samples import Metrics, MetricsRequest, Targets
from kubectl_gputop.threads import gather

T = TypeVar("T")
R = TypeVar("R")
_PARALLEL_TARGETS = 64


class MetricsSource(History, LedgerSource, Protocol):
    """Gives the latest samples, and the history behind them."""

    @property
    def refresh_seconds(self) -> float:
        """How soon a new read can bring anything new."""

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        """Return the latest samples. The targets arrive once Kubernetes has answered, so wait only if necessary."""


class WithoutLedger:
    """The base of the sources that keep no past."""

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return []

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        return []

    def ledger(self, query: LedgerQuery, progress: Progress) -> Ledger:
        raise GputopError("past usage needs Prometheus, and the samples come from another source.")


class NoSource(WithoutLedger):
    """The source of `--source none`, which has no samples."""

    refresh_seconds = float("inf")

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        return Metrics()


class SourceProblem(Enum):
    """Why a source gave no samples."""

    NOT_FOUND = auto()
    FAILED = auto()
    NO_GPU_SERIES = auto()
    TOO_MANY_NODES = auto()


class SourceError(GputopError):
    """A read that failed, with a cause that a caller can act on."""

    def __init__(self, message: str, problem: SourceProblem) -> None:
        super().__init__(message)
        self.problem = problem


def problem_of(error: GputopError | None) -> SourceProblem:
    return error.problem if isinstance(error, SourceError) else SourceProblem.FAILED


def refresh_seconds_for(targets: int) -> float:
    """Return the pause between reads. It is longer for many targets, since each costs the API server a request."""
    return 5 if targets <= 16 else 15


def read_each(read: Callable[[T], R], targets: Sequence[T]) -> tuple[list[R], list[tuple[T, GputopError]]]:
    """Read the targets in parallel. Return the answers, and the errors of the targets that gave none."""

    def attempt(target: T) -> R | GputopError:
        try:
            return read(target)
        except GputopError as error:
            return error

    outcomes = list(zip(targets, gather(attempt, targets, _PARALLEL_TARGETS), strict=True))
    return (
        [outcome for _, outcome in outcomes if not isinstance(outcome, GputopError)],
        [(target, outcome) for target, outcome in outcomes if isinstance(outcome, GputopError)],
    )
