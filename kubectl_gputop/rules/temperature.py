"""`gpu-hot`: a card that stays at the limit of its model."""

from collections.abc import Iterator

from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, latest_window, merge
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.gpu_models import LOWEST_HOT_CELSIUS, gpu_model
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.samples import CardQuery, MetricNeeds
from kubectl_gputop.model.units import MINUTE, duration
from kubectl_gputop.rules.cards import Card, cards_in_view
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.coverage import unseen_cards
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse

_HOT_SECONDS = 5 * MINUTE
_LOOKBACK_SECONDS = 20 * MINUTE


def _limit(ctx: RuleContext, card: Card) -> float:
    node = ctx.snapshot.nodes.get(card.node or "")
    return gpu_model(card.device.model or (node.model if node else None)).hot_celsius


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    if (temperatures := ctx.metrics.card_values.get(Metric.TEMPERATURE)) is None:
        raise NotApplicableError("temperature is not exported")
    ctx.require_history(_HOT_SECONDS)
    cards = ctx.shared(cards_in_view)
    hot = {key for key, card in cards.items() if key in temperatures and temperatures[key] >= _limit(ctx, card)}
    history = ctx.history.of_cards(hot, Metric.TEMPERATURE, _LOOKBACK_SECONDS, FINE_STEP_SECONDS, Aggregation.MEAN)
    exporting_nodes = {card.node for key, card in cards.items() if key in temperatures}
    for key, card in cards.items():
        if key in hot:
            yield _judge_hot_card(ctx, card, merge(history.get(key, [])))
        elif key in temperatures:
            yield Fine(card.name)
        elif card.node in exporting_nodes:
            yield card.cannot_tell(ctx, "it has no temperature, unlike the node's other cards")
        else:
            yield NotApplicable(card.name, "temperature is not exported", unexported=True)
    yield from unseen_cards(ctx)


def _judge_hot_card(ctx: RuleContext, card: Card, points: list[Point]) -> Judgement:
    limit, window = _limit(ctx, card), latest_window(points, FINE_STEP_SECONDS, _HOT_SECONDS)
    if any(celsius < limit for celsius in window.values):
        return Fine(card.name)
    if not window.complete:
        return card.cannot_tell(ctx, "it is hot now, with too few samples to tell for how long")
    celsius = window.values[-1]
    message = (
        f"has been at {limit:.0f}C or more for {duration(_HOT_SECONDS)}, and is at {celsius:.0f}C. "
        "Check the node's cooling, and restart the job elsewhere if it slows down."
    )
    return card.finding(HOT.id, Severity.WARNING, f"{celsius:.0f}C", message, temperatureCelsius=celsius)


HOT: Rule = Rule(
    id="gpu-hot",
    judge=_judge,
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(cards=frozenset({CardQuery(Metric.TEMPERATURE, at_least=LOWEST_HOT_CELSIUS)})),
    reads_history=True,
)
