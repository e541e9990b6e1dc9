"""`doctor`."""

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.errors import GputopError, UsageError


@click.command(cls=flags.Command)
@flags.scope
@flags.output("wide", "json", "yaml", "csv")
@flags.cluster
@pass_options(ClusterOptions)
def doctor(options: ClusterOptions) -> int:
    """Each step from kubeconfig to a pod's sample, and how to fix it.

    \b
    Examples:
      kubectl gputop doctor -n nlp
      kubectl gputop doctor -A --prometheus-url https://prometheus.example.org
    """
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.collect.informer_factory import InformerFactory
    from kubectl_gputop.commands.doctor import run_doctor, without_cluster
    from kubectl_gputop.render.doctor import DOCTOR

    session, printer = Session(options), Printer(DOCTOR, options)
    try:
        factory = InformerFactory(session.client)
    except UsageError:
        raise
    except GputopError as error:
        printer.show(without_cluster(error))
        return 1
    report = printer.once(lambda: run_doctor(factory, session.namespace, session.source(factory), session.resources))
    return int(any(step.ok is False for step in report.steps))
