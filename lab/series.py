"""The series on a simulated exporter's page."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

Value = float | Callable[[float], float | None]
"""A constant, or a function of how many seconds ago it is. None is no sample."""


@dataclass(frozen=True)
class Line:
    metric: str
    labels: dict[str, str]
    value: Value

    def name(self, **more: str) -> str:
        escaped = (
            (key, text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n"))
            for key, text in (self.labels | more).items()
        )
        return self.metric + "{" + ",".join(f'{key}="{text}"' for key, text in escaped) + "}"

    def at(self, ago: float) -> float | None:
        return self.value(ago) if callable(self.value) else self.value


def page(lines: Iterable[Line], ago: float = 0, **more: str) -> str:
    return "".join(f"{line.name(**more)} {value}\n" for line in lines if (value := line.at(ago)) is not None)


def past(lines: Iterable[Line], now: float, seconds: float, step: float, **more: str) -> str:
    """Samples with timestamps, oldest first. Prometheus takes hours of them in one scrape."""
    moments = [(step * n, f" {int((now - step * n) * 1000)}\n") for n in range(int(seconds // step), 0, -1)]
    rows = []
    for line in lines:
        name = line.name(**more)
        rows += [f"{name} {value}{stamp}" for ago, stamp in moments if (value := line.at(ago)) is not None]
    return "".join(rows)


def cadvisor(
    path: str, cores: float, memory: Value, throttled: float | None = None, container: str = "main", **more: str
) -> list[Line]:
    """A container's series. Its counters have grown for a day at these rates."""
    namespace, pod = path.split("/")
    labels = {"namespace": namespace, "pod": pod, "container": container, **more}
    rates = {"cpu_usage_seconds_total": cores}
    if throttled is not None:
        rates |= {"cpu_cfs_periods_total": 10, "cpu_cfs_throttled_periods_total": throttled / 10}
    counters = [
        Line(f"container_{name}", labels, lambda ago, rate=rate: rate * (86400 - ago)) for name, rate in rates.items()
    ]
    return [*counters, *(Line(f"container_memory_{name}", labels, memory) for name in ("working_set_bytes", "rss"))]
