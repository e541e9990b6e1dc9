"""The parts of `gpu-missing` that hold the cluster's number of GPUs against `--min-gpus` and its stricter sibling."""

from collections.abc import Iterator
from contextlib import suppress

from kubectl_gputop.analysis.faults import with_findings
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.memory import MEMORY_ERROR
from kubectl_gputop.rules.rule import Fine, Judgement
from kubectl_gputop.rules.xid import XID

BROKEN_CARD_RULES = (XID, MEMORY_ERROR)


def judge_min_gpus(ctx: RuleContext, rule_id: str, minimum: int) -> Judgement:
    nodes = [node for node in ctx.snapshot.nodes.values() if ctx.view.selection.node_selector.matches(node.labels)]
    gpus = sum(node.allocatable_gpus for node in nodes if node.status == "Ready")
    message = f"the cluster has {pluralize(gpus, 'allocatable GPU')} on Ready nodes, and --min-gpus asks for {minimum}."
    evidence = {"gpus": gpus, "minGpus": minimum}
    return Fine("the cluster") if gpus >= minimum else _too_few(rule_id, "GPUs", message, evidence)


def judge_min_schedulable_gpus(ctx: RuleContext, rule_id: str, minimum: int, node_findings: list[Finding]) -> Judgement:
    nodes = with_findings(ctx.nodes, [*_card_findings(ctx), *node_findings])
    gpus = sum(node.working_gpus for node in nodes if node.usable and not node.leaving)
    working = f"{pluralize(gpus, 'working GPU')} on Ready, uncordoned nodes"
    message = f"the cluster has {working}, and --min-schedulable-gpus asks for {minimum}."
    evidence = {"gpus": gpus, "minSchedulableGpus": minimum}
    return Fine("the cluster") if gpus >= minimum else _too_few(rule_id, "schedulable GPUs", message, evidence)


def _too_few(rule_id: str, noun: str, message: str, evidence: dict[str, int]) -> Finding:
    return Finding(id=rule_id, severity=Severity.ERROR, note=f"too few {noun}", message=message, evidence={**evidence})


def _card_findings(ctx: RuleContext) -> Iterator[Finding]:
    """Yield the findings that break a card, even if `--only` or `--skip` leaves out their rules."""
    for rule in BROKEN_CARD_RULES:
        with suppress(NotApplicableError):
            yield from (judgement for judgement in rule.judge(ctx) if isinstance(judgement, Finding))
