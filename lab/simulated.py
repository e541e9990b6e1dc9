"""The demo's simulated GPUs as exporter series."""

from collections.abc import Iterable
from functools import lru_cache

from kubectl_gputop.demo.gpus import Gpu
from kubectl_gputop.metrics.exporters import EXPORTERS
from lab.series import Line


def lines_of(gpus: Iterable[Gpu], now: float) -> list[Line]:
    lines = []
    for gpu in gpus:
        sample = lru_cache(maxsize=1024)(gpu.sample)
        for quantity in gpu.sample(now):

            def value(ago: float, gpu=gpu, sample=sample, quantity=quantity) -> float | None:
                return sample(now - ago)[quantity] if now - ago >= gpu.since else None

            lines.append(Line(EXPORTERS[0].metrics[quantity], gpu.labels(), value))
    return lines
