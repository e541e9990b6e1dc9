"""Samples of the simulated GPUs, read as a real exporter's would be."""

import time

from msgspec.structs import replace

from kubectl_gputop.demo.gpus import COLLECTION_SECONDS, Gpu
from kubectl_gputop.demo.scenario import Scenario
from kubectl_gputop.metrics.exporters import EXPORTERS
from kubectl_gputop.metrics.series import HEALTH, Series, identify, to_readings
from kubectl_gputop.metrics.source import MetricsRequest
from kubectl_gputop.model.devices import Aggregation, Device, HistoryQuery, Metric, Metrics, TimeSeries

_DCGM = EXPORTERS[0]


class DemoSource:
    refresh_seconds = 2.0

    def read(self, scope: MetricsRequest) -> Metrics:
        now = time.time()
        scraped_at = now - now % COLLECTION_SECONDS
        found = []
        health: dict[Metric, dict[str, float]] = {}
        for gpu in Scenario.at(int(now)).gpus:
            series = Series(0, gpu.labels(), scraped_at)
            series.values = gpu.sample(scraped_at)
            series.recent = {Metric.DUTY: sum(gpu.load.duty(now - 60 * minute) for minute in range(10)) / 10}
            found.append(series)
            for quantity in series.values.keys() & HEALTH:
                health.setdefault(quantity, {})[gpu.uuid] = series.values[quantity]
        return Metrics(
            "demo", "simulated GPUs", tuple(to_readings(found)[0]), health, (_DCGM.name,), ("pod",), float("inf")
        )

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        end = query.end or time.time()
        times = [end - step * query.step_seconds for step in reversed(range(int(query.seconds // query.step_seconds)))]
        scale = _DCGM.scales.get(query.quantity, 1)
        traces = []
        for gpu in Scenario.at(int(time.time())).gpus:
            device = identify(_DCGM, gpu.labels())
            if device and (gpu.pod in query.pods or gpu.uuid in query.cards):
                points = [(at, _reduced(gpu, query, at) * scale) for at in times if at >= gpu.since]
                traces.append(TimeSeries(device, gpu.pod, query.step_seconds, points))
        return traces


def _reduced(gpu: Gpu, query: HistoryQuery, end: float) -> float:
    """The step's last sample stands for it, or the highest of a few."""
    probes = range(4 if query.reducer is Aggregation.MAX and query.step_seconds > 60 else 1)
    return max(gpu.sample(end - query.step_seconds * part / 4).get(query.quantity, 0) for part in probes)


def demo_host(name: str | None) -> list[Device]:
    """The GPUs of one of the demo's nodes, as if it were a machine by itself."""
    devices = [reading.device for reading in DemoSource().read(MetricsRequest()).readings]
    node = name if any(device.node == name for device in devices) else "gpu-10"
    return [replace(device, node=name or node) for device in devices if device.node == node]
