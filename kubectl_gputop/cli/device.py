"""`device`."""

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
@flags.contexts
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
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.commands.device import DeviceList, as_fallback, list_devices
    from kubectl_gputop.commands.node import hardware_request
    from kubectl_gputop.live.question import Question, with_rules
    from kubectl_gputop.render.devices import DEVICES

    log = Log(options.log) if options.log else None
    runner = Runner(options, DEVICES, log.record if log else lambda result: result)
    node_names = tuple(name for names in options.nodes for name in names.split(","))

    def question(session: Session, refusal: HttpError | None = None) -> Question[DeviceList]:
        if refusal:
            selection = Selection(namespace=session.client.namespace)
        else:
            selection = Selection(namespace=session.namespace, node_names=node_names, with_nodes=not session.namespace)
        question = with_rules(hardware_request(selection), list_devices, selection)
        return question.then(partial(as_fallback, node_names, refusal.resource)) if refusal else question

    try:
        runner.run(question, has_keys=not log)  # Another view would leave a gap in the log.
    except HttpError as refusal:
        if options.namespace or options.all_namespaces or not _is_refusal(refusal):
            raise
        try:
            runner.run(partial(question, refusal=refusal), has_keys=not log)
        except HttpError as error:
            # The first refusal has the advice to name another namespace.
            raise (refusal if _is_refusal(error) else error) from None
    return 0


def _is_refusal(error: HttpError) -> bool:
    return is_forbidden(error, "pods") or is_forbidden(error, "nodes")
