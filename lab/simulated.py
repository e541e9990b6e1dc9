"""The demo's simulated GPUs as exporter series."""

from collections.abc import Iterable

from kubectl_gputop.demo.gpus import READINGS, Gpu
from kubectl_gputop.metrics.exporters import EXPORTERS
from lab.series import Line


def lines_of(gpus: Iterable[Gpu], now: float) -> list[Line]:
    lines = []
    for gpu in gpus:
        for quantity in READINGS:

            def value(ago: float, gpu=gpu, quantity=quantity) -> float | None:
                return gpu.value(quantity, now - ago) if now - ago >= gpu.since else None

            lines.append(Line(EXPORTERS[0].metrics[quantity], gpu.labels(), value))
    return lines
