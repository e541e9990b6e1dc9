"""`device`."""

from contextlib import closing

import click

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.samples import SENSORS


class DeviceOptions(ClusterOptions, frozen=True, kw_only=True):
    """The flags of `device`."""

    nodes: tuple[str, ...]
    log: str | None

    @property
    def namespaced(self) -> bool:
        """A context's namespace does not count, since an administrator's usually holds no GPUs."""
        return bool(self.namespace)

    def command_words(self) -> list[str]:
        return ["device"]


@click.command(cls=flags.Command)
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="Only this node's; repeatable.")
@click.option("-n", "--namespace", metavar="NAME", help="Only the devices that this namespace's pods hold.")
@click.option("-A", "--all-namespaces", is_flag=True, hidden=True)
@flags.log
@flags.output(*flags.FORMATS, "pci-map")
@flags.refresh
@flags.cluster
@pass_options(DeviceOptions)
def device(options: DeviceOptions) -> int:
    """Every GPU and MIG slice in the cluster, with its holder.

    \b
    Examples:
      kubectl gputop device --node gpu-07
      kubectl gputop device -o pci-map
      kubectl gputop device --refresh --log gpus.csv
    """
    from kubectl_gputop.cli.log import open_log
    from kubectl_gputop.cli.output import Printer
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.device import list_devices
    from kubectl_gputop.commands.live import live_hardware
    from kubectl_gputop.commands.node import hardware_request
    from kubectl_gputop.render import views

    session, printer, record = Session(options), Printer(views.DEVICES, options), open_log(options.log)
    selection = Selection(
        namespace=session.namespace,
        node_names=tuple(name for names in options.nodes for name in names.split(",")),
        with_nodes=not session.namespace,
    )
    with session.collector(hardware_request(selection, SENSORS), watch=options.refresh) as collector:
        if options.refresh:
            from kubectl_gputop.cli.navigator import ClusterNavigator

            view = live_hardware(collector, list_devices, selection)
            with closing(ClusterNavigator(session, collector, view)) as navigator:
                # Another view would leave a gap in the log.
                printer.follow(lambda focus: record(view.frame(focus)), navigator=None if options.log else navigator)
        else:
            printer.once(lambda: record(list_devices(collector.snapshot(), collector.history, selection)))
    return 0
