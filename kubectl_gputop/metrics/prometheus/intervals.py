"""Observes how often exporters are scraped, which decides how long their samples stay fresh.

Prometheus's configuration cannot be read from Thanos or Mimir, so the interval comes from the spacing of raw samples.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from kubectl_gputop.metrics.exporters import NODE_LABELS, TARGET_LABELS, ExporterSchema
from kubectl_gputop.metrics.identity import Labels, first_label
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient, RangeSeries
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import FRESH_SECONDS, MAX_SCRAPE_SECONDS, DeviceSample, Targets
from kubectl_gputop.threads import gather

# A live view shows a read for up to 30 s, so the interval is asked for a little before it matters.
_LATE_SECONDS = FRESH_SECONDS - 35
# With one sample in this time, a target is either scraped fast, or has just brought all that it has.
_QUIET_SECONDS = FRESH_SECONDS // 2
_OBSERVED_SECONDS = 6 * MAX_SCRAPE_SECONDS
# A few spacings outvote a gap, and soon follow a change of the interval.
_SPACINGS_PER_SERIES = 7
_MAX_NAMED_CARDS = 50


class ScrapeTarget(NamedTuple):
    """One exporter, as one Prometheus scrapes it."""

    schema: ExporterSchema
    labels: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, schema: ExporterSchema, labels: Labels) -> "ScrapeTarget":
        return cls(schema, tuple((name, labels[name]) for name in TARGET_LABELS if name in labels))


class Scrapes(NamedTuple):
    """When a target was last scraped, and how long each of its samples counts."""

    last_at: float
    fresh_seconds: float


def fresh_seconds_of(sample_times: Iterable[Sequence[float]]) -> float:
    """Return twice the usual spacing of the samples of one target's series, within the limits of freshness."""
    spacings = [
        later - earlier for times in sample_times for earlier, later in pairwise(times[-_SPACINGS_PER_SERIES - 1 :])
    ]
    interval = round(median_low(spacings)) if spacings else 0
    return max(FRESH_SECONDS, 2 * min(interval, MAX_SCRAPE_SECONDS))


def waiting_pods(samples: Iterable[DeviceSample], targets: Targets, now: float) -> list[Pod]:
    """Return the new pods without a sample that only a slow scrape would excuse. `now` is the API server's."""
    new_pods = [
        pod
        for pod in targets.gpu_pods
        if pod.running_since is not None and _LATE_SECONDS <= now - pod.running_since < promql.MAX_FRESH_SECONDS
    ]
    sampled = {sample.pod for sample in samples} if new_pods else set()
    return [pod for pod in new_pods if pod.key not in sampled]


def has_late_samples(samples: Collection[DeviceSample], targets: Targets, time: float, offset: float) -> bool:
    """Tell whether a sample is old, or a whole node has none. `time` is Prometheus's, `offset` seconds ahead."""
    if any(time - (sample.device.sampled_at or 0) > _LATE_SECONDS for sample in samples):
        return True
    silent_nodes = targets.nodes - {sample.device.node for sample in samples}
    pods = [pod for pod in targets.gpu_pods if pod.node in silent_nodes]
    # An exporter may have another name for its node, and a pod that has only just started is in no series yet.
    sampled_pods, due_at = {sample.pod for sample in samples}, time - offset - _LATE_SECONDS
    renamed = {pod.node for pod in pods if pod.key in sampled_pods}
    overdue = {pod.node for pod in pods if pod.running_since is not None and pod.running_since <= due_at}
    return bool(silent_nodes - {pod.node for pod in pods} or overdue - renamed)


def first_sample_seconds(
    slow_targets: Mapping[ScrapeTarget, Scrapes], waiting: Iterable[Pod], targets: Targets
) -> float:
    """Return how long the waiting pods may wait. A target on a node where none waits says nothing about that."""
    waiting_nodes = {pod.node for pod in waiting}
    other_nodes = targets.nodes - waiting_nodes if waiting_nodes else frozenset()
    return max(
        (
            scrapes.fresh_seconds
            for target, scrapes in slow_targets.items()
            if first_label(dict(target.labels), NODE_LABELS) not in other_nodes
        ),
        default=FRESH_SECONDS,
    )


def find_slow_targets(
    client: PrometheusClient, schemas: Iterable[ExporterSchema], matchers: Sequence[str], time: float
) -> dict[ScrapeTarget, Scrapes]:
    """Return the targets that are quiet now, and whose samples count for longer than usual.

    It sends at most three requests for each exporter, however many targets there are.
    """
    found = gather(lambda schema: _observe(client, schema, matchers, time), schemas)
    return {
        target: scrapes
        for by_target in found
        for target, scrapes in by_target.items()
        if scrapes.fresh_seconds > FRESH_SECONDS
    }


def _observe(
    client: PrometheusClient, schema: ExporterSchema, matchers: Sequence[str], time: float
) -> dict[ScrapeTarget, Scrapes]:
    # A node with MIG may export nothing but its engine activity.
    metrics = [metric for metric in (Metric.DUTY, Metric.ENGINE) if metric in schema.metrics]
    quiet_cards = client.instant(_quiet_cards_query(schema, metrics, matchers), time)
    unobserved = {ScrapeTarget.of(schema, card.labels): card.labels for card in quiet_cards}
    observed: dict[ScrapeTarget, Scrapes] = {}
    for metric in metrics:
        if not unobserved:
            break
        cards = _cards_matcher(schema, unobserved.values())
        selector = promql.selector(schema.metrics[metric], cards, schema.required, *matchers)
        scrapes = scrapes_of(schema, client.raw_samples(selector, _OBSERVED_SECONDS, time))
        for target in scrapes.keys() & unobserved.keys():
            del unobserved[target]
            observed[target] = scrapes[target]
    return observed


def scrapes_of(schema: ExporterSchema, raw_samples: Iterable[RangeSeries]) -> dict[ScrapeTarget, Scrapes]:
    sample_times = defaultdict(list)
    for series in raw_samples:
        if series.points:
            sample_times[ScrapeTarget.of(schema, series.labels)].append([at for at, _ in series.points])
    return {
        target: Scrapes(max(times[-1] for times in all_times), fresh_seconds_of(all_times))
        for target, all_times in sample_times.items()
    }


def _quiet_cards_query(schema: ExporterSchema, metrics: Sequence[Metric], matchers: Sequence[str]) -> str:
    """Ask for one card of each target that has no recent sample. It has no result on a fast, healthy cluster."""

    def sampled_within(seconds: float) -> str:
        return " or ".join(promql.sample_counts(schema, metric, matchers, seconds) for metric in metrics)

    target = ",".join(TARGET_LABELS)
    cards = f"max by({target},{','.join(schema.uuid_labels)})({sampled_within(promql.MAX_FRESH_SECONDS)})"
    return f"topk by({target})(1,{cards}) unless on({target}) count by({target})({sampled_within(_QUIET_SECONDS)})"


def _cards_matcher(schema: ExporterSchema, cards: Collection[Labels]) -> str:
    """Name a few cards. For many, the first GPU of every node is read."""
    if len(cards) <= _MAX_NAMED_CARDS:
        for label in schema.uuid_labels:
            if all(label in card for card in cards):
                return promql.one_of(label, (card[label] for card in cards))
    return 'gpu=~"0|"'
