"""Fetches past samples, and decides whose they are."""

from collections import defaultdict
from collections.abc import Iterable

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.analysis.timeseries import merge
from kubectl_gputop.model.devices import DeviceKey, Metric, PodKey
from kubectl_gputop.model.history import Aggregation, History, HistoryQuery, Point, TimeSeries
from kubectl_gputop.model.pods import Pod

DevicePoints = dict[DeviceKey, list[Point]]


class HistoryReader:
    """Asks a History about a snapshot's pods and cards. An empty list of them costs no query."""

    def __init__(self, history: History, snapshot: Snapshot) -> None:
        self._history, self._snapshot = history, snapshot

    def of_pods(
        self,
        pods: Iterable[Pod],
        metric: Metric,
        seconds: float,
        step: float,
        aggregation: Aggregation = Aggregation.MEAN,
        end: float | None = None,
    ) -> dict[PodKey, DevicePoints]:
        """Returns, for every pod, the points of each of its devices that lie wholly inside the pod's life."""
        by_key = {pod.key: pod for pod in pods}
        reservations = {key: self._snapshot.reservations.of(pod) for key, pod in by_key.items()}
        query = HistoryQuery(
            metric=metric,
            seconds=seconds,
            step_seconds=step,
            end=end or self._snapshot.now,
            aggregation=aggregation,
            pods=frozenset(by_key) | {pod.key for pods in reservations.values() for pod in pods},
        )
        by_pod = defaultdict(list)
        for series in self._history.history(query) if by_key else ():
            by_pod[series.pod].append(series)
        points = {key: self._own_points(pod, by_pod[key], step) for key, pod in by_key.items()}
        for key, pod in by_key.items():
            for reservation in reservations[key]:
                points[key] = self._own_points(pod, by_pod[reservation.key], step) | points[key]
        return points

    def of_cards(
        self,
        cards: Iterable[str],
        metric: Metric,
        seconds: float,
        step: float,
        aggregation: Aggregation,
        end: float | None = None,
    ) -> dict[str, list[TimeSeries]]:
        """Returns the series of each card that has any, whoever held it."""
        query = HistoryQuery(
            metric=metric,
            seconds=seconds,
            step_seconds=step,
            end=end or self._snapshot.now,
            aggregation=aggregation,
            cards=frozenset(cards),
        )
        by_card = defaultdict(list)
        for series in self._history.history(query) if query.cards else ():
            by_card[series.device.card].append(series)
        return dict(by_card)

    def _own_points(self, pod: Pod, candidates: list[TimeSeries], step: float) -> DevicePoints:
        if pod.started_at is None:
            return {}
        by_device = defaultdict(list)
        for series in self._snapshot.node_names.of_pod(pod, candidates, len(self._snapshot.samples.clusters) > 1):
            by_device[series.device.key].append(series)
        first, last = pod.started_at + step - 1, (pod.ended_at or float("inf")) + 1
        return {
            key: points
            for key, device_series in by_device.items()
            if (points := [point for point in merge(device_series) if first <= point[0] <= last])
        }
