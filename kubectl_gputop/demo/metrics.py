"""Samples of the simulated GPUs, read as a real exporter's would be."""

import time
from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.demo.containers import container_series
from kubectl_gputop.demo.gpus import COLLECTION_SECONDS, Gpu
from kubectl_gputop.demo.ledger import demo_ledger
from kubectl_gputop.demo.past import former_gpus
from kubectl_gputop.demo.scenario import Scenario
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.metrics.series import Series, build_metrics, card_values_of, identify, to_samples
from kubectl_gputop.model.containers import ContainerQuery, ContainerSeries
from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.history import Aggregation, HistoryQuery, TimeSeries
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, Progress
from kubectl_gputop.model.samples import Metrics, MetricsRequest, Targets


class DemoSource:
    """A metrics source with the simulated GPUs' samples and their whole history."""

    refresh_seconds = 2.0

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        all_series = _latest_series()
        card_values = card_values_of(all_series, request.needs.cards)
        metrics = build_metrics("demo", "simulated GPUs", *to_samples(all_series), card_values)
        return replace(metrics, history_seconds=float("inf"))

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        return container_series(Scenario.at(int(time.time())), query)

    def ledger(self, query: LedgerQuery, progress: Progress) -> Ledger:
        return demo_ledger(query, time.time())

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        steps = reversed(range(int(query.seconds // query.step_seconds)))
        times = [query.end - step * query.step_seconds for step in steps]
        scale = DCGM_EXPORTER.scales.get(query.metric, 1)
        all_series = []
        scenario = Scenario.at(int(time.time()))
        for gpu, end in (*((gpu, query.end) for gpu in scenario.gpus), *former_gpus(scenario.start)):
            is_selected = gpu.pod in query.pods or gpu.uuid in query.cards
            if is_selected and (device := identify(DCGM_EXPORTER, gpu.labels())):
                moments = (moment for moment in times if gpu.since <= moment <= end)
                if points := [(moment, _reduced(gpu, query, moment) * scale) for moment in moments]:
                    all_series.append(TimeSeries(device, gpu.pod, query.step_seconds, points))
        return all_series


def _latest_series() -> list[Series]:
    now = time.time()
    scraped_at = now - now % COLLECTION_SECONDS
    all_series = []
    for gpu in Scenario.at(int(now)).gpus:
        series = Series(DCGM_EXPORTER, gpu.labels(), scraped_at)
        series.values = gpu.sample(scraped_at)
        series.recent = {Metric.DUTY: sum(gpu.load.duty(now - 60 * minute) for minute in range(10)) / 10}
        all_series.append(series)
    return all_series


def _reduced(gpu: Gpu, query: HistoryQuery, end: float) -> float:
    """Return the step's last sample, or the highest of a few. Simulating all of them would be slow."""
    if query.aggregation is Aggregation.MAX and query.step_seconds > 60:
        return max(gpu.value(query.metric, end - query.step_seconds * part / 4) for part in range(4))
    return gpu.value(query.metric, end)


def demo_host(name: str | None) -> list[Device]:
    """Return the GPUs of one of the demo's nodes, as if it were a machine by itself."""
    devices = [sample.device for sample in to_samples(_latest_series())[0]]
    node = name if any(device.node == name for device in devices) else "gpu-10"
    return [replace(device, node=name or node) for device in devices if device.node == node]
