"""`node` and `node NAME`."""

import click

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.selectors import parse_selector


class NodeOptions(ClusterOptions, frozen=True, kw_only=True):
    names: tuple[str, ...]
    selector: str

    @property
    def namespaced(self) -> bool:
        return False


@click.command(cls=flags.Command)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only nodes with these labels.")
@flags.unused_scope
@flags.output(*flags.FORMATS)
@flags.label_columns
@flags.refresh
@flags.contexts
@flags.cluster
@pass_options(NodeOptions)
def node(options: NodeOptions) -> int:
    """GPUs by node; with names, their devices and holders.

    \b
    Examples:
      kubectl gputop node
      kubectl gputop node -l nvidia.com/gpu.product=NVIDIA-L40S
      kubectl gputop node gpu-07
    """
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.commands.node import hardware_request, list_nodes
    from kubectl_gputop.live.question import with_rules
    from kubectl_gputop.render.nodes import NODE_DETAIL, NODES

    selection = Selection(
        node_names=tuple(name.removeprefix("node/") for name in options.names),
        node_selector=parse_selector(options.selector),
        with_nodes=True,
    )
    Runner(options, NODE_DETAIL if options.names else NODES).run(
        lambda session: with_rules(hardware_request(selection), list_nodes, selection)
    )
    return 0
