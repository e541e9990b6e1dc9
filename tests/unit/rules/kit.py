"""What the rules' tests share: a fixed clock, and a source that keeps its history in memory."""

import math
from collections import defaultdict
from statistics import fmean

from msgspec.structs import replace

from kubectl_gputop.collect.recorder import downsample
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.metrics.series import Series, build_metrics, identify, pod_of, to_samples
from kubectl_gputop.model.devices import RECENT_SECONDS, Metric
from kubectl_gputop.model.history import Aggregation, TimeSeries
from kubectl_gputop.model.ledger import Basis, Ledger
from kubectl_gputop.model.samples import FRESH_SECONDS
from tests.support import HOUR, PREFIX, gpus, pick, until

NOW = 1_800_000_000
METRICS = {name: metric for metric, name in DCGM_EXPORTER.metrics.items()}
ALWAYS_READ = {Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL}
LOOKBACK_SECONDS = 300


class MemorySource:
    """Answers as Prometheus would after scraping these lines every `interval`, the last time `age` seconds ago.

    It gives only what the request names, so a rule that does not declare a metric does not get it.
    """

    refresh_seconds = 15

    def __init__(self, lines, history=3 * HOUR, interval=30, age=0, ledger=None):
        self._ledger = ledger or Ledger(basis=Basis.EXPORTER, covered_from=NOW - history)
        self._fresh_seconds = max(FRESH_SECONDS, 1.5 * interval)
        scrapes = range(age + int(history // interval) * interval, age - 1, -interval)
        self._series = [
            (METRICS[line.metric], line.labels, [(NOW - ago, v) for ago in scrapes if (v := line.at(ago)) is not None])
            for line in lines
        ]

    def read(self, request, targets):
        by_labels, card_values = {}, defaultdict(dict)
        for metric, labels, points in self._series:
            latest = [value for time, value in points[-1:] if time >= NOW - LOOKBACK_SECONDS]
            for query in (query for query in request.needs.cards if query.metric is metric):
                values = [value for time, value in points if time > NOW - query.seconds] or latest
                if values and query.aggregation is Aggregation.MEAN:
                    card_values[metric][labels["UUID"]] = fmean(values)
                elif values and (request.every_card or max(values) >= query.at_least):
                    card_values[metric][labels["UUID"]] = max(*values, card_values[metric].get(labels["UUID"], 0))
            if latest and metric in ALWAYS_READ | request.needs.latest:
                series = by_labels.setdefault(frozenset(labels.items()), Series(DCGM_EXPORTER, labels, points[-1][0]))
                series.values[metric] = latest[0]
                if request.needs.recent_duty:
                    series.recent[metric] = fmean(value for time, value in points if time > NOW - RECENT_SECONDS)
        metrics = build_metrics("prometheus", "memory", *to_samples(by_labels.values()), dict(card_values))
        samples = tuple(replace(sample, fresh_seconds=self._fresh_seconds) for sample in metrics.samples)
        return replace(metrics, samples=samples, history_seconds=math.inf, fresh_seconds=self._fresh_seconds)

    def ledger(self, query, progress):
        """Gives the ledger that the test planted, or raises the error that it planted."""
        if isinstance(self._ledger, Exception):
            raise self._ledger
        pods = (pod for pod in self._ledger.pods if query.namespace in (None, pod.namespace))
        return replace(self._ledger, pods=tuple(pod for pod in pods if pod.name.startswith(query.pod_prefixes or "")))

    def history(self, query):
        all_series, scale = [], DCGM_EXPORTER.scales.get(query.metric, 1)
        for metric, labels, points in self._series:
            device, pod = identify(DCGM_EXPORTER, labels), pod_of(DCGM_EXPORTER, labels)[0]
            if metric is query.metric and (pod in query.pods or device.card in query.cards):
                scaled = [(time, value * scale) for time, value in points]
                all_series.append(TimeSeries(device, pod, query.step_seconds, downsample(scaled, query)))
        return all_series


def findings(result):
    return [pick(finding, "id", "severity") for finding in result.items]


def ids(result):
    return [finding["id"] for finding in result.items]


def status(result, rule_id):
    return next(check["status"] for check in result.json["checks"] if check["id"] == rule_id)


def working(holder, count, duty=98, activity=45, power=500, clock=1900, **more):
    """GPUs that also export memory activity and their clock, as a stock dcgm-exporter's do."""
    extra = {PREFIX + "MEM_COPY_UTIL": activity, PREFIX + "SM_CLOCK": clock, **more.pop("extra", {})}
    return gpus(holder, count, duty=duty, power=power, extra=extra, **more)


def spinning(holder, count, seconds, activity=0, power=120, duty=100, **more):
    """GPUs that trained until `seconds` ago, and have waited in a collective since."""
    changes = {"duty": (98, duty), "activity": (45, activity), "power": (500, power)}
    return working(holder, count, **{name: until(seconds, *values) for name, values in changes.items()}, **more)


def between(older, newer, inside, outside):
    """A value that was different for a while; the bounds are seconds ago."""
    return lambda ago: inside if newer <= ago <= older else outside
