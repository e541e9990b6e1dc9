"""`idle`."""

import click

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.selectors import parse_selector


class IdleOptions(ClusterOptions, frozen=True, kw_only=True):
    selector: str
    owner: str | None
    idle_seconds: float
    below: float


@click.command(cls=flags.Command)
@flags.scope
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
@flags.owner
@flags.idleness
@flags.output(*flags.FORMATS)
@flags.label_columns
@flags.refresh
@flags.contexts
@flags.cluster
@pass_options(IdleOptions)
def idle(options: IdleOptions) -> int:
    """Jobs with idle GPUs, the most wasted GPU-hours first.

    \b
    Examples:
      kubectl gputop idle -A
      kubectl gputop idle -n research --for 4h --below 10
    """
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.idle import IdleList, IdleQuery, list_idle_jobs
    from kubectl_gputop.live.question import Question, on_history
    from kubectl_gputop.render.idle import IDLE
    from kubectl_gputop.rules.context import RuleOptions

    selector = parse_selector(options.selector)
    idleness = RuleOptions(idle_seconds=options.idle_seconds, idle_below_percent=options.below)

    def question(session: Session) -> Question[IdleList]:
        selection = Selection(namespace=session.namespace, job_selector=selector, owner=options.owner)
        query = IdleQuery(selection=selection, options=idleness)
        return on_history(query.snapshot_request(), list_idle_jobs, query)

    result = Runner(options, IDLE).run(question, idleness=idleness)
    return 3 if result and result.unknown_reasons else 0
