"""Reads what a node's labels say about its GPUs. They say it whether or not a device plugin is running."""

import re
from collections.abc import Mapping
from itertools import chain

Labels = Mapping[str, str]

_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "aliyun.accelerator/nvidia_name",
)
_COUNT_LABELS = (
    "nvidia.com/gpu.count",
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
    "aliyun.accelerator/nvidia_count",
)
# AMD's labeller puts the device id in the key, and the number of such cards in the value.
_AMD_COUNT_PREFIXES = ("amd.com/gpu.device-id.", "beta.amd.com/gpu.device-id.")
_PRESENCE_LABELS = (
    "nvidia.com/gpu.present",
    "amd.com/gpu.device-id",
    "amd.com/gpu.family",
    "kubernetes.azure.com/accelerator",
    "feature.node.kubernetes.io/amd-gpu",
    "feature.node.kubernetes.io/amd-vgpu",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
)
_REPLICA_LABELS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
# Amazon's accelerator label also names its own chips, which are not GPUs.
_NOT_A_GPU = re.compile(r"|0|false|none|.*(neuron|inferentia|trainium).*", re.IGNORECASE)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def model(labels: Labels) -> str | None:
    return next((labels[key] for key in _MODEL_LABELS if key in labels), None)


def gpu_count(labels: Labels) -> int | None:
    counts = (_number(labels.get(key, "")) for key in _COUNT_LABELS)
    amd_counts = (
        sum(_number(labels[key]) for key in labels if key.startswith(prefix)) for prefix in _AMD_COUNT_PREFIXES
    )
    return next(filter(None, chain(counts, amd_counts)), None)


def gpu_label(labels: Labels) -> str | None:
    """Return a label that says that the node has GPUs, as `key=value`."""
    # The GPU operator sets this when the cards are gone, and the other labels may outlive them.
    if labels.get("nvidia.com/gpu.present") == "false":
        return None
    amd_counts = (key for key in labels if key.startswith(_AMD_COUNT_PREFIXES))
    keys = (key for key in chain(_COUNT_LABELS, amd_counts, _MODEL_LABELS, _PRESENCE_LABELS) if key in labels)
    return next((f"{key}={labels[key]}" for key in keys if not _NOT_A_GPU.fullmatch(labels[key])), None)


def slots_per_card(labels: Labels) -> int:
    """Return how many times a time-sliced node advertises each card."""
    return max(1, *(_number(labels.get(key, "")) for key in _REPLICA_LABELS))


def serves_virtual_machines(labels: Labels) -> bool:
    return labels.get("nvidia.com/gpu.workload.config", "").startswith("vm-")


def device_plugin_is_off(labels: Labels) -> bool:
    """Whether the GPU operator was told to run no device plugin here, or has stopped it to change the MIG layout."""
    switches = labels.get("nvidia.com/gpu.deploy.operands"), labels.get("nvidia.com/gpu.deploy.device-plugin")
    return "false" in switches or labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting")
