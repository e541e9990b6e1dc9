"""`check`."""

import time
from collections.abc import Callable
from typing import Any

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.job import split_name
from kubectl_gputop.model.errors import GputopError, ReportWarning, UsageError
from kubectl_gputop.model.findings import RULE_IDS, RuleOptions, Severity, Verdict
from kubectl_gputop.model.reports import Purpose, Question, Report
from kubectl_gputop.model.selectors import parse_selector

_POLL_SECONDS = 2
# Waiting mends none of these.
_LASTING = ("gpu-xid", "gpu-memory-error")


def _rule_ids(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> frozenset[str]:
    ids = frozenset(name.strip() for listed in values for name in listed.split(","))
    if unknown := sorted(ids - set(RULE_IDS)):
        raise click.BadParameter(f"no rule is called {unknown[0]!r}. The ids are {', '.join(RULE_IDS)}.")
    return ids


@click.command(cls=flags.Command)
@click.argument("target", metavar="[[KIND/]NAME]", required=False)
@flags.scope
@click.option(
    "--fail-on", type=click.Choice(["error", "warning"]), default="error", help="The least severity that fails (error)."
)
@click.option("--only", metavar="ID", multiple=True, callback=_rule_ids, help="Apply only this rule; repeatable.")
@click.option("--skip", metavar="ID", multiple=True, callback=_rule_ids, help="Leave this rule out; repeatable.")
@flags.idleness
@click.option("--min-gpus", type=click.IntRange(0), metavar="N", help="Fail if the cluster has fewer GPUs.")
@click.option("--node-selector", default="", metavar="LABELS", help="Only these nodes, and the jobs on them.")
@click.option("--allow-empty", is_flag=True, help="Pass when there is nothing to examine.")
@click.option("--min-duty", type=flags.Percent(), help="Fail unless each of the job's GPUs holds this for a minute.")
@click.option("--wait", type=flags.Duration(), default="0s", help="Give it this long to pass.")
@flags.output("wide", "json", "yaml", "csv", "name", "junit")
@flags.cluster
def check(target: str | None, **given: Any) -> int:
    """Findings, and an exit code for CI.

    It exits 0 if all is well, 1 if not, and 3 if it could not tell.

    \b
    Examples:
      kubectl gputop check -A --fail-on warning -o junit
      kubectl gputop check whisper -n speech --min-duty 50 --wait 10m
    """
    from kubectl_gputop.cli.output import Printer, write
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.render.checks import CHECK
    from kubectl_gputop.render.views import render

    kind, name = split_name(target)
    criteria = _criteria(given, name)
    nodes = parse_selector(given["node_selector"])
    session, printer = Session(given), Printer(CHECK, given)
    try:
        namespace = session.namespace
        question = Question(
            namespace,
            name,
            kind,
            node_selector=nodes,
            hardware=not (namespace or name),
            criteria=criteria,
            purpose=Purpose.CHECK,
        )
        collector = session.collector(question, live=given["wait"] > 0)
        return printer.once(lambda: _until_known(collector.report, criteria, given["wait"])).verdict.value
    except GputopError as error:
        # CI still gets its report.
        if given["output"] == "junit" or (error.exit_code == Verdict.UNKNOWN.value and not printer.tabular):
            blind = Report(time.time(), warnings=(ReportWarning("no-cluster", str(error)),), doubts=(str(error),))
            write(render(CHECK, blind, given["output"], printer.style))
        raise


def _criteria(given: dict[str, Any], name: str | None) -> RuleOptions:
    if given["min_duty"] is not None and not name:
        raise UsageError("--min-duty needs a job: kubectl gputop check NAME --min-duty PCT")
    # A threshold that was given is meant to be checked.
    implied = {"job-low-duty": given["min_duty"], "gpu-missing": given["min_gpus"]}
    asked = frozenset(rule_id for rule_id, value in implied.items() if value is not None)
    only = given["only"] and given["only"] | asked
    if both := sorted(given["skip"] & (only | asked)):
        raise UsageError(f"--skip names {both[0]}, which another flag asks for")
    return RuleOptions(
        given["idle_seconds"],
        given["below"],
        given["min_gpus"],
        given["min_duty"],
        only,
        given["skip"],
        Severity(given["fail_on"]),
        given["allow_empty"],
    )


def _until_known(produce: Callable[[], Report], criteria: RuleOptions, seconds: float) -> Report:
    deadline = time.monotonic() + seconds
    while not _is_final(report := produce(), criteria) and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(_POLL_SECONDS, left))
    return report


def _is_final(report: Report, criteria: RuleOptions) -> bool:
    if report.verdict is Verdict.PASSED:
        return True
    if any(one.id in _LASTING and one.severity in report.failing for one in report.findings):
        return True
    if criteria.min_duty_percent is None or report.stale:
        return False
    shown = any(one.id == "job-low-duty" and one.status == "passed" for one in report.checks)
    return shown or all(job.finished or not job.uses_gpus for job in report.jobs)
