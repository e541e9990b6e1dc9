"""`usage`."""

import time

import click

from kubectl_gputop.accounting.prices import parse_prices
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import pass_options
from kubectl_gputop.cli.periods import PeriodOptions, period_flags
from kubectl_gputop.model.devices import IDLE_PERCENT
from kubectl_gputop.model.grouping import Grouping, parse_grouping
from kubectl_gputop.model.units import DAY


class UsageOptions(PeriodOptions, frozen=True, kw_only=True):
    by: str | None
    owner: str | None
    price: tuple[str, ...]
    below: float


@click.command(cls=flags.Command)
@flags.scope
@period_flags("7d")
@click.option("--by", metavar="FIELD", help="job, namespace, owner, model, context or label=KEY (namespace with -A).")
@flags.owner
@click.option("--price", metavar="[MODEL=]PRICE", multiple=True, help="The price of a GPU-hour; repeatable.")
@click.option(
    "--below",
    type=flags.Percent(),
    default=str(IDLE_PERCENT),
    help=f"Idle means at or below this duty cycle ({IDLE_PERCENT}).",
)
@flags.output(*flags.FORMATS, "markdown", "html")
@flags.contexts
@flags.cluster
@pass_options(UsageOptions)
def usage(options: UsageOptions) -> int:
    """Past GPU-hours, waste and cost, deleted jobs included.

    \b
    Examples:
      kubectl gputop usage -A --by owner --price H100=4 --price L40S=1.1
      kubectl gputop usage -n nlp --since 30d
      kubectl gputop usage -A --from 2026-03-01 --to 2026-03-31 -o html > march.html
    """
    from kubectl_gputop.analysis.selection import Selection
    from kubectl_gputop.analysis.snapshot import SnapshotRequest
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.cli.terminal import progress_bar
    from kubectl_gputop.commands.usage import UsageQuery, UsageReport, read_usage
    from kubectl_gputop.render.usage import USAGE

    (start, end), prices = options.period(time.time(), 7 * DAY), parse_prices(options.price)
    grouping = parse_grouping(options.by, ("job", "namespace", "owner", "model", "context")) if options.by else None
    runner = Runner(options, USAGE)

    def read(session: Session) -> UsageReport:
        query = UsageQuery(
            start=start,
            end=end,
            context=session.client.context,
            namespace=session.namespace,
            grouping=grouping or Grouping("job" if session.namespace else "namespace"),
            owner=options.owner,
            owner_key=session.options.owner_key,
            prices=prices,
            idle_below_percent=options.below,
            gpu_resources=session.options.gpu_resource,
            with_timeline=options.output == "html",
        )
        request = SnapshotRequest(
            selection=Selection(namespace=session.namespace), with_namespaces=True, wants_nodes=True
        )
        with session.collector(request) as collector:
            return read_usage(collector.source, collector.inventory.state, collector.now, query, progress)

    read_all = runner.on_each(read)
    with progress_bar("Reading the period") as progress:
        report = read_all()
    runner.printer.show(report)
    return 0
