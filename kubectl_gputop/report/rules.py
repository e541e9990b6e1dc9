"""The table of rules, and how one is applied."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.findings import CheckStatus, Finding, RuleOptions
from kubectl_gputop.report import card_rules, duty_rule, idleness, node_rules, progress_rules, state_rules
from kubectl_gputop.report.evidence import NotApplicableError, RuleContext


class Rule(Struct, frozen=True):
    ids: tuple[str, ...]
    find: Callable[[RuleContext], Iterable[Finding]]
    reads_samples: bool = False
    needs_samples: bool = False
    reads_history: bool = False


def _over_time(find: Callable[[RuleContext], Iterable[Finding]], *ids: str) -> Rule:
    return Rule(ids, find, reads_samples=True, needs_samples=True, reads_history=True)


RULES = (
    _over_time(card_rules.xid, "gpu-xid"),
    _over_time(card_rules.memory_error, "gpu-memory-error"),
    Rule(("gpu-missing",), node_rules.missing, reads_samples=True),
    Rule(("node-not-ready",), node_rules.not_ready),
    Rule(("job-low-duty",), duty_rule.low_duty, reads_samples=True, reads_history=True),
    Rule(("job-crash-loop",), state_rules.crash_loop),
    Rule(("job-finished-holding",), state_rules.finished_holding),
    Rule(("job-partial", "job-pending"), state_rules.waiting),
    _over_time(progress_rules.hung, "job-hung"),
    _over_time(idleness.idle_rule, "job-idle", "job-partly-idle"),
    _over_time(progress_rules.straggler, "job-straggler"),
    _over_time(card_rules.hot, "gpu-hot"),
    Rule(("gpu-unclaimed",), node_rules.unclaimed, reads_samples=True, needs_samples=True),
    Rule(("metrics-missing",), node_rules.metrics_missing, reads_samples=True),
)


class Outcome(Struct, frozen=True):
    ids: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    status: CheckStatus = CheckStatus.PASSED
    """Whether the rule could be applied; its findings decide whether it failed."""
    reason: str | None = None
    failed_query: bool = False


def wanted_rules(criteria: RuleOptions) -> list[Rule]:
    return [rule for rule in RULES if any(map(criteria.wants, rule.ids))]


def apply(ctx: RuleContext, rule: Rule) -> Outcome:
    if rule.needs_samples and not ctx.join.samples.by_card:
        expected = ctx.metrics.warnings or ctx.join.samples.expired
        return Outcome(rule.ids, (), CheckStatus.UNKNOWN if expected else CheckStatus.SKIPPED, "there are no samples")
    found: list[Finding] = []
    try:
        for finding in rule.find(ctx):  # What a rule finds before it gives up still counts.
            found += [finding] if ctx.criteria.wants(finding.id) else []
    except NotApplicableError as why:
        return Outcome(rule.ids, tuple(found), CheckStatus.SKIPPED, str(why))
    except GputopError as error:
        return Outcome(rule.ids, tuple(found), CheckStatus.UNKNOWN, str(error), failed_query=True)
    return Outcome(rule.ids, tuple(found))
