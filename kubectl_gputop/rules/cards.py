"""Findings on one card: XIDs, memory errors and heat."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, merge, window
from kubectl_gputop.model.devices import Device, Metric, PodKey
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import Aggregation, Point, TimeSeries
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import CardQuery, MetricNeeds
from kubectl_gputop.model.units import HOUR, MINUTE, duration, join_truncated, pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.rule import Rule, SampleUse
from kubectl_gputop.rules.subjects import job_refs

_HARDWARE_XIDS = {
    48: "double-bit ECC error",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fallen off the bus",
    95: "uncontained memory error",
    119: "GSP timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
}
_APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})
_XID_LOOKBACK_SECONDS = 2 * HOUR
HOT_CELSIUS = 87
_HOT_SECONDS = 5 * MINUTE
_COUNTERS = {
    Metric.UNCORRECTABLE_ROWS: "uncorrectable memory row",
    Metric.UNCORRECTABLE_ECC: "uncorrectable ECC error",
}


class _Card(NamedTuple):
    device: Device
    node: str | None
    pods: list[tuple[Job, Pod]]

    def finding(
        self, rule_id: str, severity: Severity, note: str, what: str, since: float | None, **evidence: object
    ) -> Finding:
        jobs = {job.key: job for job, _ in self.pods}.values()
        holders = join_truncated(f"{job.namespace}/{job.name} (pod {pod.name})" for job, pod in self.pods)
        name = f"GPU {self.device.uuid if self.device.index is None else self.device.index}"
        return Finding(
            id=rule_id,
            severity=severity,
            note=f"{note} on {self.node}",
            message=f"{name} on {self.node} {what}." + (f" It is held by {holders}." if holders else ""),
            since=since,
            evidence={"index": self.device.index, **evidence},
            jobs=job_refs(jobs),
            pod=self.pods[0][1].name if self.pods else None,
            node=self.node,
            uuid=self.device.uuid,
        )


def _locate(ctx: RuleContext, cards: Collection[str], traces: dict[str, list[TimeSeries]]) -> dict[str, _Card]:
    """Those of the cards that the question is about. A dead one may have no series left but its XID."""
    if not cards:
        return {}
    found = dict[str, _Card]()
    short: dict[PodKey | None, tuple[Job, Pod]] = {}
    for job, instance in ((its, one) for its in ctx.jobs for one in its.instances if one.allocated):
        if instance.usage.reporting < instance.usage.expected:
            short[instance.pod.key] = job, instance.pod
        for device in {device.card: device for device in instance.devices if device.card in cards}.values():
            found.setdefault(device.card, _Card(device, device.node, [])).pods.append((job, instance.pod))
    in_view = {node.name for node in ctx.nodes}
    for card in set(cards) - found.keys():
        samples = ctx.snapshot.samples.by_card.get(card, ())
        for sample in samples:
            if (node := ctx.snapshot.node_names.resolve(sample.device.node, sample.exporter_pod)) in in_view:
                found[card] = _Card(sample.device, node, [])
        for trace in traces.get(card, ()):
            tenant = short.get(trace.pod)
            if tenant and ctx.snapshot.node_names.of_pod(tenant[1], [trace], several_clusters=False):
                found[card] = _Card(trace.device, tenant[1].node, [tenant])
            elif (node := ctx.snapshot.node_names.resolve(trace.device.node)) in in_view:
                found.setdefault(card, _Card(trace.device, node, []))
    return dict(sorted(found.items()))


def _at_least(ctx: RuleContext, quantity: Metric, least: float) -> dict[str, float]:
    return {card: value for card, value in ctx.metrics.card_values.get(quantity, {}).items() if value >= least}


def xid(ctx: RuleContext) -> Iterator[Finding]:
    if Metric.XID not in ctx.metrics.card_values:
        raise NotApplicableError("there is no XID series; some exporters make one only after an error")
    flagged = _at_least(ctx, Metric.XID, 1)
    traces = ctx.history.of_cards(flagged, Metric.XID, _XID_LOOKBACK_SECONDS, MINUTE, Aggregation.MAX)
    for name, card in _locate(ctx, flagged, traces).items():
        onsets = _onsets(merge(traces.get(name, [])), ctx) if name in traces else {int(flagged[name]): None}
        for code, onset in onsets.items():
            finding = _xid_finding(card, code, onset, ctx.now)
            if finding.jobs or ctx.whole_cluster:
                yield finding
    if flagged:
        ctx.require_history(1)


def _onsets(points: Sequence[Point], ctx: RuleContext) -> dict[int, float | None]:
    """When each code of the last hour appeared. None if it was there when the samples began."""
    horizon = ctx.now - min(_XID_LOOKBACK_SECONDS, ctx.metrics.history_seconds) + 2 * MINUTE
    runs = [(code, list(run)) for code, run in groupby(points, key=lambda point: int(point[1]))]
    return {
        code: run[0][0] if position or run[0][0] > horizon else None
        for position, (code, run) in enumerate(runs)
        # The gauge stays set until the GPU is reset, so a later 0 ends an old one.
        if code and (run[0][0] > ctx.now - HOUR or (runs[-1][0] and run[-1][0] > ctx.now - HOUR))
    }


def _xid_finding(card: _Card, code: int, onset: float | None, now: float) -> Finding:
    if code in _APPLICATION_XIDS:
        severity, meaning = Severity.INFO, " (an application's fault)"
        before = onset or now - _XID_LOOKBACK_SECONDS
        card = card._replace(pods=[(job, pod) for job, pod in card.pods if (pod.started_at or now) <= before])
    else:
        new = onset is not None and onset > now - HOUR
        severity = Severity.ERROR if new and code in _HARDWARE_XIDS else Severity.WARNING
        meaning = f" ({_HARDWARE_XIDS[code]})" if code in _HARDWARE_XIDS else ""
    what = (
        f"had XID {code}{meaning} {duration(now - onset)} ago"
        if onset
        else f"has XID {code}{meaning}, which was set before the samples begin"
    )
    return card.finding(XID.id, severity, f"XID {code}", what, onset, xid=code)


def memory_error(ctx: RuleContext) -> Iterator[Finding]:
    if not ctx.metrics.card_values.keys() & {Metric.REMAP_FAILED, *_COUNTERS}:
        raise NotApplicableError("neither row remaps nor ECC errors are exported")
    for card in _locate(ctx, _at_least(ctx, Metric.REMAP_FAILED, 1), {}).values():
        what = "failed to remap a memory row, and needs repair"
        yield card.finding(MEMORY_ERROR.id, Severity.ERROR, "row remap failed", what, None, remapFailed=True)
    for quantity, noun in _COUNTERS.items():
        if _at_least(ctx, quantity, 1):
            ctx.require_history(1)
        traces = ctx.history.of_cards(_at_least(ctx, quantity, 1), quantity, HOUR + MINUTE, MINUTE, Aggregation.MAX)
        for name, card in _locate(ctx, traces, traces).items():
            points = merge(traces[name])
            rises = [(at, new - old) for (_, old), (at, new) in pairwise(points) if new > old]
            if errors := int(sum(rise for _, rise in rises)):
                what = f"has had {pluralize(errors, f'new {noun}')} in the last hour"
                yield card.finding(
                    MEMORY_ERROR.id, Severity.ERROR, "memory errors", what, rises[0][0], newErrors=errors
                )


def hot(ctx: RuleContext) -> Iterator[Finding]:
    if Metric.TEMPERATURE not in ctx.metrics.card_values:
        raise NotApplicableError("temperature is not exported")
    ctx.require_history(_HOT_SECONDS)
    flagged = _at_least(ctx, Metric.TEMPERATURE, HOT_CELSIUS)
    traces = ctx.history.of_cards(flagged, Metric.TEMPERATURE, _HOT_SECONDS, FINE_STEP_SECONDS, Aggregation.MEAN)
    for name, card in _locate(ctx, traces, traces).items():
        values = window(merge(traces[name]), FINE_STEP_SECONDS, ctx.now, _HOT_SECONDS)
        if values and min(values) >= HOT_CELSIUS:
            what = f"has been at {HOT_CELSIUS}C or more for 5m, and is at {values[-1]:.0f}C"
            yield card.finding(
                HOT.id, Severity.WARNING, f"{values[-1]:.0f}C", what, None, temperatureCelsius=values[-1]
            )


XID = Rule(
    id="gpu-xid",
    judge=xid,
    samples=SampleUse.REQUIRED,
    reads_history=True,
    lasting=True,
    # An application's XID often follows the hardware's, and replaces it.
    needs=MetricNeeds(cards=frozenset({CardQuery(Metric.XID, 1, HOUR)})),
)
MEMORY_ERROR = Rule(
    id="gpu-memory-error",
    judge=memory_error,
    samples=SampleUse.REQUIRED,
    reads_history=True,
    lasting=True,
    needs=MetricNeeds(cards=frozenset(CardQuery(metric, 1) for metric in (Metric.REMAP_FAILED, *_COUNTERS))),
)
HOT = Rule(
    id="gpu-hot",
    judge=hot,
    samples=SampleUse.REQUIRED,
    reads_history=True,
    needs=MetricNeeds(cards=frozenset({CardQuery(Metric.TEMPERATURE, HOT_CELSIUS)})),
)
