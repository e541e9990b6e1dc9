"""`device`."""

from collections.abc import Callable
from functools import partial

import click

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options
from kubectl_gputop.model.errors import HttpError, is_forbidden


class DeviceOptions(ClusterOptions, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    log: str | None

    @property
    def namespaced(self) -> bool:
        """Whether `-n` was given. The context's namespace comes second, since an administrator's holds no GPUs."""
        return bool(self.namespace)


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
    from kubectl_gputop.cli.log import Log
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.commands.device import DeviceList, as_fallback, list_devices
    from kubectl_gputop.commands.node import hardware_request
    from kubectl_gputop.live.question import with_rules
    from kubectl_gputop.render.devices import DEVICES

    runner, log = Runner(options, DEVICES), Log(options.log) if options.log else None
    node_names = tuple(name for names in options.nodes for name in names.split(","))

    def show(selection: Selection, change: Callable[[DeviceList], DeviceList] = lambda result: result) -> None:
        question = with_rules(hardware_request(selection), list_devices, selection)
        runner.run(question.then(change), record=log.record if log else None)

    namespace = runner.session.namespace
    try:
        show(Selection(namespace=namespace, node_names=node_names, with_nodes=not namespace))
    except HttpError as refusal:
        if options.namespace or options.all_namespaces or not _is_refusal(refusal):
            raise
        try:
            show(
                Selection(namespace=runner.session.client.namespace), partial(as_fallback, node_names, refusal.resource)
            )
        except HttpError as error:
            # The first refusal has the advice to name another namespace.
            raise (refusal if _is_refusal(error) else error) from None
    return 0


def _is_refusal(error: HttpError) -> bool:
    return is_forbidden(error, "pods") or is_forbidden(error, "nodes")
