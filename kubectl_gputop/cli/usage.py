"""`usage`."""

import re
import time
from datetime import UTC, datetime

import click

from kubectl_gputop.accounting.prices import parse_prices
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.devices import IDLE_PERCENT
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.grouping import Grouping, parse_grouping
from kubectl_gputop.model.units import DAY, MINUTE

_DEFAULT_SECONDS = 7 * DAY
_MAX_DAYS = 400
_DATE = r"\d{4}-\d\d-\d\d"
_RFC_3339 = rf"{_DATE}[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)"


class UsageOptions(ClusterOptions, frozen=True, kw_only=True):
    since: float | None
    start: str | None
    end: str | None
    by: str | None
    owner: str | None
    price: tuple[str, ...]
    below: float

    def period(self, now: float) -> tuple[float, float]:
        if self.since and self.start:
            raise UsageError("give --since or --from, not both")
        end = _parse_time("--to", self.end) if self.end else now
        if end > now + MINUTE:
            raise UsageError(f"--to {self.end} is in the future")
        if self.end and re.fullmatch(_DATE, self.end):  # A date includes its day, as far as that has passed.
            end += DAY
        end = min(end, now)
        start = _parse_time("--from", self.start) if self.start else end - (self.since or _DEFAULT_SECONDS)
        if start >= end:
            raise UsageError(f"--from {self.start} is in the future" if start >= now else "--from must be before --to")
        if end - start > _MAX_DAYS * DAY:
            raise UsageError(f"the period may be at most {_MAX_DAYS} days")
        return start, end


def _parse_time(flag: str, text: str) -> float:
    try:
        if re.fullmatch(f"{_DATE}|{_RFC_3339}", text.upper()):
            moment = datetime.fromisoformat(text.upper())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{flag} takes a date like 2026-03-01 or a time like 2026-03-01T09:00:00Z, not {text!r}")


@click.command(cls=flags.Command)
@flags.scope
@click.option("--since", type=flags.Duration("1m"), help="The length of the period (7d).")
@click.option("--from", "start", metavar="TIME", help="Its start: an RFC 3339 time, or a date in UTC.")
@click.option("--to", "end", metavar="TIME", help="Its end (now). A date includes its day.")
@click.option("--by", metavar="FIELD", help="job, namespace, owner, model or label=KEY (namespace with -A, else job).")
@flags.owner
@click.option("--price", metavar="[MODEL=]PRICE", multiple=True, help="The price of a GPU-hour; repeatable.")
@click.option(
    "--below",
    type=flags.Percent(),
    default=str(IDLE_PERCENT),
    help=f"Idle means at or below this duty cycle ({IDLE_PERCENT}).",
)
@flags.output(*flags.FORMATS, "markdown", "html")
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
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.cli.terminal import progress_bar
    from kubectl_gputop.commands.usage import UsageQuery, read_usage
    from kubectl_gputop.render.usage import USAGE

    (start, end), prices = options.period(time.time()), parse_prices(options.price)
    grouping = parse_grouping(options.by, ("job", "namespace", "owner", "model")) if options.by else None
    session, printer = Session(options), Printer(USAGE, options)
    query = UsageQuery(
        start=start,
        end=end,
        context=session.client.context,
        namespace=session.namespace,
        grouping=grouping or Grouping("job" if session.namespace else "namespace"),
        owner=options.owner,
        owner_key=options.owner_key,
        prices=prices,
        idle_below_percent=options.below,
        gpu_resources=options.gpu_resource,
        with_timeline=options.output == "html",
    )
    request = SnapshotRequest(selection=Selection(namespace=session.namespace), with_namespaces=True)
    with session.collector(request) as collector, progress_bar("Reading the period") as progress:
        report = read_usage(collector.source, collector.inventory.state, collector.now, query, progress)
    printer.show(report)
    return 0
