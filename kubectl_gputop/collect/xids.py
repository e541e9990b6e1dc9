"""Finds the XIDs that appeared on a failed attempt's GPUs."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.failures.attempts import Attempt
from kubectl_gputop.failures.xid_catalog import XidClass, look_up
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.failures import Clue
from kubectl_gputop.model.history import Aggregation, History, HistoryQuery, Point
from kubectl_gputop.model.units import MINUTE

_STEP_SECONDS = 30
_MARGIN_SECONDS = 5 * MINUTE


def xid_clues(snapshot: Snapshot, history: History, attempt: Attempt) -> Iterator[Clue]:
    """Asks by card, because the scrape that shows an XID may come after the card has lost its pod's labels."""
    pods = [participant.instance.pod for participant in attempt.participants if participant.instance.requested]
    end = min(snapshot.now, attempt.end + _MARGIN_SECONDS)
    query = HistoryQuery(
        metric=Metric.DUTY,
        seconds=max(0, end - attempt.start) + _MARGIN_SECONDS,
        step_seconds=_STEP_SECONDS,
        end=end,
        pods=frozenset(pod.key for pod in pods),
    )
    duty = history.history(query) if pods else []
    holders: dict[str, tuple[str, float]] = {}
    for pod in pods:
        candidates = [series for series in duty if series.pod == pod.key and series.points]
        for series in snapshot.node_names.of_pod(pod, candidates, len(snapshot.samples.clusters) > 1):
            holders[series.device.card] = pod.name, series.points[0][0]
    query = replace(query, metric=Metric.XID, aggregation=Aggregation.EACH, pods=frozenset(), cards=frozenset(holders))
    points: dict[str, list[Point]] = defaultdict(list)
    for series in history.history(query) if holders else ():
        points[series.device.card] += series.points
    for card, (pod_name, sampled_since) in holders.items():
        onsets = {int(code): time for time, code in sorted(points[card], reverse=True) if code}
        for code, time in onsets.items():
            # The gauge keeps its last code, so one that was set from the start is an old one.
            if time > sampled_since + _STEP_SECONDS:
                xid = look_up(code)
                text = f"XID {code}" + (f" ({xid.meaning})" if xid.meaning else "") + f" on {card}. {xid.advice}"
                cause = Cause.HARDWARE if xid.xid_class is XidClass.HARDWARE else None
                yield Clue(meaning=cause, source="xid", text=text, time=time, pod=pod_name)
