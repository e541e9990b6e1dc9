"""Counts the GPUs in a pod's requests, as kube-state-metrics spells them."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.model.amounts import count_gpus
from kubectl_gputop.model.resource_names import RESOURCES, ResourceType, model_type

Containers = Mapping[str, Mapping[str, float]]
"""For each container, the amount of each resource."""

_KNOWN = tuple((re.sub(r"\\\.|[/-]", "_", pattern), resource_type) for pattern, resource_type in RESOURCES)
_VENDOR = r"(nvidia|amd)_com_(.+)"


def sanitised(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


def resource_matcher(extra: Sequence[str]) -> str:
    others = [pattern for pattern, _ in _KNOWN if not re.match(_VENDOR, pattern)]
    return f"resource=~{promql.quote('|'.join((_VENDOR, *others, *map(sanitised, extra))))}"


@lru_cache(maxsize=256)
def resource_type(name: str, extra: tuple[str, ...]) -> ResourceType | None:
    if known := next((known for pattern, known in _KNOWN if re.fullmatch(pattern, name)), None):
        return known
    if name in map(sanitised, extra):
        return ResourceType.GPU
    if not (match := re.fullmatch(_VENDOR, name)):
        return None
    device = re.sub(r"(\dg)-(\d+gb)", r"\1.\2", match[2].replace("_", "-"))
    return model_type(f"{match[1]}.com/{device}")


def count_requests(
    containers: Containers, init_containers: Containers, sidecars: Collection[str], extra: tuple[str, ...]
) -> tuple[float, float]:
    """Count a pod's GPUs and shares. The series have no order, so sidecars are taken to start first, as is usual."""
    ordered = sorted(init_containers, key=lambda name: name not in sidecars)
    init_amounts = ((init_containers[name], name in sidecars) for name in ordered)
    units = count_gpus(containers.values(), init_amounts, lambda name: resource_type(name, extra))
    return units.gpus, units.shares
