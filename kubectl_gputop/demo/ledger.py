"""Adds up the demo's last week, as a Prometheus with kube-state-metrics would remember it."""

import math
from collections.abc import Iterator

from kubectl_gputop.demo.past import TEAMS, Holding, holdings
from kubectl_gputop.demo.scenario import Scenario
from kubectl_gputop.model.ledger import Basis, Bucket, Hours, Ledger, LedgerQuery, PodRecord, total_hours
from kubectl_gputop.model.units import DAY, HOUR, MINUTE

_RETENTION_SECONDS = 7 * DAY + HOUR
_MAX_BUCKETS = 170
_PROBE_SECONDS = 20 * MINUTE
# The exporter was down between these times before the program started.
_OUTAGE_AGES = (3.7 * DAY, 3.45 * DAY)

Span = tuple[float, float]


def demo_ledger(query: LedgerQuery, now: float) -> Ledger:
    scenario = Scenario.at(int(now))
    start = max(query.start, scenario.start - _RETENTION_SECONDS)
    if start >= query.end:
        return Ledger(basis=Basis.KUBE_STATE_METRICS, covered_from=None)
    step = MINUTE * math.ceil((query.end - start) / _MAX_BUCKETS / MINUTE)
    spans = [
        (start + index * step, min(query.end, start + (index + 1) * step))
        for index in range(math.ceil((query.end - start) / step))
    ]
    outage = scenario.start - _OUTAGE_AGES[0], scenario.start - _OUTAGE_AGES[1]
    models = {gpu.node: gpu.model for gpu in scenario.gpus}
    pods = [
        _record(holding, models[holding.pod["spec"]["nodeName"]], query, spans, outage)
        for holding in holdings(scenario, now)
        if query.namespace in (None, holding.pod["metadata"]["namespace"])
        and max(holding.start, start) < min(holding.end, query.end)
    ]
    teams = {namespace: {"team": team} for namespace, team in TEAMS.items() if "team" in query.keys}
    return Ledger(basis=Basis.KUBE_STATE_METRICS, covered_from=start, pods=tuple(pods), namespace_labels=teams)


def _record(holding: Holding, model: str, query: LedgerQuery, spans: list[Span], outage: Span) -> PodRecord:
    meta = holding.pod["metadata"]
    hours_by_span = {
        (start, end): total_hours(_probes(holding, max(start, holding.start), min(end, holding.end), query, outage))
        for start, end in spans
        if start < holding.end and holding.start < end
    }
    return PodRecord(
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta["uid"],
        node=holding.pod["spec"]["nodeName"],
        model=model,
        owners=holding.owners,
        labels={key: value for key, value in meta["labels"].items() if key in query.keys},
        first_at=max(holding.start, spans[0][0]),
        last_at=min(holding.end, query.end),
        hours=total_hours(hours_by_span.values()),
        buckets=tuple(Bucket(*span, hours.held, hours.sampled, hours.busy) for span, hours in hours_by_span.items()),
    )


def _probes(holding: Holding, start: float, end: float, query: LedgerQuery, outage: Span) -> Iterator[Hours]:
    """Cut a stretch into equal parts. The sample in the middle of each part stands for it."""
    count, gpus = math.ceil((end - start) / _PROBE_SECONDS), holding.gpus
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
