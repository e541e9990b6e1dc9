"""`gpu-xid`: errors that the driver has reported for a card. Each is dated from history, where none hides another."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kubectl_gputop.failures.xids import xid_intervals
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import Aggregation, TimeSeries
from kubectl_gputop.model.samples import CardQuery, MetricNeeds
from kubectl_gputop.model.units import HOUR, MINUTE, duration
from kubectl_gputop.model.xid_catalog import XidClass, look_up, xid_name
from kubectl_gputop.rules.cards import Card, flagged_cards, with_lost_cards
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.coverage import unseen_cards
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse

_NEW_SECONDS = HOUR
_LOOKBACK_SECONDS = 2 * HOUR
_STEP_SECONDS = 15
_SCRAPED_STEP_SECONDS = MINUTE


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    if Metric.XID not in ctx.metrics.card_values:
        raise NotApplicableError("there is no XID series; some exporters make one only after an error")
    flagged = flagged_cards(ctx, Metric.XID)
    history = ctx.history.of_cards(flagged, Metric.XID, _LOOKBACK_SECONDS, _STEP_SECONDS, Aggregation.EACH)
    cards = with_lost_cards(ctx, history)
    scraped_since = _scraped_since(ctx, flagged.keys() & cards.keys())
    for key, card in cards.items():
        if key in history:
            onsets = _onsets(history[key], scraped_since.get(key, ctx.now), ctx.now)
        else:
            onsets = {int(flagged[key]): None} if key in flagged else {}
        findings = [_finding(card, code, onset, ctx.now) for code, onset in onsets.items()]
        if findings := [finding for finding in findings if finding.jobs or ctx.whole_cluster]:
            yield from findings
        elif key in ctx.metrics.card_values[Metric.XID]:
            yield Fine(card.name)
        else:
            yield NotApplicable(card.name, "it has no XID series")
    yield from unseen_cards(ctx)
    if flagged:
        ctx.require_history(1)


def _scraped_since(ctx: RuleContext, cards: Iterable[str]) -> dict[str, float]:
    """Return when each card's samples begin. An XID series may exist only after an error, so other metrics tell."""
    since: dict[str, float] = {}
    for metric in (Metric.DUTY, Metric.MEMORY_USED):
        undated = set(cards) - since.keys()
        history = ctx.history.of_cards(undated, metric, _LOOKBACK_SECONDS, _SCRAPED_STEP_SECONDS, Aggregation.MAX)
        for card, all_series in history.items():
            since[card] = min((series.points[0][0] for series in all_series if series.points), default=ctx.now)
    return since


def _onsets(all_series: Iterable[TimeSeries], scraped_since: float, now: float) -> dict[int, float | None]:
    """Return when each code that still matters appeared, or None if it was already there when the samples began."""
    intervals = xid_intervals(all_series)
    sampled_until = max((interval.last for interval in intervals), default=now)
    # The gauge returns to 0 only when the GPU has been reset, which ends an old error.
    was_reset = all(not interval.code for interval in intervals if interval.last == sampled_until)
    latest = {interval.code: interval for interval in intervals if interval.code}
    return {
        code: first if first > min(intervals[0].first, scraped_since) else None
        for code, first, last in latest.values()
        if (first if was_reset else last) > now - _NEW_SECONDS
    }


def _finding(card: Card, code: int, onset: float | None, now: float) -> Finding:
    xid, is_new = look_up(code), onset is not None and onset > now - _NEW_SECONDS
    match xid.xid_class:
        case XidClass.HARDWARE:
            severity = Severity.ERROR if is_new else Severity.WARNING
        case XidClass.UNCERTAIN:
            severity = Severity.WARNING
        case XidClass.TRANSIENT:
            severity = Severity.WARNING if is_new else Severity.INFO
        case XidClass.APPLICATION:
            severity = Severity.INFO
    if severity is Severity.INFO:  # It is no concern of a pod that came later.
        appeared = onset or now - _LOOKBACK_SECONDS
        card = card._replace(holders=[(job, pod) for job, pod in card.holders if (pod.started_at or now) <= appeared])
    name = xid_name(code)
    event = f"had {name} {duration(now - onset)} ago" if onset else f"has {name}, from before the samples begin"
    finding = card.finding(XID.id, severity, f"XID {code}", f"{event}. {xid.advice}", onset, xid=code)
    return replace(finding, breaks_card=xid.xid_class is XidClass.HARDWARE)


XID: Rule = Rule(
    id="gpu-xid",
    judge=_judge,
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(cards=frozenset({CardQuery(Metric.XID, at_least=1, seconds=_NEW_SECONDS)})),
    reads_history=True,
    lasting=True,
)
