"""Warns of resources that look like GPUs, but that we are not sure enough of to count."""

from collections.abc import Iterator, Sequence

from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.resource_names import is_measure
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode


def uncounted_resource_warnings(nodes: Sequence[Node], pods: Sequence[Pod]) -> Iterator[ReportWarning]:
    """Warn of such resources. The answer is partial only if their pod or node has no GPUs that we do count."""
    users = [(node.uncounted_resources, node.advertises_gpus) for node in nodes if node.uncounted_resources]
    users += [
        (pod.gpu_request.uncounted_resources, bool(pod.gpu_request))
        for pod in pods
        if pod.gpu_request.uncounted_resources and not pod.finished
    ]
    uses = {(name, is_counted) for names, is_counted in users for name in names if not is_measure(name)}
    if names := sorted({name for name, _ in uses}):
        message = (
            f"resources that look like GPUs are not counted: {join_truncated(names)}. "
            f"To count one, add --gpu-resource {names[0]}."
        )
        yield ReportWarning(WarningCode.UNKNOWN_RESOURCE, message, partial=not all(counted for _, counted in uses))
