"""`job` and `job NAME`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options, split_target
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.grouping import Grouping, parse_grouping
from kubectl_gputop.model.selectors import parse_selector

if TYPE_CHECKING:
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.live.question import Question
    from kubectl_gputop.render.views import View


class JobOptions(ClusterOptions, frozen=True, kw_only=True):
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
        split_target(self.target)
        parse_selector(self.selector)
        if self.label_columns and (self.target or self.by):
            raise UsageError("-L adds columns to the list of jobs: use it without a job's name and without --by")
        if self.target:
            self._validate_with_name()
        elif self.instance:
            raise UsageError("--instance needs a job: kubectl gputop job NAME -i POD")
        elif self.since:
            raise UsageError("--since needs a job: kubectl gputop job NAME --since 6h")

    def _validate_with_name(self) -> None:
        for value, flag in ((self.selector, "-l"), (self.owner, "--owner"), (self.by, "--by")):
            if value:
                raise UsageError(f"give a job's name or {flag}, not both")
        if self.other_targets and not self.since:
            raise UsageError("several jobs are compared over a period: kubectl gputop job A B --since 7d")
        if self.other_targets and (self.instance or self.refresh):
            raise UsageError(f"{'--instance' if self.instance else '--refresh'} takes one job, not several")

    def selection(self, namespace: str | None, target: str | None) -> Selection:
        kind, name = split_target(target)
        return Selection(
            namespace=namespace,
            job_name=name,
            kind=kind or self.kind,
            job_selector=parse_selector(self.selector),
            owner=self.owner,
            all_jobs=self.all_jobs,
        )


@click.command(cls=flags.Command)
@click.argument("target", metavar="[[KIND/]NAME]", required=False)
@click.argument("other_targets", metavar="[NAME]...", nargs=-1)
@flags.scope
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
@flags.owner
@click.option("--by", metavar="FIELD", help="Add up by owner, namespace, model, context or label=KEY.")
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
@flags.contexts
@flags.cluster
@pass_options(JobOptions)
def job(options: JobOptions) -> int:
    """Jobs and their GPUs; with NAME, one job's findings, plots and instances.

    \b
    Examples:
      kubectl gputop job -A --sort-by duty
      kubectl gputop job -A --by owner
      kubectl gputop job pytorchjob/llama -n nlp
      kubectl gputop job llama -n nlp -i llama-worker-5 --refresh
      kubectl gputop job llama -n nlp --since 6h
      kubectl gputop job run-1 run-2 --since 7d
    """
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.render.jobs import sort_jobs

    def in_order(result: Any) -> Any:
        """Jobs that are named stay in the order of their names."""
        return result if options.target else replace(result, jobs=sort_jobs(result.jobs, options.sort_by))

    grouping = parse_grouping(options.by, ("owner", "namespace", "model", "context")) if options.by else None
    runner = Runner(options, _view(options), in_order)
    # From the live screen, the user may open any job and any instance.
    instance = None if runner.printer.interactive and not options.since else options.instance
    has_plots = runner.printer.tabular and runner.printer.style.fits_screen
    runner.run(partial(_question, options, grouping, instance, has_plots), instance=options.instance)
    return 0


def _question(
    options: JobOptions, grouping: Grouping | None, instance: str | None, has_plots: bool, session: "Session"
) -> "Question[Any]":
    from kubectl_gputop.commands.job import JobHistory, JobQuery, group_jobs, groups_request, list_jobs
    from kubectl_gputop.live.question import on_history, with_rules

    selection = options.selection(session.namespace, options.target)
    if grouping:
        return on_history(groups_request(selection), partial(group_jobs, grouping=grouping), selection)
    others = [options.selection(selection.namespace, target) for target in options.other_targets]
    query = JobQuery(
        selection=replace(selection, job_name=None, kind=None, all_jobs=True) if others else selection,
        instance=instance,
        with_host_use=bool(options.target) and not (options.refresh or others),
        with_plots=has_plots and bool(options.target) and not (options.refresh or options.since),
    )
    question = with_rules(replace(query.snapshot_request(), only_selected=True), list_jobs, query)
    if not options.since:
        return question
    past = partial(JobHistory, query=query, seconds=options.since, gpu_resources=session.options.gpu_resource)
    if options.refresh:
        return replace(question, periods=lambda snapshot, source, job: past(source).periods(snapshot, job))
    named = [selection, *others]
    return replace(question, function=lambda snapshot, collector, _: past(collector.history).read(snapshot, named))


def _view(options: JobOptions) -> "View[Any]":
    if options.by:
        from kubectl_gputop.render.groups import GROUPS

        return GROUPS
    if options.since:
        from kubectl_gputop.render.periods import JOB_COMPARISON, JOB_PERIOD

        return JOB_COMPARISON if options.other_targets else JOB_PERIOD
    from kubectl_gputop.render.job_detail import JOB_DETAIL
    from kubectl_gputop.render.jobs import JOBS

    return JOB_DETAIL if options.target else JOBS
