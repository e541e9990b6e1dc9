"""Simulated GPUs: what dcgm-exporter would say of each at any moment."""

import math
import uuid
import zlib
from collections.abc import Callable
from functools import cache

from msgspec import Struct

from kubectl_gputop.model.devices import Metric, PodKey
from kubectl_gputop.model.gpu_models import gpu_model

Signal = Callable[[float], float]
COLLECTION_SECONDS = 15
RESERVED_MEBIBYTES = 480


class Load(Struct, frozen=True):
    """The work on a simulated GPU, as functions of time."""

    duty: Signal
    memory_percent: float
    watts: Signal | None = None
    memory_activity: Signal | None = None
    """By default, these two follow the duty cycle."""


def noise(seed: str, time: float) -> float:
    """Return a number between -1 and 1, which is the same whenever it is asked for."""
    collection = time // COLLECTION_SECONDS
    return zlib.crc32(f"{int(collection)}{seed}{collection * 7}".encode()) % 2001 / 1000 - 1


def busy(seed: str, level: float, memory_percent: float, swing: float = 3) -> Load:
    phase = zlib.crc32(seed.partition("-")[0].encode()) % 7

    def duty(time: float) -> float:
        return round(max(0, min(100, level + swing * math.sin(time / 90 + phase) + 2 * noise(seed, time))))

    return Load(duty, memory_percent)


IDLE = Load(lambda time: 0, 0)


class Gpu(Struct, frozen=True):
    """A simulated GPU, and the pod that has held it since some time."""

    node: str
    index: int
    pod: PodKey | None = None
    load: Load = IDLE
    since: float = 0
    xid: Signal = lambda time: 0
    model: str = "NVIDIA H100 80GB HBM3"
    mebibytes: int = 81559

    @property
    def uuid(self) -> str:
        return _uuid(self.node, self.index)

    def labels(self) -> dict[str, str]:
        holder = {"namespace": self.pod[0], "pod": self.pod[1], "container": "main"} if self.pod else {}
        return {
            "gpu": str(self.index),
            "UUID": self.uuid,
            "pci_bus_id": f"00000000:{0x18 + 0x11 * self.index:02X}:00.0",
            "device": f"nvidia{self.index}",
            "modelName": self.model,
            "Hostname": self.node,
            **holder,
        }

    def steady_watts(self, time: float, duty: float) -> float:
        return (
            self.load.watts(time)
            if self.load.watts
            else (70 + 5.8 * duty) * (gpu_model(self.model).rated_watts or 700) / 700
        )

    def watts(self, time: float) -> float:
        return self.steady_watts(time, self.load.duty(time)) + 4 * noise(f"{self.node}{self.index}", time)

    def used_mebibytes(self) -> int:
        return round((self.mebibytes - RESERVED_MEBIBYTES) * self.load.memory_percent / 100)

    def memory_activity(self, time: float) -> float:
        return self.load.memory_activity(time) if self.load.memory_activity else round(0.45 * self.load.duty(time))

    def value(self, metric: Metric, time: float) -> float:
        return READINGS[metric](self, time) if metric in READINGS else 0

    def sample(self, time: float) -> dict[Metric, float]:
        return {metric: reading(self, time) for metric, reading in READINGS.items()}


READINGS: dict[Metric, Callable[[Gpu, float], float]] = {
    Metric.DUTY: lambda gpu, time: gpu.load.duty(time),
    Metric.ENGINE: lambda gpu, time: gpu.load.duty(time) / 100,
    Metric.TENSOR: lambda gpu, time: round(max(0, gpu.watts(time) - 120) / 1000, 3),
    Metric.MEMORY_USED: lambda gpu, time: gpu.used_mebibytes(),
    Metric.MEMORY_FREE: lambda gpu, time: gpu.mebibytes - RESERVED_MEBIBYTES - gpu.used_mebibytes(),
    Metric.MEMORY_RESERVED: lambda gpu, time: RESERVED_MEBIBYTES,
    Metric.MEMORY_ACTIVITY: Gpu.memory_activity,
    Metric.SM_CLOCK: lambda gpu, time: 1980 if gpu.load.duty(time) else 345,
    Metric.POWER: lambda gpu, time: round(gpu.watts(time), 1),
    Metric.TEMPERATURE: lambda gpu, time: round(30 + gpu.watts(time) / 16),
    Metric.XID: lambda gpu, time: gpu.xid(time),
    Metric.REMAP_FAILED: lambda gpu, time: 0,
    Metric.UNCORRECTABLE_ROWS: lambda gpu, time: 0,
}
"""What a GPU reports at a moment, in the units of dcgm-exporter before 4.9."""


@cache
def _uuid(node: str, index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{node}/{index}')}"
