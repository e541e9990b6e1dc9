"""Rules on nodes that a health agent has marked, that are being maintained, or on which jobs keep failing."""

from collections.abc import Iterator, Sequence

from kubectl_gputop.failures.suspects import suspect_nodes
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.node_health import Health, HealthReport
from kubectl_gputop.model.samples import CardQuery, MetricNeeds
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.rules.cards import cards_in_view
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.exemptions import UNHEALTHY_ID
from kubectl_gputop.rules.rule import Fine, Judgement, Rule, SampleUse
from kubectl_gputop.rules.subjects import node_finding, nodes_in_view


def _in_words(reports: Sequence[HealthReport]) -> str:
    return "; ".join(map(str, reports))


def _since(reports: Sequence[HealthReport]) -> float | None:
    return min(filter(None, (report.since for report in reports)), default=None)


def _judge_health(ctx: RuleContext) -> Iterator[Judgement]:
    if unhealthy := [
        card for card, is_healthy in ctx.metrics.card_values.get(Metric.HEALTHY, {}).items() if not is_healthy
    ]:
        cards = ctx.shared(cards_in_view)
        for card in (cards[key] for key in unhealthy if key in cards):
            yield card.finding(
                UNHEALTHY.id, Severity.ERROR, "unhealthy GPU", "is unhealthy, by its exporter's judgement."
            )
    for node in nodes_in_view(ctx):
        if not (faults := node.reports(Health.FAULT)):
            yield Fine(node.name)
            continue
        message, note = (
            f"is unhealthy: {_in_words(faults)}",
            f"{node.name} unhealthy: {faults[0].detail or faults[0].summary}",
        )
        reports = [fault.summary for fault in faults]
        yield node_finding(ctx, UNHEALTHY.id, Severity.ERROR, node, note, message, _since(faults), reports=reports)


def _judge_maintenance(ctx: RuleContext) -> Iterator[Judgement]:
    for node in nodes_in_view(ctx):
        if not (reports := node.reports(Health.MAINTENANCE, Health.MAINTENANCE_DUE)):
            yield Fine(node.name)
            continue
        state = "under maintenance" if node.reports(Health.MAINTENANCE) else "due for maintenance"
        message, summaries = f"is {state}: {_in_words(reports)}", [report.summary for report in reports]
        note = f"{node.name} {state}"
        yield node_finding(ctx, MAINTENANCE.id, Severity.INFO, node, note, message, _since(reports), reports=summaries)


def _judge_suspects(ctx: RuleContext) -> Iterator[Judgement]:
    suspects = suspect_nodes(ctx.snapshot.jobs, ctx.snapshot.nodes.values(), ctx.now)
    for node in nodes_in_view(ctx):
        if not (jobs := suspects.get(node.name)):
            yield Fine(node.name)
            continue
        paths = [job.path for job in jobs]
        message = (
            f"is where {len(jobs)} jobs failed first in the last day, far more than on the others: "
            f"{join_truncated(paths)}. See `kubectl gputop events -A --node {node.name}`"
        )
        note, since = f"{len(jobs)} jobs failed on {node.name}", min(job.finished_at or ctx.now for job in jobs)
        yield node_finding(ctx, SUSPECT.id, Severity.WARNING, node, note, message, since, failedJobs=paths)


UNHEALTHY: Rule = Rule(
    id=UNHEALTHY_ID,
    judge=_judge_health,
    samples=SampleUse.OPTIONAL,
    needs=MetricNeeds(cards=frozenset({CardQuery(Metric.HEALTHY)})),
)
MAINTENANCE: Rule = Rule(id="node-maintenance", judge=_judge_maintenance, advisory=True)
SUSPECT: Rule = Rule(id="node-suspect", judge=_judge_suspects)
