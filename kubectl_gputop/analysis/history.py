"""Fetches past samples, and decides whose they are."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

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
        """Return `of_each_pod` by name, for pods whose names differ."""
        by_key = {pod.key: pod for pod in pods}
        points = self.of_each_pod([*by_key.values()], metric, seconds, step, aggregation, end)
        return dict(zip(by_key, points, strict=True))

    def of_each_pod(
        self,
        pods: Sequence[Pod],
        metric: Metric,
        seconds: float,
        step: float,
        aggregation: Aggregation,
        end: float | None,
    ) -> list[DevicePoints]:
        """Return, for each pod in turn, the points of its devices that lie wholly between its start and its end."""
        if not pods:
            return []
        named = [[*self._snapshot.reservations.of(pod), pod] for pod in pods]
        keys = frozenset(pod.key for group in named for pod in group)
        query = replace(self._query(metric, seconds, step, aggregation, end), pods=keys)
        by_pod = defaultdict(list)
        for series in self._history.history(query):
            by_pod[series.pod].append(series)
        holders = {card: pod.key for pod in pods for card in self._snapshot.unlabelled_cards(pod)}
        for card, all_series in self.of_cards(holders, metric, seconds, step, aggregation, end).items():
            by_pod[holders.get(card)] += all_series
        return [
            {key: points for holder in group for key, points in self._points(pod, by_pod[holder.key], step).items()}
            for pod, group in zip(pods, named, strict=True)
        ]

    def of_cards(
        self,
        cards: Iterable[str],
        metric: Metric,
        seconds: float,
        step: float,
        aggregation: Aggregation,
        end: float | None = None,
    ) -> dict[str, list[TimeSeries]]:
        """Return the series of each card that has any, whoever held it."""
        query = replace(self._query(metric, seconds, step, aggregation, end), cards=frozenset(cards))
        if not query.cards:
            return {}
        by_card = defaultdict(list)
        for series in self._history.history(query):
            by_card[series.device.card].append(series)
        return dict(by_card)

    def _query(
        self, metric: Metric, seconds: float, step: float, aggregation: Aggregation, end: float | None
    ) -> HistoryQuery:
        end = end or self._snapshot.now
        return HistoryQuery(metric=metric, seconds=seconds, step_seconds=step, end=end, aggregation=aggregation)

    def _points(self, pod: Pod, candidates: list[TimeSeries], step: float) -> DevicePoints:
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
