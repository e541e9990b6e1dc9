"""`job` and `job NAME`."""

from contextlib import closing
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
    other_targets: tuple[str, ...]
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
        if self.label_columns and (self.target or self.by):
            raise UsageError("-L adds columns to the list of jobs: use it without a job's name and without --by")
        if self.other_targets and not self.since:
            raise UsageError("several jobs are compared over a period: kubectl gputop job A B --since 7d")
        for value, flag in ((self.instance, "--instance"), (self.refresh, "--refresh")):
            if self.other_targets and value:
                raise UsageError(f"{flag} takes one job, not several")

    def command_words(self) -> list[str]:
        return ["job", *filter(None, [self.target])]


@click.command(cls=flags.Command)
@click.argument("target", metavar="[[KIND/]NAME]", required=False)
@click.argument("other_targets", metavar="[NAME]...", nargs=-1)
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
@click.option("--since", type=flags.Duration("1m"), help="With NAME: its history. Several names are compared.")
@flags.output(*flags.FORMATS)
@flags.label_columns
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
      kubectl gputop job run-1 run-2 --since 7d
    """
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.job import JobHistory, JobList, JobQuery, list_jobs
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
    compared = [
        replace(selection, job_name=other_name, kind=other_kind or options.kind)
        for other_kind, other_name in map(split_target, options.other_targets)
    ]
    period_view = views.JOB_COMPARISON if compared else views.JOB_PERIOD
    printer = Printer(period_view if options.since else views.JOB_DETAIL if name else views.JOBS, options)
    # From the live screen, the user may open any job and any instance.
    browsing = options.refresh and printer.interactive and not options.since
    query = JobQuery(
        selection=replace(selection, job_name=None, kind=None, all_jobs=True) if compared else selection,
        instance=None if browsing else options.instance,
        shown_metrics=SENSORS if name or browsing else MetricNeeds() if options.output in (None, "name") else POWER,
    )
    request = replace(query.snapshot_request(), only_selected=True)
    with session.collector(request, watch=options.refresh) as collector:
        history = JobHistory(collector.source, query, options.since, options.gpu_resource) if options.since else None
        if options.refresh:
            from kubectl_gputop.cli.navigator import ClusterNavigator

            view = live_jobs(collector, query, history)
            with closing(ClusterNavigator(session, collector, view)) as navigator:
                printer.follow(lambda focus: in_order(view.frame(focus)), options.instance, navigator)
        elif history:
            printer.once(lambda: history.read(collector.snapshot(), [selection, *compared]))
        else:
            printer.once(lambda: in_order(list_jobs(collector.snapshot(), collector.history, query)))
    return 0


def _print_groups(session: "Session", options: JobOptions, selection: Selection, grouping: Grouping) -> int:
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.commands.job import group_jobs, groups_request
    from kubectl_gputop.commands.live import live_groups
    from kubectl_gputop.render.groups import GROUPS

    printer = Printer(GROUPS, options)
    with session.collector(groups_request(selection), watch=options.refresh) as collector:
        if options.refresh:
            printer.follow(live_groups(collector, selection, grouping).frame)
        else:
            printer.once(lambda: group_jobs(collector.snapshot(), collector.history, selection, grouping))
    return 0
