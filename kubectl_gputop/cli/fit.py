"""`fit`."""

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.cli.terminal import say
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.selectors import parse_selector
from kubectl_gputop.model.units import MIB

_COUNT = click.IntRange(1, 1_000_000)


class FitOptions(ClusterOptions, frozen=True, kw_only=True):
    filename: str | None
    dry_run: str
    gpus: int | None
    pods: int
    cpu: str | None
    memory: str | None
    model: str | None
    node_selector: str

    def validate(self) -> None:
        from kubectl_gputop.discovery.resources import parse_quantity

        if self.all_namespaces:
            raise UsageError("a job starts in one namespace, so fit takes -n and not -A")
        job_flags = self.on_command_line & {"gpus", "pods", "cpu", "memory", "model", "node_selector"}
        if self.filename is not None and job_flags:
            raise UsageError(f"-f describes the whole job, so it does not go with --{min(job_flags).replace('_', '-')}")
        if self.dry_run == "server" and self.filename is None:
            raise UsageError("--dry-run=server needs a manifest: give -f")
        if self.gpus is None and (sizes := job_flags & {"pods", "cpu", "memory"}):
            raise UsageError(f"--{min(sizes)} needs --gpus")
        for flag, quantity in (("--cpu", self.cpu), ("--memory", self.memory)):
            try:
                parse_quantity("0" if quantity is None else quantity)
            except ValueError as error:
                raise UsageError(f"{flag}: {error}, such as 500m, 16 or 64Gi") from None
        if self.memory and 0 < parse_quantity(self.memory) < MIB:
            say(f"warning: --memory {self.memory} is under 1Mi, since it counts bytes. Gibibytes are written as 64Gi.")


@click.command(cls=flags.Command)
@click.option("-f", "--filename", metavar="FILE", help="Ask about the jobs in this manifest; - is stdin.")
@click.option(
    "--dry-run",
    type=click.Choice(["none", "client", "server"]),
    default="none",
    metavar="server",
    help="With -f: let the API server's admission answer. It stores nothing.",
)
@click.option("--gpus", type=_COUNT, metavar="N", help="Ask about a job with this many GPUs in each pod.")
@click.option("--pods", type=_COUNT, default=1, metavar="N", help="How many such pods must start together (1).")
@click.option("--cpu", metavar="QUANTITY", help="The CPU request of each pod.")
@click.option("--memory", metavar="QUANTITY", help="The memory request of each pod.")
@click.option("--model", metavar="TEXT", help="Only nodes whose GPU model has this text.")
@click.option("--node-selector", default="", metavar="LABELS", help="Only nodes with these labels.")
@flags.scope
@flags.output(*flags.FORMATS)
@flags.contexts
@flags.cluster
@pass_options(FitOptions)
def fit(options: FitOptions) -> int:
    """What you can get now, or whether a job would start.

    It exits 0 if the job would start, 1 if it would not, and 3 if it cannot tell. Nothing is created.

    \b
    Examples:
      kubectl gputop fit
      kubectl gputop fit --gpus 8 --pods 2 --model h100
      kubectl gputop fit -f job.yaml
    """
    from kubectl_gputop.analysis.snapshot import capacity_request
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.fit import FitQuery, FitReport, report_fit
    from kubectl_gputop.live.question import Question
    from kubectl_gputop.render.fit import FIT
    from kubectl_gputop.scheduling.submissions import SubmissionFile, read_submission_file

    selector, runner = parse_selector(options.node_selector), Runner(options, FIT)
    path, dry_run, file = options.filename, options.dry_run == "server", SubmissionFile()
    if path is not None:  # A bad file is refused before any login.
        file = read_submission_file(path, options.namespace, runner.first_session.resources, not dry_run)

    def question(session: Session) -> Question[FitReport]:
        query = FitQuery(
            file=file,
            dry_run=dry_run,
            namespace=session.namespace or session.client.namespace,
            resources=session.resources,
            gpus=options.gpus,
            pods=options.pods,
            cpu=options.cpu,
            memory=options.memory,
            model=options.model,
            node_selector=selector,
        )
        return Question(
            request=capacity_request(),
            function=lambda snapshot, collector, _: report_fit(snapshot, collector.lookups, query),
        )

    report = runner.once(question)
    if report.fits is None:
        return 3 if report.unchecked else 0
    return 0 if report.fits else 1
