"""Sums and means over devices. What is unknown is left out, never taken for 0."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.pods import GpuCount

_FIELDS = {
    Metric.DUTY: "duty_percent",
    Metric.MEMORY_USED: "memory_used_bytes",
    Metric.MEMORY_TOTAL: "memory_total_bytes",
}


def add_parts(one: Device, other: Device) -> Device:
    """One device as two pods see it: their own parts add up, and the rest is common."""
    sums = {}
    for quantity in one.per_pod & other.per_pod:
        values = getattr(one, _FIELDS[quantity]), getattr(other, _FIELDS[quantity])
        sums[_FIELDS[quantity]] = None if None in values else sum(values)
    if sums.get("duty_percent"):
        sums["duty_percent"] = min(100, sums["duty_percent"] or 0)
    return replace(one, **sums) if sums else one


def distinct(devices: Iterable[Device]) -> list[Device]:
    by_key: dict[object, Device] = {}
    for device in devices:
        key = device.card, device.mig_instance
        by_key[key] = add_parts(by_key[key], device) if key in by_key else device
    return list(by_key.values())


def summarize(devices: Iterable[Device], silent: int = 0) -> Usage:
    """`silent` is how many more devices there should be."""
    unique = distinct(devices)
    duties = [device.duty_percent for device in unique if device.duty_percent is not None]
    used = [device.memory_used_bytes for device in unique if device.memory_used_bytes is not None]
    sizes = [device.memory_total_bytes for device in unique if device.memory_used_bytes is not None or not used]
    watts = {device.card: device.power_watts for device in unique if device.power_watts is not None}
    return Usage(
        math.fsum(duties) / len(duties) if duties else None,
        sum(used) if used else None,
        sum(filter(None, sizes)) if sizes and all(sizes) else None,
        math.fsum(watts.values()) if watts else None,
        len(duties),
        len(unique) + silent,
    )


def silent_devices(allocated: GpuCount, devices: tuple[Device, ...]) -> int:
    if any(device.shared for device in devices):
        return 0  # Several of its slots may be on one card.
    return max(0, allocated.gpus + math.ceil(allocated.shares) - len(devices))
