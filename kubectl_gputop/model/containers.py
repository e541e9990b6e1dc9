"""The CPU and host memory of containers: their limits, and what they use."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from kubectl_gputop.model.devices import PodKey


class Limits(NamedTuple):
    """Those of one container. With an empty name, they are for all of the pod's containers together."""

    container: str
    cpu_cores: float | None
    memory_bytes: float | None


class ContainerMetric(StrEnum):
    CPU = "cpu"
    """In cores."""
    THROTTLED = "throttled"
    """The share of the scheduler's periods, in percent. Only a container with a limit has it."""
    WORKING_SET = "working_set"
    RSS = "rss"
    """Unlike the working set, it has no page cache, which the kernel would give back."""


class ContainerQuery(Struct, frozen=True, kw_only=True):
    """Some metrics of the containers of some pods, over the `seconds` before `end`."""

    metrics: tuple[ContainerMetric, ...]
    pods: frozenset[PodKey]
    seconds: float
    step_seconds: float
    end: float


class ContainerSeries(NamedTuple):
    metric: ContainerMetric
    pod: PodKey
    container: str
    points: list[tuple[float, float]]


class HostUse(Struct, frozen=True, kw_only=True):
    """What the containers that hold a pod's GPUs use of their node. A limit of None is no limit."""

    cpu_cores: float | None = None
    cpu_limit_cores: float | None = None
    throttled_percent: float | None = None
    memory_bytes: float | None = None
    memory_limit_bytes: float | None = None
