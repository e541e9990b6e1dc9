"""What the rules' tests share: a fixed clock, and a source that keeps its history in memory."""

import math
from collections import defaultdict
from statistics import fmean, median

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import EXPORTERS
from kubectl_gputop.metrics.series import HEALTH, Series, as_metrics, identify, pod_of, to_readings
from kubectl_gputop.model.devices import Aggregation, Metric, TimeSeries
from tests.support import HOUR, pick

NOW = 1_800_000_000
DCGM = EXPORTERS[0]
METRICS = {name: metric for metric, name in DCGM.metrics.items()}
AGGREGATE = {Aggregation.MEAN: fmean, Aggregation.MAX: max, Aggregation.SUSTAINED: median}
LOOKBACK_SECONDS = 300


class MemorySource:
    """Answers as Prometheus would after scraping these lines every `interval`, the last time `age` seconds ago."""

    refresh_seconds = 15

    def __init__(self, lines, history=3 * HOUR, interval=30, age=0):
        scrapes = range(age + int(history // interval) * interval, age - 1, -interval)
        self._series = [
            (METRICS[line.metric], line.labels, [(NOW - ago, v) for ago in scrapes if (v := line.at(ago)) is not None])
            for line in lines
        ]

    def read(self, request):
        found, health = {}, defaultdict(dict)
        for metric, labels, points in self._series:
            current = points and points[-1][0] >= NOW - LOOKBACK_SECONDS
            if metric in HEALTH:
                values = [value for time, value in points if time > NOW - HOUR] if metric is Metric.XID else []
                values += [points[-1][1]] if current else []
                if values:
                    health[metric][labels["UUID"]] = max(*values, health[metric].get(labels["UUID"], 0))
            if current and "err_code" not in labels:
                series = found.setdefault(frozenset(labels.items()), Series(0, labels, points[-1][0]))
                series.values[metric] = points[-1][1]
                series.recent[metric] = fmean(value for time, value in points if time > NOW - 600)
        metrics = as_metrics("prometheus", "memory", *to_readings(found.values()), dict(health))
        return replace(metrics, history_seconds=math.inf)

    def history(self, query):
        end, step, found = query.end or NOW, query.step_seconds, []
        for metric, labels, points in self._series:
            device, pod = identify(DCGM, labels), pod_of(DCGM, labels)[0]
            if metric is query.quantity and (pod in query.pods or device.card in query.cards):
                steps = defaultdict(list)
                for time, value in points:
                    if end - query.seconds < time <= end:
                        steps[end - step * math.floor((end - time) / step)].append(value * DCGM.scales.get(metric, 1))
                reduced = [(time, AGGREGATE[query.reducer](values)) for time, values in steps.items()]
                found.append(TimeSeries(device, pod, step, reduced))
        return found


def findings(result):
    return [pick(finding, "id", "severity") for finding in result.items]


def ids(result):
    return [finding["id"] for finding in result.items]


def status(result, rule_id):
    return next(check["status"] for check in result.json["checks"] if check["id"] == rule_id)


def between(older, newer, inside, outside):
    """A value that was different for a while; the bounds are seconds ago."""
    return lambda ago: inside if newer <= ago <= older else outside
