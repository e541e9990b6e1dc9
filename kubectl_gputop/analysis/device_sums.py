"""Sums and means over devices. What is unknown is left out, never taken for 0."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, DeviceKey, Metric
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.pods import GpuCount

_FIELDS = {
    Metric.DUTY: "duty_percent",
    Metric.MEMORY_USED: "memory_used_bytes",
    Metric.MEMORY_TOTAL: "memory_total_bytes",
}


def _add_parts(first: Device, second: Device) -> Device:
    """Merge one device as two pods see it: their own parts add up, and the rest is common."""
    sums = {}
    for metric in first.per_pod & second.per_pod:
        values = getattr(first, _FIELDS[metric]), getattr(second, _FIELDS[metric])
        sums[_FIELDS[metric]] = None if None in values else sum(values)
    if sums.get("duty_percent"):
        sums["duty_percent"] = min(100, sums["duty_percent"] or 0)
    return replace(first, **sums) if sums else first


def distinct(devices: Iterable[Device]) -> list[Device]:
    by_key: dict[DeviceKey, Device] = {}
    for device in devices:
        key = device.card, device.mig_instance
        by_key[key] = _add_parts(by_key[key], device) if key in by_key else device
    return list(by_key.values())


def summarize(devices: Iterable[Device], unsampled: int = 0) -> Usage:
    """Add up the devices. `unsampled` is how many more there should be."""
    unique = distinct(devices)
    duties = [device.duty_percent for device in unique if device.duty_percent is not None]
    # One garbage sample spoils a mean, and puts it out of range.
    means = [mean for device in unique if (mean := device.recent_duty_percent) is not None and 0 <= mean <= 100]
    used = [device.memory_used_bytes for device in unique if device.memory_used_bytes is not None]
    sizes = [device.memory_total_bytes for device in unique if device.memory_used_bytes is not None or not used]
    watts = {device.card: device.power_watts for device in unique if device.power_watts is not None}
    return Usage(
        duty_percent=math.fsum(duties) / len(duties) if duties else None,
        recent_duty_percent=math.fsum(means) / len(means) if means else None,
        memory_used_bytes=sum(used) if used else None,
        memory_total_bytes=sum(filter(None, sizes)) if sizes and all(sizes) else None,
        power_watts=math.fsum(watts.values()) if watts else None,
        reporting=len(duties),
        expected=len(unique) + unsampled,
    )


def unsampled_devices(allocated: GpuCount, devices: tuple[Device, ...]) -> int:
    if any(device.shared for device in devices):
        return 0  # Several of its slots may be on one card.
    return max(0, allocated.gpus + math.ceil(allocated.shares) - len(devices))
