"""`device`."""

from typing import Any

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.model.reports import Question


@click.command(cls=flags.Command)
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="Only this node's; repeatable.")
@flags.unused_scope
@flags.log
@flags.output(*flags.FORMATS, "pci-map")
@flags.refresh
@flags.cluster
def device(nodes: tuple[str, ...], **given: Any) -> None:
    """Every GPU and MIG slice in the cluster, with its holder.

    \b
    Examples:
      kubectl gputop device --node gpu-07
      kubectl gputop device -o pci-map
      kubectl gputop device --refresh --log gpus.csv
    """
    from kubectl_gputop.cli.log import Log
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.render import views

    names = tuple(name for listed in nodes for name in listed.split(","))
    question = Question(node_names=names, hardware=True, temperatures=True)
    Session(given).present(question, views.DEVICES, Log(given["log"]).record if given["log"] else lambda report: report)
