"""Amounts of resources: how the scheduler adds up a pod's containers, and how many GPUs that makes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from kubectl_gputop.model.resource_names import ResourceType
from kubectl_gputop.model.units import gibibytes, number

Amounts = dict[str, float]
"""Cores, bytes or devices, by resource name."""

ResourceTypeFn = Callable[[str], ResourceType | None]

K = TypeVar("K")


class GpuUnits(NamedTuple):
    """What a pod's GPU resources come to. `slots` are the units of a whole-GPU resource that go to sharing."""

    gpus: int
    shares: float
    slots: int


def effective_amounts(
    containers: Iterable[Mapping[K, float]], init_containers: Iterable[tuple[Mapping[K, float], bool]]
) -> dict[K, float]:
    """Return the most that a pod needs at one time, as the scheduler counts it.

    The init containers come in their order, each with whether it is a sidecar. A sidecar runs beside all later ones.
    """
    running: Counter[K] = Counter()
    peak: Counter[K] = Counter()
    for amounts, is_sidecar in init_containers:
        if is_sidecar:
            running.update(amounts)
        else:
            peak |= running + Counter(amounts)
    for amounts in containers:
        running.update(amounts)
    return dict(running | peak)


def count_gpus(
    containers: Iterable[Mapping[str, float]],
    init_containers: Iterable[tuple[Mapping[str, float], bool]],
    type_of: ResourceTypeFn,
) -> GpuUnits:
    """Count the GPUs and shares of a pod, from its containers as `effective_amounts` takes them."""
    units = effective_amounts(
        (_units(amounts, type_of) for amounts in containers),
        ((_units(amounts, type_of), is_sidecar) for amounts, is_sidecar in init_containers),
    )
    sums = dict.fromkeys(GpuUnits._fields, 0.0)
    for (unit, _), amount in units.items():
        sums[unit] += amount
    return GpuUnits(int(sums["gpus"]), round(sums["shares"], 6), int(sums["slots"]))


def _units(amounts: Mapping[str, float], type_of: ResourceTypeFn) -> dict[tuple[str, str], float]:
    """Convert one container's amounts. They stay apart by resource, since the scheduler compares each by itself."""
    types = {name: type_of(name) for name, amount in amounts.items() if amount > 0}
    is_sized = ResourceType.SIZE in types.values()
    units: dict[tuple[str, str], float] = {}
    for name, resource_type in types.items():
        amount = float(amounts[name])
        match resource_type:
            case ResourceType.GPU if is_sized:
                units["shares", name] = units["slots", name] = amount
            case ResourceType.GPU if amount.is_integer():
                units["gpus", name] = amount
            case ResourceType.GPU | ResourceType.SHARE:
                units["shares", name] = amount
            case ResourceType.PERCENT:
                units["shares", name] = amount / 100
    return {("shares", "implied"): 1} if is_sized and not units else units


def is_bytes(resource: str) -> bool:
    """Tell whether a resource is counted in bytes. A quota's `requests.` or `limits.` may stand before its name."""
    name = resource.removeprefix("requests.").removeprefix("limits.")
    return name.startswith(("memory", "ephemeral-storage", "hugepages-"))


def amount_text(resource: str, amount: float) -> str:
    return gibibytes(int(amount)) if is_bytes(resource) else number(amount)
