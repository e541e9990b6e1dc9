"""What health agents, clouds and the GPU Operator publish about a node. Each condition, label or taint is one row."""

import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from kubectl_gputop.model.demands import Taint


class Health(Enum):
    FAULT = auto()
    MAINTENANCE = auto()
    """It is under way, so the node takes no work."""
    MAINTENANCE_DUE = auto()


class HealthReport(NamedTuple):
    """One thing that is published about a node."""

    health: Health
    summary: str
    """Such as `KernelDeadlock is True`."""
    detail: str = ""
    since: float | None = None

    def __str__(self) -> str:
        return self.summary + (f" ({self.detail})" if self.detail else "")


# A condition's type, the status in which it means something, and what it then means. Others may be true and harmless.
_CONDITIONS = (
    ("MemoryPressure|DiskPressure|PIDPressure|NetworkUnavailable", "True", Health.FAULT),  # The kubelet
    # node-problem-detector
    (
        "KernelDeadlock|ReadonlyFilesystem|XfsShutdown|CperHardwareErrorFatal|DiskBadBlock|NTPProblem",
        "True",
        Health.FAULT,
    ),
    ("(Kubelet|ContainerRuntime)Unhealthy|CorruptDockerOverlay2", "True", Health.FAULT),
    ("Frequent(KubeletRestart|ContainerdRestart|DockerRestart|UnregisterNetDevice)", "True", Health.FAULT),
    # AKS
    ("GPUMissing|NVLinkStatusInactive|XIDErrors|IBLinkFlapping|GPUClockThrottling", "True", Health.FAULT),
    ("UnhealthyNvidiaDevicePlugin|(FilesystemCorruption|Kubelet|ContainerRuntime)Problem", "True", Health.FAULT),
    ("VMEventScheduled", "True", Health.MAINTENANCE_DUE),
    ("(AcceleratedHardware|Networking|Storage|Kernel|ContainerRuntime)Ready", "False", Health.FAULT),  # EKS
    ("XidCriticalError", "True", Health.FAULT),  # GKE
    # NVSentinel
    ("Gpu(Mem|Nvlink|Pcie|Thermal|Power|Inforom|Sm|Mcu|Pmu|Driver)Watch", "True", Health.FAULT),
    ("SysLogs(XIDError|SXIDError|GPUFallenOff)|GpuDcgmConnectivityFailure", "True", Health.FAULT),
    ("CSPMaintenance", "True", Health.MAINTENANCE_DUE),
    ("GPUWantsReset|GPUFallenOffBus|NeedsTriage", "True", Health.FAULT),  # CoreWeave
)
_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
_HYPERPOD = "sagemaker.amazonaws.com/"
# The key of a label or a taint, a pattern for its value, and what it means. The first row for a key that fits counts.
_LABELS = (
    ("dgxc.nvidia.com/nvsentinel-state", "remediation-succeeded", Health.MAINTENANCE),
    ("dgxc.nvidia.com/nvsentinel-state", ".+", Health.FAULT),
    (f"{_HYPERPOD}node-health-status", "UnschedulablePending.+", Health.FAULT),
    (f"{_HYPERPOD}node-health-status", "Unschedulable", Health.MAINTENANCE),
    (f"{_HYPERPOD}deep-health-check-status", "Failed", Health.FAULT),
    ("cloud.google.com/active-node-maintenance", "ONGOING", Health.MAINTENANCE),
    ("cloud.google.com/impending-node-termination", ".*", Health.MAINTENANCE),
    ("cloud.google.com/scheduled-maintenance-time", ".+", Health.MAINTENANCE_DUE),
    ("node.coreweave.cloud/state", "production-reboot-fail|(production-)?triage", Health.FAULT),
    ("node.coreweave.cloud/state", "production-(reboot|powercycle)", Health.MAINTENANCE),
    ("node.coreweave.cloud/pending-state", "(?!production$).+", Health.MAINTENANCE_DUE),
    (_UPGRADE, "upgrade-failed", Health.FAULT),
    (_UPGRADE, "upgrade-required", Health.MAINTENANCE_DUE),
    (_UPGRADE, ".+-required", Health.MAINTENANCE),
    ("nvidia.com/gpu.deploy.device-plugin", "paused-for-driver-upgrade", Health.MAINTENANCE),
    ("nvidia.com/gpu.deploy.driver", "paused-for-driver-upgrade", Health.MAINTENANCE),
    *((f"metricsexporter.amd.com.gpu.{index}.state", "unhealthy", Health.FAULT) for index in range(64)),
)
_KEYS = frozenset(key for key, _, _ in _LABELS)


def fault_pattern(status: str) -> str:
    """Return a regular expression for the conditions that mean a fault in this status."""
    return "|".join(types for types, bad, health in _CONDITIONS if (bad, health) == (status, Health.FAULT))


@lru_cache(maxsize=256)
def condition_health(condition_type: str, status: str, reason: str | None) -> Health | None:
    known = (health for types, bad, health in _CONDITIONS if status == bad and re.fullmatch(types, condition_type))
    # NVSentinel's reason also marks the checks that are newer than this table.
    return next(known, Health.FAULT if status == "True" and reason == f"{condition_type}IsNotHealthy" else None)


def label_reports(labels: Mapping[str, str], taints: Iterable[Taint]) -> Iterator[HealthReport]:
    values = {taint.key: taint.value for taint in taints if taint.key in _KEYS}
    for key, value in (values | {key: labels[key] for key in labels.keys() & _KEYS}).items():
        if health := next((row[2] for row in _LABELS if row[0] == key and re.fullmatch(row[1], value)), None):
            faults = labels.get(f"{_HYPERPOD}fault-reasons", "") if key.startswith(_HYPERPOD) else ""
            yield HealthReport(health, f"{key} is {value or 'set'}", faults)
