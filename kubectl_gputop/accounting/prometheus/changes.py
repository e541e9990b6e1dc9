"""Reads when nodes changed their state, cards reported XIDs and containers restarted.

Few series ever change. One query finds those that do, and only their samples are fetched.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from kubectl_gputop.accounting.listed_pods import ListedPod, page_label, pod_and_uid
from kubectl_gputop.accounting.prometheus.chunk_queries import Chunk, SeriesSelector
from kubectl_gputop.accounting.prometheus.exporter_series import presence_selectors
from kubectl_gputop.accounting.time_intervals import union
from kubectl_gputop.accounting.windows import LabelSet
from kubectl_gputop.metrics.exporters import DRIVER_LABELS, ExporterSchema, clean
from kubectl_gputop.metrics.identity import first_label
from kubectl_gputop.metrics.series import identify, pod_of
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.exporter_pods import is_exporter_name
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.ledger import Interval
from kubectl_gputop.model.node_health import fault_pattern
from kubectl_gputop.model.timeline import BOOT_SECONDS, Change, EventType
from kubectl_gputop.model.units import MINUTE

# A change at the start of the period shows only beside an earlier sample.
_MARGIN_SECONDS = 10 * MINUTE
_CONDITION = "kube_node_status_condition"
_Samples = dict[LabelSet, dict[float, float]]


class ChangeReader:
    """Gathers the samples of the series that change, chunk by chunk. To read a chunk again changes nothing."""

    def __init__(self, matchers: tuple[str, ...]) -> None:
        self._matchers = matchers
        self.with_node_states: list[Interval] = []
        self._not_ready: _Samples = defaultdict(dict)
        self._cordoned: _Samples = defaultdict(dict)
        self._faults: _Samples = defaultdict(dict)
        self._restarts: _Samples = defaultdict(dict)
        self._xids: dict[ExporterSchema, _Samples] = defaultdict(lambda: defaultdict(dict))

    def read(self, chunk: Chunk, schemas: Iterable[ExporterSchema], pods: Iterable[ListedPod]) -> None:
        ready = self._selector(_CONDITION, 'condition=~"[Rr]eady"', 'status="true"')
        step = _MARGIN_SECONDS // 2
        for times in chunk.by_step(f"count({ready})", chunk.start - step, chunk.end, step).values():
            self.with_node_states += union((time - step, time + step) for time in times)
        _fetch(chunk, ready, "min_over_time({}) == 0", _node_label, self._not_ready)
        _fetch(
            chunk, self._selector("kube_node_spec_unschedulable"), "max_over_time({}) == 1", _node_label, self._cordoned
        )
        for status in ("True", "False"):
            faults = self._selector(
                _CONDITION, f'condition=~"(?i){fault_pattern(status)}"', f'status="{status.lower()}"'
            )
            _fetch(chunk, faults, "max_over_time({}) == 1", _node_label, self._faults)
        for part in self._selector("kube_pod_container_status_restarts_total").narrowed(pod.pod_label for pod in pods):
            _fetch(chunk, part, "changes({}) > 0", _pod_label, self._restarts, rest=self._matchers)
        for schema in (schema for schema in schemas if Metric.XID in schema.metrics):
            xids = self._selector(schema.metrics[Metric.XID])
            _fetch(
                chunk, xids, "max_over_time({}) > 0", _label_among(*schema.uuid_labels, "instance"), self._xids[schema]
            )

    def changes(self, chunk: Chunk, known_from: float) -> Iterator[Change]:
        """Yield the changes. A state that the samples begin with, at `known_from`, is dated long ago."""
        for labels, points in _merged(self._not_ready, "node"):
            steps = _after_boot([(time, 1 - value) for time, value in points], known_from)
            changes = _of_node(labels, steps, EventType.NODE_NOT_READY, EventType.NODE_READY)
            yield from (replace(change, until=points[-1][0]) for change in changes)
        for labels, points in _merged(self._cordoned, "node"):
            yield from _of_node(labels, _steps(points, known_from), EventType.NODE_CORDONED, EventType.NODE_UNCORDONED)
        for labels, points in _merged(self._faults, "node", "condition"):
            yield from _of_node(labels, _after_boot(points, known_from), EventType.NODE_UNHEALTHY, None)
        for labels, points in _merged(self._restarts, "namespace", "pod", "uid", "container"):
            rises = (time for (_, old), (time, new) in pairwise(points) if new > old)
            yield from (Change(time=time, type=EventType.JOB_RESTARTED, pod=pod_and_uid(labels)[0]) for time in rises)
        for schema, samples in self._xids.items():
            yield from self._xid_changes(chunk, schema, samples)

    def _selector(self, metric: str, *matchers: str) -> SeriesSelector:
        return SeriesSelector(metric, (*matchers, *self._matchers))

    def _xid_changes(self, chunk: Chunk, schema: ExporterSchema, samples: _Samples) -> Iterator[Change]:
        """Yield each code that is new on its card. The gauge keeps its code, while its labels follow the holder."""
        by_card: dict[str, list[tuple[float, int, LabelSet]]] = defaultdict(list)
        for key, values in samples.items():
            if device := identify(schema, dict(key)):
                codes = ((time, clean(Metric.XID, value, 1)) for time, value in values.items())
                by_card[device.card] += [(time, int(code), key) for time, code in codes if code is not None]
        for points in by_card.values():
            points.sort(key=lambda point: point[:2])
            last_seen: dict[int, float] = {}
            for (before, _, _), (time, code, key) in pairwise([(0, 0, frozenset()), *points]):
                # Copies of a series take a scrape to agree.
                is_new = code and (code not in last_seen or before - last_seen[code] > 2 * MINUTE)
                if is_new and (before or self._was_scraped(chunk, schema, dict(key), time)):
                    yield _xid_change(schema, dict(key), time, code)
                last_seen[code] = time

    def _was_scraped(self, chunk: Chunk, schema: ExporterSchema, labels: dict[str, str], time: float) -> bool:
        """Tell whether a card had samples before its first XID did. That series may exist only after an error."""
        card = _label_among(*schema.uuid_labels, "instance")(labels)
        xids = self._selector(schema.metrics[Metric.XID])

        def has_samples(selector: SeriesSelector) -> bool:
            (part,) = selector.narrowed([card])
            return bool(chunk.client.instant(f"count_over_time({part}[{_MARGIN_SECONDS}s])", time - 5))

        return not has_samples(xids) and any(map(has_samples, presence_selectors(schema, self._matchers)))


def _label_among(*names: str) -> Callable[[dict[str, str]], tuple[str, str]]:
    return lambda labels: next(((name, labels[name]) for name in names if name in labels), (names[0], ""))


_node_label, _pod_label = _label_among("exported_node", "node"), _label_among("exported_pod", "pod")


def _fetch(
    chunk: Chunk,
    selector: SeriesSelector,
    condition: str,
    label_of: Callable[[dict[str, str]], tuple[str, str]],
    samples: _Samples,
    rest: tuple[str, ...] | None = None,
) -> None:
    """Add the samples of whatever has a series that meets the condition. `rest` replaces a long list of matchers."""
    seconds = round(chunk.end - chunk.start) + _MARGIN_SECONDS
    changed = chunk.client.instant(condition.format(f"{selector}[{seconds}s]"), chunk.end)
    wider = selector if rest is None else SeriesSelector(selector.metric, rest)
    for part in wider.narrowed(label_of(sample.labels) for sample in changed):
        for series in chunk.client.raw_samples(str(part), seconds, chunk.end):
            samples[frozenset(series.labels.items())] |= _turning_points(series.points)


def _turning_points(points: Sequence[Point]) -> dict[float, float]:
    """Keep the first and the last sample of each run of equal values."""
    inner = {
        middle[0]
        for left, middle, right in zip(points, points[1:], points[2:], strict=False)
        if left[1] == middle[1] == right[1]
    }
    return {time: value for time, value in points if time not in inner}


def _merged(samples: _Samples, *names: str) -> Iterator[tuple[dict[str, str], list[Point]]]:
    """Yield the points of each subject, such as a node. Of copies that overlap in time, the first counts."""
    by_subject = defaultdict(list)
    for key, values in samples.items():
        by_subject[tuple(page_label(dict(key), name) for name in names)].append((sorted(values.items()), dict(key)))
    for copies in by_subject.values():
        merged: list[Point] = []
        for points, _ in sorted(copies, key=lambda copy: copy[0]):
            merged += [point for point in points if not merged or point[0] > merged[-1][0]]
        if merged:
            yield copies[0][1], merged


def _steps(points: Sequence[Point], known_from: float) -> list[tuple[float, bool]]:
    """Return when a state was entered and left."""
    steps = [(time, bool(new)) for (_, old), (time, new) in pairwise([(0, 0), *points]) if new != old]
    was_entered_earlier = steps and steps[0][0] == points[0][0] <= known_from + _MARGIN_SECONDS / 2
    return [(0, True), *steps[1:]] if was_entered_earlier else steps


def _after_boot(points: Sequence[Point], known_from: float) -> list[tuple[float, bool]]:
    """Return the `_steps` of a bad state. A new node is in several at first, and that is no incident."""
    steps, first = _steps(points, known_from), points[0][0]
    is_new = first > known_from + _MARGIN_SECONDS and points[0][1]
    left_at = steps[1][0] if len(steps) > 1 else points[-1][0]
    return steps[2:] if is_new and left_at - first <= BOOT_SECONDS else steps


def _of_node(
    labels: dict[str, str], steps: Iterable[tuple[float, bool]], entered: EventType, left: EventType | None
) -> Iterator[Change]:
    detail = f"{labels.get('condition')} is {labels.get('status', '').title()}" if left is None else ""
    for time, is_entered in steps:
        if event_type := entered if is_entered else left:
            yield Change(time=time, type=event_type, node=page_label(labels, "node"), detail=detail)


def _xid_change(schema: ExporterSchema, labels: dict[str, str], time: float, code: int) -> Change:
    device, (pod, _) = identify(schema, labels), pod_of(schema, labels)
    return Change(
        time=time,
        type=EventType.XID,
        node=device.node if device else None,
        pod=pod if pod and not is_exporter_name(pod[1]) else None,
        xid=code,
        device=device,
        driver=first_label(labels, DRIVER_LABELS),
    )
