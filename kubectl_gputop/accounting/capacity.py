"""Adds up the GPUs that existed, from each node's capacity and the cards that its exporter reported."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from kubectl_gputop.accounting.chunks import Grid
from kubectl_gputop.accounting.sharing import CardSharing
from kubectl_gputop.accounting.time_intervals import intersect, subtract
from kubectl_gputop.model.ledger import Bucket, Interval
from kubectl_gputop.model.units import HOUR

_STEPS = (15, 60, 300, 900)
_MAX_STEPS = 700
_ByNode = dict[str | None, dict[float, float]]


class CapacityTally:
    """For each node, its counts at evenly spaced times. Each stands for the step that ends at its time."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.step = next((step for step in _STEPS if grid.end - grid.start <= step * _MAX_STEPS), _STEPS[-1])
        self.gpus: _ByNode = defaultdict(dict)
        self.shares: _ByNode = defaultdict(dict)
        """These two are the node's capacity, from kube-state-metrics."""
        self.cards: _ByNode = defaultdict(dict)

    def is_listed_throughout(self, start: float, end: float) -> bool:
        times = range(int(start // self.step + 1) * self.step, int(end) + 1, self.step)
        return all(any(time in counts for counts in self.gpus.values()) for time in times)

    def lists_cards_of(self, node: str) -> bool:
        return all(count <= self.gpus.get(node, {}).get(time, 0) for time, count in self.cards[node].items())

    def sharing(self) -> dict[str | None, CardSharing]:
        """Return how the nodes that advertised a multiple of their cards shared them."""
        most = {
            node: (max(counts.values()), max(self.cards[node].values(), default=0))
            for node, counts in self.gpus.items()
        }
        multiples = {node: gpus / cards for node, (gpus, cards) in most.items() if cards and gpus % cards == 0}
        return {node: CardSharing(slots=int(slots)) for node, slots in multiples.items() if slots > 1}

    def buckets(
        self, sharing: Mapping[str | None, CardSharing], outages: Iterable[Interval], missing: Iterable[Interval]
    ) -> tuple[Bucket, ...] | None:
        """Return the GPU-hours, or None if nothing tells. Each outage is of one card that was held all the same."""
        grid, counts = self._grid, self._counts(sharing)
        if not counts:
            return None
        last = grid.end // self.step * self.step
        parts = [((time - self.step, grid.end if time == last else time), count) for time, count in counts.items()]
        readable, hours = subtract([(grid.start, grid.end)], missing), defaultdict[Interval, float](float)
        for interval, count in (*parts, *((outage, 1) for outage in (() if self.gpus else outages))):
            for bucket, seconds in _by_bucket(grid, intersect([interval], readable)):
                hours[bucket] += count * seconds / HOUR
        return tuple(Bucket(*bucket, held, 0, 0) for bucket, held in sorted(hours.items()))

    def _counts(self, sharing: Mapping[str | None, CardSharing]) -> dict[float, float]:
        listed: dict[float, float] = defaultdict(float)
        exported: dict[float, float] = defaultdict(float)
        for node in self.gpus.keys() | self.shares.keys() | self.cards.keys():
            of_node, cards = self._listed_cards(node, sharing.get(node, CardSharing())), self.cards.get(node, {})
            for time, count in of_node.items():
                listed[time] += count
            for time, count in (of_node | cards if cards else {}).items():
                exported[time] += count
        # kube-state-metrics lacks the cards of DRA, and an exporter those of a node on which it is down.
        return {time: max(exported[time], listed[time]) for time in exported.keys() | listed.keys()}

    def _listed_cards(self, node: str | None, sharing: CardSharing) -> dict[float, float]:
        gpus = self.gpus.get(node, {})
        is_split = sharing.splits_cards or node in self.shares or sharing.cards
        cards = (sharing.cards or max(self.cards[node].values(), default=0)) if is_split else 0
        times = gpus.keys() | self.shares.get(node, {}).keys()
        return {time: cards or gpus.get(time, 0) / (sharing.slots or 1) for time in times}


def _by_bucket(grid: Grid, intervals: Iterable[Interval]) -> Iterator[tuple[Interval, float]]:
    for start, end in intervals:
        for bucket, seconds in grid.by_bucket(start, end):
            yield (max(grid.start, bucket), min(grid.end, bucket + grid.bucket_seconds)), seconds
