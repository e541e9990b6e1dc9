"""`doctor`."""

from typing import Any

import click

from kubectl_gputop.cli import flags


@click.command(cls=flags.Command)
@flags.scope
@flags.output("wide", "json", "yaml", "csv")
@flags.cluster
def doctor(**given: Any) -> int:
    """Each step from kubeconfig to a pod's sample, and how to mend it.

    \b
    Examples:
      kubectl gputop doctor -n nlp
      kubectl gputop doctor -A --prometheus-url https://prometheus.example.org
    """
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.collect.doctor import examine, unreachable
    from kubectl_gputop.model.errors import GputopError, UsageError
    from kubectl_gputop.render.checks import DOCTOR

    session, printer = Session(given), Printer(DOCTOR, given)
    try:
        cluster = session.cluster
    except UsageError:
        raise
    except GputopError as error:
        printer.show(unreachable(error))
        return 1
    report = printer.once(lambda: examine(cluster, session.namespace, session.source(), session.resources))
    return int(any(step.ok is False for step in report.steps))
