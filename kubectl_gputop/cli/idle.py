"""`idle`."""

from typing import Any

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.model.findings import RuleOptions
from kubectl_gputop.model.reports import Purpose, Question
from kubectl_gputop.model.selectors import parse_selector


@click.command(cls=flags.Command)
@flags.scope
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
@flags.idleness
@flags.output(*flags.FORMATS)
@flags.refresh
@flags.cluster
def idle(**given: Any) -> int:
    """Jobs with idle GPUs, the most wasted GPU-hours first.

    \b
    Examples:
      kubectl gputop idle -A
      kubectl gputop idle -n research --for 4h --below 10
    """
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.render import views

    selector, session = parse_selector(given["selector"]), Session(given)
    criteria = RuleOptions(given["idle_seconds"], given["below"])
    question = Question(session.namespace, selector=selector, power=False, criteria=criteria, purpose=Purpose.IDLE)
    report = session.present(question, views.IDLE)
    return 3 if report and report.doubts else 0
