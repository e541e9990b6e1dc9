"""`idle`."""

from contextlib import closing

import click

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.samples import POWER, SENSORS, MetricNeeds
from kubectl_gputop.model.selectors import parse_selector
from kubectl_gputop.rules.context import RuleOptions


class IdleOptions(ClusterOptions, frozen=True, kw_only=True):
    """The flags of `idle`."""

    selector: str
    owner: str | None
    idle_seconds: float
    below: float

    def command_words(self) -> list[str]:
        return ["idle"]


@click.command(cls=flags.Command)
@flags.scope
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
@flags.owner
@flags.idleness
@flags.output(*flags.FORMATS)
@flags.label_columns
@flags.refresh
@flags.cluster
@pass_options(IdleOptions)
def idle(options: IdleOptions) -> int:
    """Jobs with idle GPUs, the most wasted GPU-hours first.

    \b
    Examples:
      kubectl gputop idle -A
      kubectl gputop idle -n research --for 4h --below 10
    """
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.idle import IdleQuery, list_idle_jobs
    from kubectl_gputop.commands.live import live_idle_jobs
    from kubectl_gputop.render import views

    selector, session, printer = parse_selector(options.selector), Session(options), Printer(views.IDLE, options)
    query = IdleQuery(
        selection=Selection(namespace=session.namespace, job_selector=selector, owner=options.owner),
        options=RuleOptions(idle_seconds=options.idle_seconds, idle_below_percent=options.below),
        shown_metrics=SENSORS
        if options.refresh and printer.interactive
        else MetricNeeds()
        if printer.tabular
        else POWER,
    )
    with session.collector(query.snapshot_request(), watch=options.refresh) as collector:
        if options.refresh:
            from kubectl_gputop.cli.navigator import ClusterNavigator

            view = live_idle_jobs(collector, query)
            with closing(ClusterNavigator(session, collector, view, query.options)) as navigator:
                printer.follow(view.frame, navigator=navigator)
            return 0
        result = printer.once(lambda: list_idle_jobs(collector.snapshot(), collector.history, query))
    return 3 if result.unknown_reasons else 0
