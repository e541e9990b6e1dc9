"""What the rules' tests share: a fixed clock, and a source that keeps its history in memory."""

import math

from msgspec.structs import replace

from kubectl_gputop.collect.recorder import MemoryHistory
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.metrics.series import Series, build_metrics, card_values_of, identify, pod_of, to_samples
from kubectl_gputop.model.containers import ContainerSeries
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.ledger import Basis, Ledger
from kubectl_gputop.model.samples import FRESH_SECONDS
from lab.series import Line
from tests.support import HOUR, PREFIX, gpus, pick, until

NOW = 1_800_000_000
METRICS = {name: metric for metric, name in DCGM_EXPORTER.metrics.items()}
ALWAYS_READ = {Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL}
LOOKBACK_SECONDS = 300


class MemorySource(MemoryHistory):
    """Answers as Prometheus would after scraping these lines every `interval`, the last time `age` seconds ago.

    It gives only what the request names, so a rule that does not declare a metric does not get it.
    """

    refresh_seconds = 15

    def __init__(self, lines, history=3 * HOUR, interval=30, age=0, ledger=None, containers=None):
        super().__init__()
        self._containers = containers or {}
        self._ledger = ledger or Ledger(basis=Basis.EXPORTER, covered_from=NOW - history)
        self._fresh_seconds = max(FRESH_SECONDS, 1.5 * interval)
        scrapes = range(age + int(history // interval) * interval, age - 1, -interval)
        self._latest = []
        for line in lines:
            metric, labels = METRICS[line.metric], line.labels
            points = [(NOW - ago, value) for ago in scrapes if (value := line.at(ago)) is not None]
            scaled = [(time, value * DCGM_EXPORTER.scales.get(metric, 1)) for time, value in points]
            self.add(metric, identify(DCGM_EXPORTER, labels), pod_of(DCGM_EXPORTER, labels)[0], scaled)
            if points and points[-1][0] >= NOW - LOOKBACK_SECONDS:
                self._latest.append((metric, labels, *points[-1]))

    def read(self, request, targets):
        card_values = {query.metric: found for query in request.needs.cards if (found := self._answer(query, request))}
        samples, pod_labels = to_samples(self._latest_series(ALWAYS_READ | request.needs.latest))
        samples = [replace(sample, fresh_seconds=self._fresh_seconds) for sample in samples]
        if request.needs.recent_duty:
            samples = [self.with_recent_duty(sample, NOW) for sample in samples]
        metrics = build_metrics("prometheus", "memory", samples, pod_labels, card_values)
        return replace(metrics, history_seconds=math.inf, fresh_seconds=self._fresh_seconds)

    def _latest_series(self, metrics):
        by_labels = {}
        for metric, labels, time, value in self._latest:
            if metric in metrics:
                series = by_labels.setdefault(frozenset(labels.items()), Series(DCGM_EXPORTER, labels, time))
                series.values[metric] = value
        return by_labels.values()

    def _answer(self, query, request):
        latest = card_values_of(self._latest_series({query.metric}), [query]).get(query.metric, {})
        by_card = latest | self.card_values(query, NOW)
        return {card: value for card, value in by_card.items() if request.every_card or value >= query.at_least}

    def container_history(self, query):
        """Give each pod's main container the planted values, which may be functions of how long ago it is."""
        ages = range(int(query.seconds), -1, -int(query.step_seconds))
        return [
            ContainerSeries(metric, pod, "main", [(NOW - ago, Line("", {}, value).at(ago)) for ago in ages])
            for pod in query.pods
            for metric, value in self._containers.items()
            if metric in query.metrics
        ]

    def ledger(self, query, progress):
        """Give the ledger that the test planted, or raise the error that it planted."""
        if isinstance(self._ledger, Exception):
            raise self._ledger
        pods = (pod for pod in self._ledger.pods if query.namespace in (None, pod.namespace))
        return replace(self._ledger, pods=tuple(pod for pod in pods if pod.name.startswith(query.pod_prefixes or "")))


def findings(result):
    return [pick(finding, "id", "severity") for finding in result.items]


def ids(result):
    return [finding["id"] for finding in result.items]


def status(result, rule_id):
    return next(check["status"] for check in result.json["checks"] if check["id"] == rule_id)


def working(holder, count, duty=98, activity=45, power=500, clock=1900, **more):
    """Return GPUs that also export memory activity and their clock, as a stock dcgm-exporter's do."""
    extra = {PREFIX + "MEM_COPY_UTIL": activity, PREFIX + "SM_CLOCK": clock, **more.pop("extra", {})}
    return gpus(holder, count, duty=duty, power=power, extra=extra, **more)


def spinning(holder, count, seconds, activity=0, power=120, duty=100, **more):
    """Return GPUs that trained until `seconds` ago, and have waited in a collective since."""
    changes = {"duty": (98, duty), "activity": (45, activity), "power": (500, power)}
    return working(holder, count, **{name: until(seconds, *values) for name, values in changes.items()}, **more)


def between(older, newer, inside, outside):
    """Return a value that was different for a while; the bounds are seconds ago."""
    return lambda ago: inside if newer <= ago <= older else outside
