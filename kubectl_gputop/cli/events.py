"""`events`."""

import time

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import pass_options, split_target
from kubectl_gputop.cli.periods import PeriodOptions, period_flags
from kubectl_gputop.model.units import DAY


class EventsOptions(PeriodOptions, frozen=True, kw_only=True):
    node: str | None
    target: str | None
    by: str | None


@click.command(cls=flags.Command)
@flags.scope
@period_flags("24h")
@click.option("--node", metavar="NAME", help="Only this node, and the jobs that ran on it.")
@click.option("--for", "target", metavar="[KIND/]NAME", help="Only this job, with the times when it was idle or hung.")
@click.option("--by", type=click.Choice(["node"]), help="Rank the nodes by their incidents.")
@flags.output(*flags.FORMATS, "markdown")
@flags.contexts
@flags.cluster
@pass_options(EventsOptions)
def events(options: EventsOptions) -> int:
    """What happened to jobs, nodes and GPUs, deleted jobs included.

    Times are in UTC. With --node and without -n, it looks at all namespaces.

    \b
    Examples:
      kubectl gputop events -A --by node
      kubectl gputop events --node gpu-17 -o markdown
      kubectl gputop events --for llama -n nlp --since 3d
    """
    from kubectl_gputop.analysis.selection import Selection
    from kubectl_gputop.analysis.snapshot import SnapshotRequest
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.cli.terminal import progress_bar
    from kubectl_gputop.commands.events import EventsQuery, Timeline, read_events
    from kubectl_gputop.render.events import EVENTS, INCIDENTS

    (start, end), (kind, name) = options.period(time.time(), DAY), split_target(options.target)
    runner = Runner(options, INCIDENTS if options.by else EVENTS)

    def read(session: Session) -> Timeline:
        namespace = None if options.node and not (options.namespace or name) else session.namespace
        query = EventsQuery(
            start=start,
            end=end,
            context=session.client.context,
            namespace=namespace,
            node=options.node,
            job_name=name,
            kind=kind,
            gpu_resources=session.options.gpu_resource,
        )
        with session.collector(
            SnapshotRequest(selection=Selection(namespace=namespace), wants_nodes=True)
        ) as collector:
            return read_events(collector.source, collector.inventory.state, collector.now, query, progress)

    read_all = runner.on_each(read)
    with progress_bar("Reading the period") as progress:
        timeline = read_all()
    runner.printer.show(timeline)
    return 0
