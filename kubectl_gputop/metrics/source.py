"""What every source of samples offers."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from msgspec import Struct

from kubectl_gputop.model.devices import HistoryQuery, Metrics, TimeSeries
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.threads import gather

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 64


class MetricsRequest(Struct, frozen=True):
    """What a question needs. A source may return more."""

    namespace: str | None = None
    temperatures: bool = False
    power: bool = True
    hardware: bool = False
    health: bool = False
    means: bool = False
    presence: bool = False
    """Tell a health metric that is all fine from one that is not exported."""
    pods: Callable[[], Sequence[Pod]] = tuple
    """The GPU pods in question. It waits for Kubernetes, so a source calls it only if it must."""
    exporters: Callable[[], Sequence[Pod]] = tuple
    """The exporter pods on the nodes in question, likewise."""


class MetricsSource(Protocol):
    @property
    def refresh_seconds(self) -> float:
        """How soon a new read can bring anything new."""

    def read(self, scope: MetricsRequest) -> Metrics: ...

    def history(self, query: HistoryQuery) -> list[TimeSeries]: ...


class NoSource:
    refresh_seconds = float("inf")

    def read(self, scope: MetricsRequest) -> Metrics:
        return Metrics()

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return []


def ask_each(ask: Callable[[T], R], targets: Sequence[T]) -> tuple[list[R], list[tuple[T, GputopError]]]:
    """The answers of those that gave one, and the errors of the others."""

    def attempt(target: T) -> R | GputopError:
        try:
            return ask(target)
        except GputopError as error:
            return error

    outcomes = list(zip(targets, gather(attempt, targets, _AT_ONCE), strict=True))
    return (
        [outcome for _, outcome in outcomes if not isinstance(outcome, GputopError)],
        [(target, outcome) for target, outcome in outcomes if isinstance(outcome, GputopError)],
    )
