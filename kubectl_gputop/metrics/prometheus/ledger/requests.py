"""Counts the GPUs in a pod's requests, as kube-state-metrics spells them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from kubectl_gputop.metrics.prometheus import promql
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
    """The GPUs and shares of all containers that run together, or of the largest init container if more."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for amounts in containers.values():
        running.update(_units(amounts, extra))
    for name, amounts in init_containers.items():
        if name in sidecars:
            running.update(_units(amounts, extra))
        else:
            peak |= Counter(_units(amounts, extra))
    total = running | peak
    return total["gpus"], total["shares"]


def _units(amounts: Mapping[str, float], extra: tuple[str, ...]) -> dict[str, float]:
    typed = [(resource_type(name, extra), amount) for name, amount in amounts.items() if amount > 0]
    is_sized = any(kind is ResourceType.SIZE for kind, _ in typed)
    units = {"gpus": 0.0, "shares": 0.0}
    for kind, amount in typed:
        if kind is ResourceType.GPU and not is_sized and amount.is_integer():
            units["gpus"] += amount
        elif kind in (ResourceType.GPU, ResourceType.SHARE):
            units["shares"] += amount
        elif kind is ResourceType.PERCENT:
            units["shares"] += amount / 100
    return {"shares": 1} if is_sized and not any(units.values()) else units
