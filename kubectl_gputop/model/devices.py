"""GPUs and what was measured on them."""

import re
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct

RECENT_SECONDS = 600
IDLE_PERCENT = 5
"""A device whose duty cycle is at most this is idle, unless the user gives another threshold."""
SPIN_DUTY_PERCENT = 95
SPIN_ACTIVITY_PERCENT = 1
"""A GPU that waits in a collective has at least that duty, and at most this memory activity."""

PodKey = tuple[str, str]
"""Namespace and name."""

DeviceKey = tuple[str, int | None]
"""The card, and the MIG instance if the device is a slice."""


class Metric(StrEnum):
    """What can be measured on a GPU, whatever an exporter calls it."""

    DUTY = "duty"
    ENGINE = "engine"
    TENSOR = "tensor"
    MEMORY_USED = "memory_used"
    MEMORY_FREE = "memory_free"
    MEMORY_RESERVED = "memory_reserved"
    MEMORY_TOTAL = "memory_total"
    POWER = "power"
    TEMPERATURE = "temperature"
    FAN = "fan"
    MEMORY_ACTIVITY = "memory_activity"
    """The share of time in which memory was read or written, in percent. It does not say how full the memory is."""
    DRAM_ACTIVITY = "dram_activity"
    """The profiler's measure of the same, in percent."""
    SM_CLOCK = "sm_clock"
    """In MHz."""
    CLOCK_EVENTS = "clock_events"
    """NVML's bit mask of the reasons why the clocks are held down."""
    THROTTLE_REASONS = "throttle_reasons"
    """The same mask under its older name. Sources answer for CLOCK_EVENTS from it."""
    ENERGY = "energy"
    """A counter in the exporter's own unit. It shows that the exporter is alive, and its rate gives past power."""
    HEALTHY = "healthy"
    """1 or 0, by the exporter's own judgement."""
    XID = "xid"
    REMAP_FAILED = "remap_failed"
    UNCORRECTABLE_ROWS = "uncorrectable_rows"
    UNCORRECTABLE_ECC = "uncorrectable_ecc"


class Holder(Struct, frozen=True, gc=False):
    """Who holds a device: a pod and its job, or outside Kubernetes a user and a job id."""

    namespace: str | None = None
    pod: str | None = None
    job: str | None = None
    user: str | None = None

    def __str__(self) -> str:
        if self.pod:
            return f"{self.namespace}/{self.pod}"
        return "/".join(part for part in (self.user, self.job) if part)


class Process(Struct, frozen=True, gc=False):
    """A process that nvidia-smi lists on a device."""

    pid: int | None
    command: str | None = None
    memory_used_bytes: int | None = None
    user: str | None = None
    rank: int | None = None
    world_size: int | None = None
    job_id: str | None = None


class Device(Struct, frozen=True, gc=False):
    """A GPU or a MIG slice: which one it is, its latest sample, and who holds it.

    A source fills in the identity and the sample. The holders are added when the samples are joined to pods.
    """

    card: str = ""
    """Identifies the physical card: its UUID where that is unique, and otherwise its host and index."""
    mig_instance: int | None = None
    mig_profile: str | None = None
    node: str | None = None
    index: int | None = None
    uuid: str | None = None
    pci_bus_id: str | None = None
    model: str | None = None
    scheduler_id: str | None = None
    """HTCondor's name for it."""
    shared: bool = False
    per_pod: frozenset[Metric] = frozenset()
    """The values that are one pod's part, not the whole device's."""
    exporter: tuple[str, str | None] | None = None
    """The kind of exporter that measured it, and the Prometheus job that scraped that."""
    sampled_at: float | None = None
    error: str | None = None
    duty_percent: float | None = None
    recent_duty_percent: float | None = None
    """The mean over RECENT_SECONDS. Rules pick suspects by it, and compare a straggler with its peers' means."""
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_watts: float | None = None
    temperature_celsius: float | None = None
    fan_percent: float | None = None
    card_readings: tuple[tuple[Metric, float], ...] = ()
    """What else nvidia-smi says about the card. Rules find these values in `Metrics.card_values`."""
    holders: tuple[Holder, ...] = ()
    free: bool | None = None
    processes: tuple[Process, ...] | None = None
    context: str | None = None

    @property
    def key(self) -> DeviceKey:
        return self.card, self.mig_instance

    @property
    def label(self) -> str:
        """`3`, or `3/7` for MIG instance 7 of GPU 3."""
        index = "?" if self.index is None else str(self.index)
        return index if self.mig_instance is None else f"{index}/{self.mig_instance}"

    @property
    def position(self) -> tuple[bool, int, str, int]:
        instance = -1 if self.mig_instance is None else self.mig_instance
        return self.index is None, self.index or 0, self.card, instance


@lru_cache(maxsize=1024)
def pci_bus_id(text: str | None) -> str | None:
    """Return any tool's spelling of a bus id as `0000:3B:00.0`."""
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-7])", (text or "").lower())
    if not found:
        return None
    domain, bus, slot, function = (int(part or "0", 16) for part in found.groups())
    return f"{domain:04X}:{bus:02X}:{slot:02X}.{function}"


def gpu_uuid(text: str) -> str:
    """Return a UUID as nvidia-smi spells it. Some tools drop its `GPU-`, and some change its letter case."""
    if text[:4].upper() in ("GPU-", "MIG-"):
        return text[:4].upper() + (text[4:].lower() if len(text) == 40 else text[4:])
    return f"GPU-{text.lower()}" if len(text) == 36 and text[8] == "-" else text
