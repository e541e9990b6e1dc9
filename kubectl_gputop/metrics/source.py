"""What every source of samples offers."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from kubectl_gputop.model.devices import HistoryQuery, Metrics, Trace
from kubectl_gputop.model.pods import Pod


class Scope(Struct, frozen=True):
    """What a question needs. A source may return more."""

    namespace: str | None = None
    temperatures: bool = False
    health: bool = False
    presence: bool = False
    """Tell a health metric that is all fine from one that is not exported."""
    pods: Callable[[], Sequence[Pod]] = tuple
    """The GPU pods in question. It waits for Kubernetes, so a source calls it only if it must."""
    exporters: Callable[[], Sequence[Pod]] = tuple
    """The exporter pods on the nodes in question, likewise."""


class MetricsSource(Protocol):
    refresh_seconds: float
    """How soon a new read can bring anything new."""

    def read(self, scope: Scope) -> Metrics: ...

    def history(self, query: HistoryQuery) -> list[Trace]: ...


class NoSource:
    refresh_seconds = float("inf")

    def read(self, scope: Scope) -> Metrics:
        return Metrics()

    def history(self, query: HistoryQuery) -> list[Trace]:
        return []
