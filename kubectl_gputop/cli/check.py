"""`check`."""

import contextlib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection, select_jobs
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options, split_target
from kubectl_gputop.commands.check import CheckQuery, CheckResult, is_final, run_check, without_answer
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.findings import Severity, Verdict
from kubectl_gputop.model.selectors import parse_selector
from kubectl_gputop.rules.catalog import RULE_IDS
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.rules.gate import LOW_DUTY
from kubectl_gputop.rules.nodes import GPU_MISSING

if TYPE_CHECKING:
    from kubectl_gputop.cli.session import Session

_REPORT_FORMATS = ("junit", "github", "markdown", "prometheus")
# A pipeline is waiting, so samples are read more often than in a live view.
_READ_SECONDS = 3


def _rule_patterns(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> frozenset[str]:
    patterns = frozenset(name.strip() for names in values for name in names.split(","))
    if unknown := sorted(pattern for pattern in patterns if not _matching_rules([pattern])):
        raise click.BadParameter(f"no rule is called {unknown[0]!r}. The ids are {', '.join(RULE_IDS)}.")
    return patterns


def _matching_rules(patterns: Iterable[str]) -> frozenset[str]:
    return frozenset(rule_id for pattern in patterns for rule_id in RULE_IDS if fnmatchcase(rule_id, pattern))


class CheckOptions(ClusterOptions, frozen=True, kw_only=True):
    target: str | None
    selector: str
    fail_on: str
    only: frozenset[str]
    skip: frozenset[str]
    idle_seconds: float
    below: float
    min_gpus: int | None
    min_schedulable_gpus: int | None
    node_selector: str
    allow_empty: bool
    min_duty: float | None
    hold: float | None
    wait: float

    @property
    def implied_rules(self) -> frozenset[str]:
        """A threshold that was given is meant to be checked, whatever `--only` says."""
        thresholds = (
            (LOW_DUTY.id, self.min_duty),
            (GPU_MISSING.id, self.min_gpus),
            (GPU_MISSING.id, self.min_schedulable_gpus),
        )
        return frozenset(rule_id for rule_id, value in thresholds if value is not None)

    @property
    def named_rules(self) -> frozenset[str]:
        """The rules that `--only` names by their id, as opposed to a pattern."""
        return self.only.intersection(RULE_IDS)

    def validate(self) -> None:
        split_target(self.target)
        parse_selector(self.node_selector)
        parse_selector(self.selector)
        if self.target and self.selector:
            raise UsageError("give a job's name or -l, not both")
        if self.min_duty is not None and not self.target:
            raise UsageError("--min-duty needs a job: kubectl gputop check NAME --min-duty PCT")
        if self.hold and self.min_duty is None:
            raise UsageError("--hold needs --min-duty")
        skipped = _matching_rules(self.skip)
        if contradicted := sorted(skipped & (self.named_rules | self.implied_rules)):
            raise UsageError(f"--skip names {contradicted[0]}, which another flag asks for")
        if self.skip and not (_matching_rules(self.only or RULE_IDS) | self.implied_rules) - skipped:
            raise UsageError("--skip leaves no rule to apply")

    def query(self, namespace: str | None) -> CheckQuery:
        kind, name = split_target(self.target)
        whole_cluster = not (namespace or name or self.selector)
        if self.min_schedulable_gpus is not None and not whole_cluster:
            raise UsageError("--min-schedulable-gpus needs every card in view: use it with -A, and without a job or -l")
        return CheckQuery(
            selection=Selection(
                namespace=namespace,
                job_name=name,
                kind=kind,
                node_selector=parse_selector(self.node_selector),
                job_selector=parse_selector(self.selector),
                with_nodes=whole_cluster,
                whole_jobs=True,
            ),
            options=RuleOptions(
                idle_seconds=self.idle_seconds,
                idle_below_percent=self.below,
                min_gpus=self.min_gpus,
                min_schedulable_gpus=self.min_schedulable_gpus,
                min_duty_percent=self.min_duty,
                hold_seconds=self.hold,
                failure_is_error=bool(name),
                is_gate=bool(name and (self.wait or self.min_duty is not None)),
            ),
            only=self.only and _matching_rules(self.only) | self.implied_rules,
            required=self.only and self.named_rules | self.implied_rules,
            skip=_matching_rules(self.skip),
            fail_on=Severity(self.fail_on),
            allow_empty=self.allow_empty,
        )


def _with_explanation(session: "Session", selection: Selection, result: CheckResult) -> CheckResult:
    """Add `why`'s answer for a named job that did not pass. Without one, the verdict stands all the same."""
    if result.verdict is Verdict.PASSED or not (selection.job_name and result.jobs):
        return result
    from kubectl_gputop.commands.why import explain_standstill, why_request

    selection = Selection(namespace=result.jobs[0].namespace, job_name=selection.job_name, kind=selection.kind)
    with contextlib.suppress(GputopError), session.collector(why_request(selection)) as collector:
        snapshot = collector.snapshot()
        (job,) = select_jobs(snapshot.jobs, (), selection)
        return replace(result, explanation=explain_standstill(snapshot, collector.history, collector.lookups, job))
    return result


@click.command(cls=flags.Command)
@click.argument("target", metavar="[[KIND/]NAME]", required=False)
@flags.scope
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
@click.option(
    "--fail-on", type=click.Choice(["error", "warning"]), default="error", help="The least severity that fails (error)."
)
@click.option(
    "--only",
    metavar="ID",
    multiple=True,
    callback=_rule_patterns,
    help="Apply only this rule, or a pattern like 'gpu-*'; repeatable.",
)
@click.option(
    "--skip", metavar="ID", multiple=True, callback=_rule_patterns, help="Leave out this rule or pattern; repeatable."
)
@flags.idleness
@click.option("--min-gpus", type=click.IntRange(0), metavar="N", help="Fail if the cluster has fewer GPUs.")
@click.option(
    "--min-schedulable-gpus",
    type=click.IntRange(0),
    metavar="N",
    help="The same, without cordoned nodes and broken cards. Needs -A.",
)
@click.option("--node-selector", default="", metavar="LABELS", help="Only these nodes, and the jobs on them.")
@click.option("--allow-empty", is_flag=True, help="Pass when there is nothing to examine.")
@click.option(
    "--min-duty",
    type=flags.Percent(),
    help="Fail unless each GPU of the job held this for a minute, or averaged it over ten.",
)
@click.option("--hold", type=flags.Duration("1m"), help="With --min-duty: each GPU must average it over this long.")
@click.option("--wait", type=flags.Duration(), default="0s", help="Give it this long to appear and pass.")
@flags.output("wide", "json", "yaml", "csv", "name", *_REPORT_FORMATS)
@flags.contexts
@flags.cluster
@pass_options(CheckOptions)
def check(options: CheckOptions) -> int:
    """Findings, and an exit code for CI.

    It exits 0 if all is well, 1 if not, and 3 if it could not tell.

    \b
    Examples:
      kubectl gputop check -A --fail-on warning -o junit
      kubectl gputop check whisper -n speech --min-duty 50 --wait 10m
    """
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.live.question import on_history
    from kubectl_gputop.render.checks import CHECK, progress_line

    view = CHECK
    if options.output in _REPORT_FORMATS:
        from kubectl_gputop.render.check_reports import CHECK_WITH_REPORTS as view
    runner = Runner(options, view)

    def judge(session: "Session") -> CheckResult:
        query = options.query(session.namespace)
        question = on_history(query.snapshot_request(), run_check, query)
        if options.wait:
            from kubectl_gputop.live.wait import Wait

            wait = Wait(is_final=partial(is_final, query=query), seconds=options.wait, read_seconds=_READ_SECONDS)
            return _with_explanation(session, query.selection, runner.wait(session, question, wait, progress_line))
        return _with_explanation(session, query.selection, runner.answer(session, question))

    try:
        judge_all = runner.on_each(judge)
        if options.wait:  # Its lines of progress take the place of a spinner.
            runner.printer.show(result := judge_all())
            return result.verdict.value
        return runner.printer.once(judge_all).verdict.value
    except GputopError as error:
        is_unknown = error.exit_code == Verdict.UNKNOWN.value
        if options.output in _REPORT_FORMATS or (is_unknown and not runner.printer.tabular):
            runner.printer.write_result(
                without_answer(error, ", ".join(session.name for session in runner.sessions.values()))
            )  # CI still gets its report.
        raise
