"""`wait`."""

import contextlib
import math
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options, split_target
from kubectl_gputop.cli.terminal import say
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.findings import Severity

if TYPE_CHECKING:
    from kubectl_gputop.commands.wait import WaitResult

# `kubectl apply` has just returned, but an operator may take a moment. A mistyped name must not wait for ever.
_APPEAR_SECONDS = 30


class WaitOptions(ClusterOptions, frozen=True, kw_only=True):
    target: str
    state: str
    fail_on: str | None
    timeout: float | None


def _progress_line(result: "WaitResult") -> str:
    # Their messages quote ages, so the codes stand in for them.
    codes = ", ".join(dict.fromkeys(warning.code for warning in result.header.warnings))
    return result.explanation.summary + (f" Not everything can be seen: {codes}." if codes else "")


@click.command(cls=flags.Command)
@click.argument("target", metavar="[KIND/]NAME")
@flags.scope
@click.option(
    "--for",
    "state",
    type=click.Choice(["finished", "running"]),
    default="finished",
    help="The state to wait for (finished).",
)
@click.option("--fail-on", type=click.Choice(["error", "warning"]), help="Also end at the first such finding.")
@click.option("--timeout", type=flags.Duration(), help="Give up after this long (never).")
@flags.output(*flags.FORMATS)
@flags.cluster
@pass_options(WaitOptions)
def wait(options: WaitOptions) -> int:
    """Wait until a job has finished, or runs.

    It exits 0 if so, 1 if the job fails or is deleted, and 3 if the time is up or it cannot tell.

    \b
    Examples:
      kubectl gputop wait llama -n nlp --for running
      kubectl gputop wait llama -n nlp --fail-on warning || notify-send 'llama needs you'
    """
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.commands.wait import JobWatch, Outcome, WaitQuery, WaitResult
    from kubectl_gputop.commands.why import explain_job, why_request
    from kubectl_gputop.live.question import Question
    from kubectl_gputop.live.wait import Wait
    from kubectl_gputop.render.explanations import WHY

    (kind, name), runner = split_target(options.target), Runner[WaitResult](options, WHY)  # type: ignore[arg-type]
    session = runner.first_session
    selection = Selection(namespace=session.namespace, job_name=name, kind=kind)
    failing = (Severity.ERROR, Severity(options.fail_on)) if options.fail_on else ()
    query = WaitQuery(selection=selection, until_running=options.state == "running", failing=failing)
    watch = JobWatch(query)
    question = Question(
        request=query.snapshot_request(),
        function=lambda snapshot, collector, evaluate: watch.judge(snapshot, collector.history, evaluate),
    )
    limits = Wait[WaitResult](
        is_final=lambda result: result.outcome is not Outcome.WAITING,
        seconds=math.inf if options.timeout is None else options.timeout,
        appear_seconds=_APPEAR_SECONDS,
    )
    result = runner.wait(session, question, limits, _progress_line)
    if result.outcome in (Outcome.FAILED, Outcome.WAITING):
        with contextlib.suppress(GputopError), session.collector(why_request(selection)) as collector:
            answer = explain_job(collector.snapshot(), collector.history, collector.lookups, selection)
            result = replace(result, header=answer.header, explanation=answer.explanation)
    if result.outcome is Outcome.WAITING:
        say(f"Timed out: {name} is not {options.state}.")
    runner.printer.show(result)
    return {Outcome.REACHED: 0, Outcome.WAITING: 3}.get(result.outcome, 1)
