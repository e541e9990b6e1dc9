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
