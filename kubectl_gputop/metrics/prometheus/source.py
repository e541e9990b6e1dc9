"""The latest samples and the history of one Prometheus.

A read of a healthy cluster takes one round of queries, or two for a single job (see `rounds`). More follow only to fill
gaps: for unusual devices, for pods without a sample, and for exporters that are scraped slowly.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import DCGM_EXPORTER, ExporterSchema
from kubectl_gputop.metrics.prometheus import intervals
from kubectl_gputop.metrics.prometheus.cadvisor import read_containers
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.clock import PrometheusClock
from kubectl_gputop.metrics.prometheus.instant import KnownSeries
from kubectl_gputop.metrics.prometheus.ranges import RangeQueries
from kubectl_gputop.metrics.prometheus.reading import InstantRead
from kubectl_gputop.metrics.prometheus.rounds import Rounds
from kubectl_gputop.metrics.series import Layout, build_metrics
from kubectl_gputop.model.containers import ContainerQuery, ContainerSeries
from kubectl_gputop.model.history import HistoryQuery, TimeSeries
from kubectl_gputop.model.samples import DeviceSample, Metrics, MetricsRequest, Targets
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn

REFRESH_SECONDS = 15.0
"""Exporters are scraped this often at best."""
# Each read of this many devices costs the server a third of a CPU-second, and dcgm-exporter collects only every 30 s.
_MANY_DEVICES = 2000


class PrometheusSource:
    """The latest samples and the history of one Prometheus, Thanos, Mimir or VictoriaMetrics."""

    def __init__(
        self,
        client: PrometheusClient,
        api_server_now: Callable[[], float],
        matchers: tuple[str, ...] = (),
        schemas: Iterable[ExporterSchema] = (DCGM_EXPORTER,),
    ) -> None:
        self.client = client
        self.matchers = matchers
        self._clock = PrometheusClock(client, api_server_now)
        self._ranges = RangeQueries(client, self._clock, matchers)
        self._known = KnownSeries(Layout(), {}, has_engine_activity=False)
        self.refresh_seconds = REFRESH_SECONDS
        self.schemas = set(schemas)
        """The exporters that it is known to hold."""

    @property
    def clock_offset_seconds(self) -> float:
        return self._clock.offset_seconds

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._ranges.fetch(query, self.schemas, self._known)

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        return read_containers(self.client, query, self.matchers, self._clock.offset_seconds)

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        read = self._read_exporters(request, targets)
        only_elsewhere = not read.results.series() and read.look_wider()
        samples, known = read.results.join()
        wanted = read.targets
        self._clock.update_offset()
        offset = self._clock.offset_seconds

        waiting = intervals.waiting_pods(samples, wanted, read.time - offset)
        is_empty = not (samples or only_elsewhere)
        slow_targets = {}
        if waiting or is_empty or intervals.has_late_samples(samples, wanted, read.time, offset):
            slow_targets = intervals.find_slow_targets(self.client, self.schemas, self.matchers, read.time)
        of_silent_pods = list(read.rounds.duty_of_silent_pods(wanted, samples, read.results))
        if of_silent_pods or slow_targets:
            read.run(of_silent_pods)
            read.allow_for(slow_targets)
            samples, known = read.results.join()

        self._learn(request, samples, known)
        card_values = read.results.card_values(known.layout.identities)
        return replace(
            build_metrics("prometheus", self.client.name, self._adjusted(samples), known.pod_labels, card_values),
            history_seconds=math.inf,
            fresh_seconds=intervals.first_sample_seconds(slow_targets, waiting, wanted),
            clock_offset_seconds=offset,
            warnings=self._warnings(read, has_gpu_series=bool(samples) or only_elsewhere),
        )

    def _read_exporters(self, request: MetricsRequest, targets: Future[Targets]) -> InstantRead:
        def read_at(time: float) -> InstantRead:
            read = InstantRead(self.client, Rounds(request, self.schemas, self.matchers), targets, time)
            read.read_exporters()
            self.schemas = set(read.rounds.schemas)
            return read

        # The clock is nearly always right, so the queries do not wait until it has been checked.
        time, was_wrong = self._clock.now(), spawn(self._clock.synchronize)
        read = read_at(time)
        if was_wrong.result():
            read = read_at(self._clock.now())
        if request.namespace and any(pod.gpu_groups for pod in read.targets.gpu_pods):
            read.read_reserved_cards()
        return read

    def _learn(self, request: MetricsRequest, samples: Sequence[DeviceSample], known: KnownSeries) -> None:
        """Keep what makes the next read, and the history, cheaper."""
        self.refresh_seconds = REFRESH_SECONDS * (2 if len(samples) > _MANY_DEVICES else 1)
        self._known = known
        if not request.namespace and samples:
            self.schemas = {schema for schema, _ in known.pod_labels}

    def _adjusted(self, samples: Sequence[DeviceSample]) -> Sequence[DeviceSample]:
        """Return the samples in the API server's time, and without a cluster that the user's selector vouches for."""
        if self.matchers and len({sample.cluster for sample in samples}) == 1:
            samples = [replace(sample, cluster=None) for sample in samples]
        if offset := self._clock.offset_seconds:
            samples = [
                replace(sample, device=replace(sample.device, sampled_at=(sample.device.sampled_at or 0) - offset))
                for sample in samples
            ]
        return samples

    def _warnings(self, read: InstantRead, has_gpu_series: bool) -> tuple[ReportWarning, ...]:
        reasons = sorted({*self.client.take_warnings(), *read.results.warnings})
        warnings = [
            ReportWarning(WarningCode.METRICS_PARTIAL, f"Prometheus gave a partial answer: {reason}")
            for reason in reasons[:3]
        ]
        if not has_gpu_series:
            narrowed = f" that match {','.join(self.matchers)}" if self.matchers else ""
            message = f"{self.client.name} answers, but has no GPU series{narrowed}. Does it scrape dcgm-exporter?"
            warnings.append(ReportWarning(WarningCode.NO_GPU_SERIES, message))
        return tuple(warnings)
