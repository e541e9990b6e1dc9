"""Dates XIDs from history, and finds those that appeared on a failed attempt's GPUs.

The exporter's gauge holds only the last code, and keeps it until the exporter restarts or the GPU is reset.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.failures.attempts import Attempt
from kubectl_gputop.failures.clues import Clue
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.history import Aggregation, TimeSeries
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.model.xid_catalog import XidClass, look_up, xid_name

_STEP_SECONDS = 30
_MARGIN_SECONDS = 5 * MINUTE


class XidInterval(NamedTuple):
    """An unbroken interval in which a card's gauge showed one code. Code 0 stands for no error."""

    code: int
    first: float
    last: float


def xid_intervals(all_series: Iterable[TimeSeries]) -> list[XidInterval]:
    """Return the intervals in one card's series, in the order in which they began."""
    codes_at: dict[float, set[int]] = defaultdict(set)
    for series in all_series:
        for time, value in series.points:
            codes_at[time].add(int(value))
    first_seen: dict[int, float] = {}
    last_seen: dict[tuple[int, float], float] = {}
    for time, codes in sorted(codes_at.items()):
        first_seen = {code: first_seen.get(code, time) for code in sorted(codes)}
        last_seen |= dict.fromkeys(first_seen.items(), time)
    return [XidInterval(code, first, last) for (code, first), last in last_seen.items()]


def xid_cause(code: int | None) -> Cause | None:
    """Return the cause that an XID proves. Most prove none, since a program can raise them."""
    return Cause.HARDWARE if code and look_up(code).xid_class is XidClass.HARDWARE else None


def xid_clues(history: HistoryReader, attempt: Attempt, now: float) -> Iterator[Clue]:
    """Yield the XIDs that were new on the attempt's cards. A card may lose its pod's labels before one shows."""
    pods = [participant.instance.pod for participant in attempt.participants if participant.instance.requested]
    end = min(now, attempt.end + _MARGIN_SECONDS)
    seconds = max(0, end - attempt.start) + _MARGIN_SECONDS
    holders = {
        card: (pod_name, points[0][0])
        for (_, pod_name), devices in history.of_pods(pods, Metric.DUTY, seconds, _STEP_SECONDS, end=end).items()
        for (card, _), points in devices.items()
    }
    by_card = history.of_cards(holders, Metric.XID, seconds, _STEP_SECONDS, Aggregation.EACH, end)
    for card, all_series in by_card.items():
        pod_name, sampled_since = holders[card]
        for code, first, _ in xid_intervals(all_series):
            if code and first > sampled_since:
                text = f"{xid_name(code)} on {card}. {look_up(code).advice}"
                yield Clue(meaning=xid_cause(code), source="xid", text=text, time=first, pod=pod_name)
