"""`doctor`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.cli.terminal import say, spinner, start_logging
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.units import duration

if TYPE_CHECKING:
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.doctor import DoctorReport


class DoctorOptions(ClusterOptions, frozen=True, kw_only=True):
    bundle: Path | None


@click.command(cls=flags.Command)
@flags.scope
@click.option(
    "--bundle",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a .tar.gz for a bug report, with the objects and series that gputop reads.",
)
@flags.output("wide", "json", "yaml", "csv")
@flags.cluster
@pass_options(DoctorOptions)
def doctor(options: DoctorOptions) -> int:
    """Each step from kubeconfig to a pod's sample, and how to fix it.

    \b
    Examples:
      kubectl gputop doctor -n nlp
      kubectl gputop doctor -A --prometheus-url https://prometheus.example.org
      kubectl gputop doctor -n nlp --bundle gputop.tar.gz
    """
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.collect.informer_factory import InformerFactory
    from kubectl_gputop.commands.doctor import run_doctor, without_cluster
    from kubectl_gputop.render.doctor import DOCTOR

    start_logging(options)
    session, printer = Session(options), Printer(DOCTOR, options)
    try:
        factory = InformerFactory(session.client)
    except UsageError:
        raise
    except GputopError as error:
        printer.show(report := without_cluster(error))
    else:
        report = printer.once(
            lambda: run_doctor(factory, session.namespace, session.source(factory), session.resources)
        )
    if options.bundle:
        _write_bundle(options.bundle, session, report)
    return int(any(step.ok is False for step in report.steps))


def _write_bundle(path: Path, session: "Session", report: "DoctorReport") -> None:
    from kubectl_gputop.analysis.selection import Selection
    from kubectl_gputop.analysis.snapshot import SnapshotRequest
    from kubectl_gputop.bundle.writer import BundleWriter, refuse_if_too_large
    from kubectl_gputop.render.doctor import DOCTOR

    with spinner("Writing the bundle"), contextlib.ExitStack() as stack:
        try:
            selection = Selection(namespace=session.namespace, with_nodes=not session.namespace)
            collector = stack.enter_context(session.collector(SnapshotRequest(selection=selection)))
            refuse_if_too_large(collector.snapshot().state, session.namespace)
        except UsageError:
            raise
        except GputopError:  # The steps say why.
            collector = None
        try:
            with path.open("wb") as file:
                contents = BundleWriter(file).write(DOCTOR.document(report), collector)
                megabytes = file.tell() / 1e6
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
    objects = "".join(f"{count:,} {resource}, " for resource, count in contents.objects.items())
    period = f"the last {duration(contents.seconds)}" + (
        ", cut short to keep it small" if contents.is_shortened else ""
    )
    say(f"Wrote {path} ({megabytes:.1f} MB): these steps, {objects}and {contents.series:,} series of {period}.")
    for problem in contents.problems:
        say(f"warning: the bundle is partial: {problem}")
    say("It has the names and labels of jobs, nodes and owners, and no credentials, logs, arguments or environment.")
