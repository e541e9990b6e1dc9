"""Fills in from the exporters' series what the user may not list, or what the nodes' labels do not say."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.exporter_pods import is_exporter_name
from kubectl_gputop.model.gpu_models import model_name
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.samples import DeviceSample, Metrics
from kubectl_gputop.model.scheduling import NodeFit
from kubectl_gputop.model.units import natural_order, pluralize


def _by_node(snapshot: Snapshot, metrics: Metrics | None) -> dict[str, list[DeviceSample]]:
    by_node = defaultdict(list)
    for sample in metrics.samples if metrics else ():
        if name := snapshot.node_names.resolve(sample.device.node, sample.exporter_pod) or sample.device.node:
            by_node[name].append(sample)
    return by_node


def _exported_model(samples: Sequence[DeviceSample]) -> str | None:
    return next(filter(None, (sample.device.model for sample in samples)), None)


def _is_held(sample: DeviceSample) -> bool:
    return sample.pod is not None and not is_exporter_name(sample.pod[1])


def with_exported_models(snapshot: Snapshot, lookups: Lookups) -> Sequence[Node]:
    """Return the nodes. One without a product label gets its exporter's name for the model, as in `node`."""
    nodes = snapshot.cluster.capacity.nodes or ()
    if all(node.model or not node.gpu_resources for node in nodes):
        return nodes
    by_node = _by_node(snapshot, lookups.gpu_samples(snapshot.cluster))
    return [replace(node, model=model_name(node.model, _exported_model(by_node[node.name]))) for node in nodes]


def estimate_free_gpus(snapshot: Snapshot, lookups: Lookups, gpus_per_pod: int) -> list[NodeFit]:
    """Count the cards whose series name no pod. That takes an exporter that names pods, and reports free cards."""
    metrics = lookups.gpu_samples(snapshot.cluster)
    if not (metrics and metrics.covers_free_gpus and any(map(_is_held, metrics.samples))):
        return []
    estimates = []
    for name, samples in sorted(_by_node(snapshot, metrics).items(), key=lambda entry: natural_order(entry[0])):
        free = len(
            {sample.device.card for sample in samples} - {sample.device.card for sample in samples if _is_held(sample)}
        )
        model, pods = model_name(None, _exported_model(samples)), free // gpus_per_pod
        obstacle = None if pods else f"{pluralize(free, 'GPU')} free"
        estimates.append(NodeFit(node=name, model=model, free_gpus=free, pods=pods, obstacle=obstacle))
    return estimates
