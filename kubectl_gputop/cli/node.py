"""`node` and `node NAME`."""

from contextlib import closing

import click

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.samples import POWER, SENSORS, MetricNeeds
from kubectl_gputop.model.selectors import parse_selector


class NodeOptions(ClusterOptions, frozen=True, kw_only=True):
    """The flags of `node`."""

    names: tuple[str, ...]
    selector: str

    @property
    def namespaced(self) -> bool:
        return False

    def command_words(self) -> list[str]:
        return ["node", *self.names]


@click.command(cls=flags.Command)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only nodes with these labels.")
@flags.unused_scope
@flags.output(*flags.FORMATS)
@flags.label_columns
@flags.refresh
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
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.live import live_hardware
    from kubectl_gputop.commands.node import hardware_request, list_nodes
    from kubectl_gputop.render import views

    selection = Selection(
        node_names=tuple(name.removeprefix("node/") for name in options.names),
        node_selector=parse_selector(options.selector),
        with_nodes=True,
    )
    session, printer = Session(options), Printer(views.NODE_DETAIL if options.names else views.NODES, options)
    shows_devices = options.names or (options.refresh and printer.interactive)
    needs = SENSORS if shows_devices else POWER if printer.style.wide else MetricNeeds()
    with session.collector(hardware_request(selection, needs), watch=options.refresh) as collector:
        if options.refresh:
            from kubectl_gputop.cli.navigator import ClusterNavigator

            view = live_hardware(collector, list_nodes, selection)
            with closing(ClusterNavigator(session, collector, view)) as navigator:
                printer.follow(view.frame, navigator=navigator)
        else:
            printer.once(lambda: list_nodes(collector.snapshot(), collector.history, selection))
    return 0
