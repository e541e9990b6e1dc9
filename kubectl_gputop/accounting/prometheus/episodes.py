"""Finds the intervals in which a pod's GPU spun or idled for minutes on end.

A coarse pass looks at one moment in ten minutes, which no episode can slip through. A fine one finds the edges.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from kubectl_gputop.accounting.allocations import Allocation
from kubectl_gputop.accounting.prometheus.chunk_queries import PARALLEL_QUERIES, Chunk, SeriesSelector
from kubectl_gputop.accounting.time_intervals import union
from kubectl_gputop.accounting.windows import LabelSet, PodLabel, WindowValues
from kubectl_gputop.metrics.exporters import STAND_INS, ExporterSchema
from kubectl_gputop.model.devices import SPIN_ACTIVITY_PERCENT, SPIN_DUTY_PERCENT, Metric
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.ledger import Interval
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.threads import gather

_COARSE_SECONDS = 10 * MINUTE
_FINE_SECONDS = 30
_PROBED_CARDS = 4

_Cards = Mapping[LabelSet, tuple[Allocation, PodLabel]]


def read_spins(chunk: Chunk, schema: ExporterSchema, duty: SeriesSelector, scale: float, cards: _Cards) -> None:
    metrics = [
        metric for metric in (Metric.MEMORY_ACTIVITY, STAND_INS[Metric.MEMORY_ACTIVITY]) if metric in schema.metrics
    ]
    # A few pods show which metric the exporter has, at a fraction of the cost.
    probes = duty.narrowed(pod for _, pod in islice(cards.values(), _PROBED_CARDS))[0], duty
    exported = (metric for probe in probes for metric in metrics if chunk.has_series(probe.of(schema.metrics[metric])))
    metric = next(exported, None)
    if metric is None:
        return
    name, high = schema.metrics[metric], SPIN_DUTY_PERCENT / scale
    low = SPIN_ACTIVITY_PERCENT / (scale if metric is Metric.MEMORY_ACTIVITY else schema.scales[metric])

    def watts_in_spin(part: SeriesSelector) -> str:
        spinning = f"({part} >= {high} and {part.of(name)} <= {low})"
        power = schema.metrics.get(Metric.POWER)
        return f"{part.of(power)} and {spinning} or 0*{spinning}" if power else f"0*{spinning}"

    coarse = f"{duty} >= {high} and {duty.of(name)} <= {low}"
    for allocation, _ in cards.values():
        allocation.spins = allocation.spins or []
    for key, watts in _refined(chunk, coarse, duty, watts_in_spin, cards):
        allocation = cards[key][0]
        times = (time for time, value in watts.items() if not gpu_model(allocation.model).is_working_at(value))
        allocation.spins = union([*(allocation.spins or ()), *map(_step_at, times)])


def read_idle_intervals(chunk: Chunk, duty: SeriesSelector, threshold: float, cards: _Cards) -> None:
    coarse = f"{duty} <= {threshold}"
    for key, values in _refined(chunk, coarse, duty, lambda part: f"{part} <= {threshold}", cards):
        cards[key][0].idle_intervals += union(map(_step_at, values))


def _step_at(time: float) -> Interval:
    # A value is on average half a scrape old, which is about as much.
    return time - _FINE_SECONDS, time


def _refined(
    chunk: Chunk, coarse: str, duty: SeriesSelector, fine: Callable[[SeriesSelector], str], cards: _Cards
) -> Iterator[tuple[LabelSet, dict[float, float]]]:
    """Yield the fine query's values. An episode counts by its whole length, so the search reaches past the chunk."""
    margin, pods = _COARSE_SECONDS, defaultdict(set)
    for key, steps in chunk.by_step(coarse, chunk.start - margin, chunk.end + margin, _COARSE_SECONDS).items():
        for interval in union((time - _COARSE_SECONDS, time + _COARSE_SECONDS) for time in steps if key in cards):
            pods[interval].add(cards[key][1])

    def read(request: tuple[Interval, SeriesSelector]) -> WindowValues:
        return chunk.by_step(fine(request[1]), *request[0], _FINE_SECONDS)

    requests = [(interval, part) for interval in pods for part in duty.narrowed(pods[interval], copies=5)]
    for reply in gather(read, requests, PARALLEL_QUERIES):
        yield from ((key, values) for key, values in reply.items() if key in cards)
