"""Each exporter's metric and label names."""

from collections.abc import Iterable

from msgspec import Struct

from kubectl_gputop.model.devices import Metric as Q
from kubectl_gputop.model.units import MIB


class ExporterSchema(Struct, frozen=True):
    name: str
    metrics: dict[Q, str]
    scales: dict[Q, float] = {}
    """Factors to percent, bytes, watts and degrees."""
    pod_labels: tuple[tuple[str, str], ...] = (("namespace", "pod"),)
    """Each may also appear with `exported_` in front."""
    uuid_labels: tuple[str, ...] = ("UUID", "uuid")
    per_pod: frozenset[Q] = frozenset()
    required: str = ""
    """A matcher that tells its metrics from others of the same name."""
    covers_free_gpus: bool = True


_DCGM_PODS = (("namespace", "pod"), ("pod_namespace", "pod_name"))
_MIB = dict.fromkeys((Q.MEMORY_USED, Q.MEMORY_FREE, Q.MEMORY_RESERVED, Q.MEMORY_TOTAL), MIB)
_ALL_PER_POD = frozenset({Q.DUTY, Q.MEMORY_USED, Q.MEMORY_TOTAL})
_RATIOS = {Q.ENGINE: 100, Q.TENSOR: 100}


def _amd(prefix: str) -> ExporterSchema:
    names = {
        Q.DUTY: "gpu_gfx_activity",
        Q.MEMORY_USED: "gpu_used_vram",
        Q.MEMORY_TOTAL: "gpu_total_vram",
        Q.POWER: "gpu_power_usage",
        Q.TEMPERATURE: "gpu_junction_temperature",
    }
    metrics = {quantity: prefix + name for quantity, name in names.items()}
    return ExporterSchema("AMD", metrics, {**_MIB}, uuid_labels=("gpu_uuid", "serial_number"))


EXPORTERS = (
    ExporterSchema(
        "dcgm-exporter",
        {
            Q.DUTY: "DCGM_FI_DEV_GPU_UTIL",
            Q.ENGINE: "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
            Q.TENSOR: "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
            Q.MEMORY_USED: "DCGM_FI_DEV_FB_USED",
            Q.MEMORY_FREE: "DCGM_FI_DEV_FB_FREE",
            Q.MEMORY_RESERVED: "DCGM_FI_DEV_FB_RESERVED",
            Q.MEMORY_TOTAL: "DCGM_FI_DEV_FB_TOTAL",
            Q.POWER: "DCGM_FI_DEV_POWER_USAGE",
            Q.TEMPERATURE: "DCGM_FI_DEV_GPU_TEMP",
            Q.FAN: "DCGM_FI_DEV_FAN_SPEED",
            Q.XID: "DCGM_FI_DEV_XID_ERRORS",
            Q.REMAP_FAILED: "DCGM_FI_DEV_ROW_REMAP_FAILURE",
            Q.UNCORRECTABLE_ROWS: "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS",
            Q.UNCORRECTABLE_ECC: "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
        },
        {**_MIB, **_RATIOS},
        _DCGM_PODS,
    ),
    ExporterSchema(
        "dcgm-exporter 4.9",
        {
            Q.DUTY: "DCGM_FI_DEV_GPU_UTIL_RATIO",
            Q.ENGINE: "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
            Q.TENSOR: "DCGM_FI_PROF_TENSOR_UTIL_RATIO",
            Q.MEMORY_USED: "DCGM_FI_DEV_FB_USED_BYTES",
            Q.MEMORY_FREE: "DCGM_FI_DEV_FB_FREE_BYTES",
            Q.MEMORY_RESERVED: "DCGM_FI_DEV_FB_RESERVED_BYTES",
            Q.MEMORY_TOTAL: "DCGM_FI_DEV_FB_CAPACITY_BYTES",
            Q.POWER: "DCGM_FI_DEV_BOARD_POWER_WATTS",
            Q.TEMPERATURE: "DCGM_FI_DEV_GPU_TEMP_CELSIUS",
            Q.XID: "DCGM_FI_DEV_XID_ERROR",
            Q.REMAP_FAILED: "DCGM_FI_DEV_ROW_REMAP_FAILED",
            Q.UNCORRECTABLE_ROWS: "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
        },
        {Q.DUTY: 100, **_RATIOS},
        _DCGM_PODS,
    ),
    ExporterSchema(
        "dcgm-exporter 1.x",
        {
            Q.DUTY: "dcgm_gpu_utilization",
            Q.ENGINE: "dcgm_fi_prof_gr_engine_active",
            Q.MEMORY_USED: "dcgm_fb_used",
            Q.MEMORY_FREE: "dcgm_fb_free",
            Q.POWER: "dcgm_power_usage",
            Q.TEMPERATURE: "dcgm_gpu_temp",
            Q.XID: "dcgm_xid_errors",
        },
        {**_MIB, **_RATIOS},
        _DCGM_PODS,
    ),
    ExporterSchema(
        "Arena",
        {
            Q.DUTY: "nvidia_gpu_duty_cycle",
            Q.MEMORY_USED: "nvidia_gpu_memory_used_bytes",
            Q.MEMORY_TOTAL: "nvidia_gpu_memory_total_bytes",
            Q.TEMPERATURE: "nvidia_gpu_temperature_celsius",
        },
        pod_labels=(("namespace_name", "pod_name"),),
        covers_free_gpus=False,
        uuid_labels=("uuid",),
    ),
    ExporterSchema(
        "GKE",
        {Q.DUTY: "duty_cycle", Q.MEMORY_USED: "memory_used", Q.MEMORY_TOTAL: "memory_total"},
        uuid_labels=("accelerator_id",),
        required='accelerator_id!=""',
        covers_free_gpus=False,
    ),
    _amd(""),
    _amd("amd_"),
    ExporterSchema(
        "HAMi",
        {
            Q.DUTY: "hami_container_device_utilization_ratio",
            Q.MEMORY_USED: "hami_vgpu_memory_used_bytes",
            Q.MEMORY_TOTAL: "hami_vgpu_memory_limit_bytes",
        },
        uuid_labels=("device_uuid",),
        covers_free_gpus=False,
        per_pod=_ALL_PER_POD,
    ),
    ExporterSchema(
        "HAMi legacy",
        {
            Q.DUTY: "Device_utilization_desc_of_container",
            Q.MEMORY_USED: "vGPU_device_memory_usage_in_bytes",
            Q.MEMORY_TOTAL: "vGPU_device_memory_limit_in_bytes",
        },
        pod_labels=(("podnamespace", "podname"),),
        uuid_labels=("deviceuuid",),
        covers_free_gpus=False,
        per_pod=_ALL_PER_POD,
    ),
    ExporterSchema(
        "nvidia_gpu_exporter",
        {
            Q.DUTY: "nvidia_smi_utilization_gpu_ratio",
            Q.MEMORY_USED: "nvidia_smi_memory_used_bytes",
            Q.MEMORY_TOTAL: "nvidia_smi_memory_total_bytes",
            Q.POWER: "nvidia_smi_power_draw_watts",
            Q.TEMPERATURE: "nvidia_smi_temperature_gpu",
            Q.FAN: "nvidia_smi_fan_speed_ratio",
        },
        {Q.DUTY: 100, Q.FAN: 100},
        pod_labels=(),
        uuid_labels=("uuid",),
    ),
)

# The labels below mean the same in every dialect. The first that a series has counts.
NODE_LABELS = ("Hostname", "hostname", "node_name", "nodename", "node", "kubernetes_node")
INDEX_LABELS = ("gpu", "minor_number", "gpu_id")
MODEL_LABELS = ("modelName", "card_model", "model")
CLUSTER_LABELS = (
    "cluster",
    "cluster_name",
    "k8s_cluster_name",
    "kubernetes_cluster",
    "cluster_id",
    "k8s_cluster",
)
DETAIL_LABELS = (*MODEL_LABELS, "pci_bus_id", "GPU_I_PROFILE")
SHARING_LABELS = ("GPU_I_ID", "gpu_partition_id", "pod_uid", "vgpu", "allocate_mode")
# Copies from HA pairs and double scraping stay apart, so that the newest can be chosen.
COPY_LABELS = ("job", "instance", "prometheus_replica", "replica", "prometheus")

_LIMITS = {
    **dict.fromkeys((Q.DUTY, Q.ENGINE, Q.TENSOR), 100),
    **dict.fromkeys(_MIB, 2**41),
    Q.FAN: 200,
    Q.POWER: 5000,
    Q.TEMPERATURE: 200,
    Q.XID: 1000,
    Q.REMAP_FAILED: 1,
    Q.UNCORRECTABLE_ROWS: 2**30,
    Q.UNCORRECTABLE_ECC: 2**30,
}
_SENTINELS = frozenset(float(base + offset) for base in (2147483632, 140737488355328) for offset in range(4))


def raw_limit(dialect: ExporterSchema, quantity: Q) -> float:
    """The largest sample that may be real, in the exporter's unit."""
    if quantity in _RATIOS:
        return 1.5  # Profiling ratios overshoot a little.
    return _LIMITS[quantity] / (1 if quantity is Q.DUTY else dialect.scales.get(quantity, 1))


def scale_of(dialect: ExporterSchema, quantity: Q, samples: Iterable[float]) -> float:
    """The factor for one exporter's samples. Some DCGM versions store percent under the name of the ratio."""
    scale = dialect.scales.get(quantity, 1)
    if quantity is Q.DUTY and scale == 100:
        samples = list(samples)
        if sum(2 <= value <= 100 for value in samples) > sum(0 < value <= 1 for value in samples):
            return 1
    return scale


def clean(quantity: Q, raw: float, scale: float) -> float | None:
    """None for NaN, DCGM's blank markers and anything else out of range."""
    value = raw * scale
    if 0 <= value <= _LIMITS[quantity]:
        return None if raw in _SENTINELS else value if scale == 1 else round(value, 4)
    return 100.0 if quantity in _RATIOS and 1 < raw <= 1.5 else None
