"""How rules and commands ask for past samples."""

from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from kubectl_gputop.model.containers import ContainerQuery, ContainerSeries
from kubectl_gputop.model.devices import Device, Metric, PodKey

Point = tuple[float, float]
"""A time and a value."""


class Aggregation(StrEnum):
    """How the samples of one step become one point."""

    MEAN = "mean"
    MAX = "max"
    SUSTAINED = "sustained"
    """The level that was held for a minute or more."""
    EACH = "each"
    """For codes, which must not hide each other: every distinct value, so that one time may have several points."""


class HistoryQuery(Struct, frozen=True, kw_only=True):
    """One metric over the `seconds` before `end`, for the devices of some pods or for some cards."""

    metric: Metric
    seconds: float
    step_seconds: float
    end: float
    aggregation: Aggregation = Aggregation.MEAN
    pods: frozenset[PodKey] = frozenset()
    cards: frozenset[str] = frozenset()


class TimeSeries(Struct, frozen=True, gc=False):
    """One device's points, oldest first. Each point stands for the step that ends at its time."""

    device: Device
    pod: PodKey | None
    step_seconds: float
    points: list[Point]
    cluster: str | None = None


class History(Protocol):
    """The only I/O that a rule may do. It is costly, so ask only for devices that the latest samples make suspect."""

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        """Return a series for each device, or raise GputopError if the answer could not be had in full."""

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        """Return a series for each metric and container that has any, counting each once."""
