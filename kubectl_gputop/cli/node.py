"""`node` and `node NAME`."""

from typing import Any

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.model.reports import Question
from kubectl_gputop.model.selectors import parse_selector


@click.command(cls=flags.Command)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only nodes with these labels.")
@flags.unused_scope
@flags.output(*flags.FORMATS)
@flags.refresh
@flags.cluster
def node(names: tuple[str, ...], **given: Any) -> None:
    """GPUs by node; with names, their devices and holders.

    \b
    Examples:
      kubectl gputop node
      kubectl gputop node -l nvidia.com/gpu.product=NVIDIA-L40S
      kubectl gputop node gpu-07
    """
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.render import views

    question = Question(
        node_names=tuple(name.removeprefix("node/") for name in names),
        node_selector=parse_selector(given["selector"]),
        hardware=True,
        temperatures=bool(names),
        power=bool(names) or given["output"] == "wide",
    )
    Session(given).present(question, views.NODE_DETAIL if names else views.NODES)
