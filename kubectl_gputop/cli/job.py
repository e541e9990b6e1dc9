"""`job` and `job NAME`."""

from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options, split_target
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.grouping import Grouping, parse_grouping
from kubectl_gputop.model.samples import POWER, SENSORS, MetricNeeds
from kubectl_gputop.model.selectors import parse_selector

if TYPE_CHECKING:
    from kubectl_gputop.cli.session import Session


class JobOptions(ClusterOptions, frozen=True, kw_only=True):
    """The flags of `job`."""

    target: str | None
    selector: str
    owner: str | None
    by: str | None
    kind: str | None
    all_jobs: bool
    sort_by: str
    instance: str | None
    since: float | None

    def validate(self) -> None:
        for value, flag, example in ((self.instance, "--instance", "-i POD"), (self.since, "--since", "--since 6h")):
            if value and not self.target:
                raise UsageError(f"{flag} needs a job: kubectl gputop job NAME {example}")
        for value, flag in ((self.selector, "-l"), (self.owner, "--owner"), (self.by, "--by")):
            if self.target and value:
                raise UsageError(f"give a job's name or {flag}, not both")

    def command_words(self) -> list[str]:
        return ["job", *filter(None, [self.target])]


@click.command(cls=flags.Command)
@click.argument("target", metavar="[[KIND/]NAME]", required=False)
@flags.scope
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
@flags.owner
@click.option("--by", metavar="FIELD", help="Add up by owner, namespace, model or label=KEY.")
@click.option("-T", "--type", "kind", metavar="KIND", help="Only jobs of this kind, spelled as for kubectl.")
@click.option("--all", "all_jobs", is_flag=True, help="Also finished jobs, and training jobs without GPUs.")
@click.option(
    "--sort-by",
    type=click.Choice(["gpus", "duty", "memory", "age", "name"]),
    default="gpus",
    help="Largest first.",
)
@click.option("-i", "--instance", metavar="POD", help="With NAME: only this instance.")
@click.option("--since", type=flags.Duration("1m"), help="With NAME: each instance's history over this long.")
@flags.output(*flags.FORMATS)
@flags.refresh
@flags.cluster
@pass_options(JobOptions)
def job(options: JobOptions) -> int:
    """Jobs and their GPUs; with NAME, each instance's devices.

    \b
    Examples:
      kubectl gputop job -A --sort-by duty
      kubectl gputop job -A --by owner
      kubectl gputop job pytorchjob/llama -n nlp
      kubectl gputop job llama -n nlp -i llama-worker-5 --refresh
      kubectl gputop job llama -n nlp --since 6h
    """
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.job import JobList, JobQuery, list_jobs
    from kubectl_gputop.commands.live import live_jobs
    from kubectl_gputop.render import views
    from kubectl_gputop.render.jobs import sort_jobs

    def in_order(result: JobList) -> JobList:
        return replace(result, jobs=tuple(sort_jobs(result.jobs, options.sort_by)))

    (kind, name), selector = split_target(options.target), parse_selector(options.selector)
    grouping = parse_grouping(options.by, ("owner", "namespace", "model")) if options.by else None
    session = Session(options)
    selection = Selection(
        namespace=session.namespace,
        job_name=name,
        kind=kind or options.kind,
        job_selector=selector,
        owner=options.owner,
        all_jobs=options.all_jobs,
    )
    if grouping:
        return _print_groups(session, options, selection, grouping)
    printer = Printer(views.JOB_PERIOD if options.since else views.JOB_DETAIL if name else views.JOBS, options)
    # From the live screen, the user may open any job and any instance.
    browsing = options.refresh and printer.interactive and not options.since
    query = JobQuery(
        selection=selection,
        instance=None if browsing else options.instance,
        since_seconds=options.since,
        shown_metrics=SENSORS if name or browsing else MetricNeeds() if options.output in (None, "name") else POWER,
    )
    with session.collector(query.snapshot_request(), watch=options.refresh) as collector:
        if options.refresh:
            view = live_jobs(collector, query)
            printer.follow(lambda focus: in_order(view.frame(focus)), options.instance)
        else:
            printer.once(lambda: in_order(list_jobs(collector.snapshot(), collector.history, query)))
    return 0


def _print_groups(session: "Session", options: JobOptions, selection: Selection, grouping: Grouping) -> int:
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.commands.groups import group_jobs, groups_request
    from kubectl_gputop.commands.live import live_groups
    from kubectl_gputop.render.groups import GROUPS

    printer = Printer(GROUPS, options)
    with session.collector(groups_request(selection), watch=options.refresh) as collector:
        if options.refresh:
            printer.follow(live_groups(collector, selection, grouping).frame)
        else:
            printer.once(lambda: group_jobs(collector.snapshot(), collector.history, selection, grouping))
    return 0
