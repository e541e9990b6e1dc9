"""Adds up the demo's last week, as a Prometheus with kube-state-metrics would remember it."""

import math
from collections.abc import Iterator

from kubectl_gputop.demo.past import TEAMS, DemoPod, demo_pods
from kubectl_gputop.demo.scenario import Scenario
from kubectl_gputop.model.ledger import Basis, Bucket, Hours, Interval, Ledger, LedgerQuery, PodRecord, total_hours
from kubectl_gputop.model.units import DAY, HOUR, MINUTE

_RETENTION_SECONDS = 7 * DAY + HOUR
_MAX_BUCKETS = 170
_PROBE_SECONDS = 20 * MINUTE
# The exporter was down between these times before the program started.
_OUTAGE_AGES = (3.7 * DAY, 3.45 * DAY)


def demo_ledger(query: LedgerQuery, now: float) -> Ledger:
    scenario = Scenario.at(int(now))
    start = max(query.start, scenario.start - _RETENTION_SECONDS)
    if start >= query.end:
        return Ledger(source="demo", basis=Basis.KUBE_STATE_METRICS, covered_from=None)
    step = MINUTE * math.ceil((query.end - start) / _MAX_BUCKETS / MINUTE)
    buckets = [
        (start + index * step, min(query.end, start + (index + 1) * step))
        for index in range(math.ceil((query.end - start) / step))
    ]
    outage = scenario.start - _OUTAGE_AGES[0], scenario.start - _OUTAGE_AGES[1]
    models = {gpu.node: gpu.model for gpu in scenario.gpus}
    pods = [
        _record(past, models[past.pod["spec"]["nodeName"]], query, buckets, outage)
        for past in demo_pods(scenario, now)
        if query.covers(past.key) and max(past.start, start) < min(past.end, query.end)
    ]
    teams = {namespace: {"team": team} for namespace, team in TEAMS.items() if "team" in query.keys}
    return Ledger(
        source="demo", basis=Basis.KUBE_STATE_METRICS, covered_from=start, pods=tuple(pods), namespace_labels=teams
    )


def _record(past: DemoPod, model: str, query: LedgerQuery, buckets: list[Interval], outage: Interval) -> PodRecord:
    meta, phase = past.pod["metadata"], past.pod["status"]["phase"]
    by_bucket = {
        (start, end): total_hours(_probes(past, max(start, past.start), min(end, past.end), query, outage))
        for start, end in buckets
        if start < past.end and past.start < end
    }
    timeline = (Bucket(*bucket, hours.held, hours.sampled, hours.busy) for bucket, hours in by_bucket.items())
    return PodRecord(
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta["uid"],
        node=past.pod["spec"]["nodeName"],
        model=model,
        owners=past.owners,
        labels={key: value for key, value in meta["labels"].items() if key in query.keys},
        first_at=max(past.start, buckets[0][0]),
        last_at=min(past.end, query.end),
        gpus=len(past.gpus),
        outcome=phase if phase in ("Succeeded", "Failed") else None,
        hours=total_hours(by_bucket.values()),
        buckets=tuple(timeline) if query.with_timeline else (),
    )


def _probes(past: DemoPod, start: float, end: float, query: LedgerQuery, outage: Interval) -> Iterator[Hours]:
    """Cut an interval into equal parts. The sample in the middle of each part stands for it."""
    count, gpus = math.ceil((end - start) / _PROBE_SECONDS), past.gpus
    for index in range(count):
        moment, hours = start + (index + 0.5) * (end - start) / count, (end - start) / count / HOUR
        if outage[0] <= moment < outage[1]:
            yield Hours(held=hours * len(gpus))
            continue
        duties = [gpu.load.duty(moment) for gpu in gpus]
        watts = sum(gpu.steady_watts(moment, duty) for gpu, duty in zip(gpus, duties, strict=True))
        yield Hours(
            held=hours * len(gpus),
            sampled=hours * len(gpus),
            busy=hours * sum(duties) / 100,
            idle=hours * sum(duty <= query.idle_below_percent for duty in duties),
            energy_kwh=hours * watts / 1000,
        )
