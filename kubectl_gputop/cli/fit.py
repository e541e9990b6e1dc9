"""`fit`."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.selectors import parse_selector

if TYPE_CHECKING:
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.model.lookups import Lookups
    from kubectl_gputop.scheduling.submissions import Submission

_COUNT = click.IntRange(1, 1_000_000)


class FitOptions(ClusterOptions, frozen=True, kw_only=True):
    """The flags of `fit`."""

    filename: str | None
    gpus: int | None
    pods: int
    cpu: str | None
    memory: str | None
    model: str | None
    node_selector: str

    def command_words(self) -> list[str]:
        return ["fit"]

    def validate(self) -> None:
        from kubectl_gputop.discovery.resources import parse_quantity

        if self.all_namespaces:
            raise UsageError("a job starts in one namespace, so fit takes -n and not -A")
        job_flags = self.on_command_line & {"gpus", "pods", "cpu", "memory", "model", "node_selector"}
        if self.filename is not None and job_flags:
            raise UsageError(f"-f describes the whole job, so it does not go with --{min(job_flags).replace('_', '-')}")
        if self.gpus is None and (sizes := job_flags & {"pods", "cpu", "memory"}):
            raise UsageError(f"--{min(sizes)} needs --gpus")
        for flag, quantity in (("--cpu", self.cpu), ("--memory", self.memory)):
            try:
                parse_quantity("0" if quantity is None else quantity)
            except ValueError as error:
                raise UsageError(f"{flag}: {error}, such as 500m, 16 or 64Gi") from None


@click.command(cls=flags.Command)
@click.option("-f", "--filename", metavar="FILE", help="Ask about the jobs in this manifest; - is stdin.")
@click.option("--gpus", type=_COUNT, metavar="N", help="Ask about a job with this many GPUs in each pod.")
@click.option("--pods", type=_COUNT, default=1, metavar="N", help="How many such pods must start together (1).")
@click.option("--cpu", metavar="QUANTITY", help="The CPU request of each pod.")
@click.option("--memory", metavar="QUANTITY", help="The memory request of each pod.")
@click.option("--model", metavar="TEXT", help="Only nodes whose GPU model has this text.")
@click.option("--node-selector", default="", metavar="LABELS", help="Only nodes with these labels.")
@flags.scope
@flags.output(*flags.FORMATS)
@flags.cluster
@pass_options(FitOptions)
def fit(options: FitOptions) -> int:
    """What you can get now, or whether a job would start.

    It exits 0 if the job would start, 1 if it would not, and 3 if it cannot tell. Nothing is submitted.

    \b
    Examples:
      kubectl gputop fit
      kubectl gputop fit --gpus 8 --pods 2 --model h100
      kubectl gputop fit -f job.yaml
    """
    from kubectl_gputop.analysis.snapshot import capacity_request
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.fit import FitQuery, FitReport, fit_flags, fit_manifest, survey
    from kubectl_gputop.render.fit import FIT

    selector, session = parse_selector(options.node_selector), Session(options)
    submissions = None if options.filename is None else _read_file(options.filename, options, session)
    query = FitQuery(
        namespace=session.namespace or session.client.namespace,
        resources=session.resources,
        gpus=options.gpus,
        pods=options.pods,
        cpu=options.cpu,
        memory=options.memory,
        model=options.model,
        node_selector=selector,
    )
    with session.collector(capacity_request()) as collector:

        def answer() -> FitReport:
            snapshot, lookups = collector.snapshot(), collector.lookups
            if submissions:
                return fit_manifest(snapshot, lookups, submissions(lookups, query.namespace))
            return fit_flags(snapshot, lookups, query) if query.gpus else survey(snapshot, lookups, query)

        report = Printer(FIT, options).once(answer)
    if report.fits is None:
        return 3 if report.unchecked else 0
    return 0 if report.fits else 1


def _read_file(path: str, options: FitOptions, session: "Session") -> "Callable[[Lookups, str], list[Submission]]":
    """Refuse a bad file before any login. Return a function that adds what only the cluster knows."""
    from kubectl_gputop.discovery.demands import DemandReader
    from kubectl_gputop.scheduling.manifests import ManifestError, read_manifests
    from kubectl_gputop.scheduling.submissions import read_submissions, with_runtime

    name, reader = "stdin" if path == "-" else path, DemandReader(session.resources)
    try:
        with click.open_file(path, "rb") as stream:
            manifests = read_manifests(stream)
        submissions = read_submissions(manifests, reader)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except ManifestError as error:
        raise UsageError(f"cannot use {name}: {error}") from None
    for submission in submissions:
        namespace = submission.namespace
        if namespace and not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", namespace):
            raise UsageError(f"cannot use {name}: {namespace!r} is not a namespace name")
        if namespace and options.namespace and namespace != options.namespace:
            raise UsageError(f"{submission.name} is in namespace {namespace}, and -n says {options.namespace}")
    return lambda lookups, default_namespace: [
        with_runtime(
            replace(submission, namespace=submission.namespace or default_namespace), manifests, lookups, reader
        )
        for submission in submissions
    ]
