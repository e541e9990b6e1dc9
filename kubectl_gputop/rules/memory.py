"""`gpu-memory-error`: failed row remaps, and uncorrectable errors that are new."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from kubectl_gputop.analysis.timeseries import longest_silence, merge
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.samples import CardQuery, MetricNeeds
from kubectl_gputop.model.units import HOUR, MINUTE, pluralize
from kubectl_gputop.model.xid_catalog import RESET_GPU
from kubectl_gputop.rules.cards import Card, flagged_cards, with_lost_cards
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.coverage import unseen_cards
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse

_NEW_SECONDS = HOUR
# The value of an hour ago may lie before a gap.
_LOOKBACK_SECONDS = 2 * HOUR
_COUNTERS = {
    Metric.UNCORRECTABLE_ROWS: "uncorrectable memory row",
    Metric.UNCORRECTABLE_ECC: "uncorrectable ECC error",
}
_METRICS = (Metric.REMAP_FAILED, *_COUNTERS)


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    exported = [ctx.metrics.card_values[metric] for metric in _METRICS if metric in ctx.metrics.card_values]
    if not exported:
        raise NotApplicableError("neither row remaps nor ECC errors are exported")
    remap_failed = flagged_cards(ctx, Metric.REMAP_FAILED)
    counts = {metric: flagged_cards(ctx, metric) for metric in _COUNTERS}
    history = {
        metric: ctx.history.of_cards(cards, metric, _LOOKBACK_SECONDS, MINUTE, Aggregation.MAX)
        for metric, cards in counts.items()
    }
    all_history = {key: all_series for by_card in history.values() for key, all_series in by_card.items()}
    for key, card in with_lost_cards(ctx, all_history).items():
        problems: list[Judgement] = [_remap_finding(card)] if key in remap_failed else []
        for metric, noun in _COUNTERS.items():
            if key in counts[metric] and ctx.metrics.history_seconds:
                problems += _judge_counter(ctx, card, noun, merge(history[metric].get(key, [])))
        if problems:
            yield from problems
        elif any(key in by_card for by_card in exported):
            yield Fine(card.name)
        else:
            yield NotApplicable(card.name, "it exports no memory errors")
    yield from unseen_cards(ctx)
    if any(counts.values()):
        ctx.require_history(_NEW_SECONDS)


def _remap_finding(card: Card) -> Finding:
    message = "failed to remap a memory row. Drain the node and have the GPU repaired."
    return card.finding(MEMORY_ERROR.id, Severity.ERROR, "row remap failed", message, remapFailed=True)


def _judge_counter(ctx: RuleContext, card: Card, noun: str, points: Sequence[Point]) -> Iterator[Judgement]:
    """Yield a judgement on a count of errors, unless it was as high an hour ago."""
    start, has_full_history = ctx.now - _NEW_SECONDS, ctx.metrics.history_seconds >= _NEW_SECONDS
    rises = [(time, new - old) for (_, old), (time, new) in pairwise(points) if new > old and time > start]
    if errors := int(sum(rise for _, rise in rises)):
        message = f"has had {pluralize(errors, f'new {noun}')} in the last hour. {RESET_GPU}"
        yield card.finding(MEMORY_ERROR.id, Severity.ERROR, "memory errors", message, rises[0][0], newErrors=errors)
    elif has_full_history and not (points and points[0][0] <= start + longest_silence(points, MINUTE)):
        yield card.cannot_tell(ctx, f"it has had an {noun}, and the samples do not say when")


MEMORY_ERROR: Rule = Rule(
    id="gpu-memory-error",
    judge=_judge,
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(cards=frozenset(CardQuery(metric, at_least=1) for metric in _METRICS)),
    reads_history=True,
    lasting=True,
)
