"""Each exporter's metric and label names."""

from collections.abc import Iterable, Iterator
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.units import MIB

MIG_LABELS = ("GPU_I_ID", "gpu_i_id")


class ExporterSchema(Struct, frozen=True, eq=False):
    """The metric names, units and labels of one exporter. Each exporter is a row of EXPORTERS."""

    name: str
    metrics: dict[Metric, str]
    scales: dict[Metric, float] = {}
    """Factors to percent, bytes, watts, degrees and MHz."""
    pod_labels: tuple[tuple[str, str], ...] = (("namespace", "pod"),)
    """Each may also appear with `exported_` in front."""
    uuid_labels: tuple[str, ...] = ("UUID", "uuid")
    per_pod: frozenset[Metric] = frozenset()
    joules_per_unit: float = 0.001
    """Of its energy counter."""
    required: str = ""
    """A matcher that tells its metrics from others of the same name."""
    covers_free_gpus: bool = True
    slice_labels: tuple[str, ...] = MIG_LABELS
    averaged: frozenset[Metric] = frozenset()
    """These have a series for each of a device's engines, and the device's value is their mean."""


_DCGM_PODS = (("namespace", "pod"), ("pod_namespace", "pod_name"))
_MIB = dict.fromkeys((Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_RESERVED, Metric.MEMORY_TOTAL), MIB)
_ALL_PER_POD = frozenset({Metric.DUTY, Metric.MEMORY_USED, Metric.MEMORY_TOTAL})
_RATIOS = {Metric.ENGINE: 100, Metric.TENSOR: 100, Metric.DRAM_ACTIVITY: 100}
_UTILIZATIONS = (Metric.DUTY, Metric.MEMORY_ACTIVITY)
_RATIOS_AND_HERTZ = {**dict.fromkeys(_UTILIZATIONS, 100), Metric.SM_CLOCK: 1e-6}
_NOT_RENAMED_IN_4_9 = {
    Metric.FAN: "DCGM_FI_DEV_FAN_SPEED",
    Metric.CLOCK_EVENTS: "DCGM_FI_DEV_CLOCKS_EVENT_REASONS",
    Metric.THROTTLE_REASONS: "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS",
    Metric.UNCORRECTABLE_ECC: "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
}

STAND_INS = {Metric.MEMORY_ACTIVITY: Metric.DRAM_ACTIVITY, Metric.CLOCK_EVENTS: Metric.THROTTLE_REASONS}
"""Where a device lacks the first metric, the second answers for it."""
FALSE_ON_MIG = frozenset(_UTILIZATIONS)
"""On a MIG slice these metrics are absent, or a false 0."""


def _amd(prefix: str) -> ExporterSchema:
    names = {
        Metric.DUTY: "gpu_gfx_activity",
        Metric.ENGINE: "gpu_gfx_busy_instantaneous",
        Metric.MEMORY_USED: "gpu_used_vram",
        Metric.MEMORY_TOTAL: "gpu_total_vram",
        Metric.POWER: "gpu_power_usage",
        Metric.TEMPERATURE: "gpu_junction_temperature",
        Metric.HEALTHY: "gpu_health",
        Metric.UNCORRECTABLE_ECC: "gpu_ecc_uncorrect_total",
    }
    metrics = {metric: prefix + name for metric, name in names.items()}
    return ExporterSchema(
        "AMD",
        metrics,
        {**_MIB},
        uuid_labels=("gpu_uuid", "serial_number"),
        slice_labels=("gpu_partition_id",),
        averaged=frozenset({Metric.ENGINE}),
    )


def _in_lower_case(schemas: Iterable[ExporterSchema]) -> Iterator[ExporterSchema]:
    """Yield the exporters with their metrics in lower case, as some pipelines, such as Azure's, store them."""
    for schema in schemas:
        metrics = {metric: name.lower() for metric, name in schema.metrics.items()}
        if metrics != schema.metrics:
            yield replace(schema, metrics=metrics)


_AS_EXPORTED = (
    ExporterSchema(
        "dcgm-exporter",
        {
            Metric.DUTY: "DCGM_FI_DEV_GPU_UTIL",
            Metric.ENGINE: "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
            Metric.TENSOR: "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
            Metric.MEMORY_USED: "DCGM_FI_DEV_FB_USED",
            Metric.MEMORY_FREE: "DCGM_FI_DEV_FB_FREE",
            Metric.MEMORY_RESERVED: "DCGM_FI_DEV_FB_RESERVED",
            Metric.MEMORY_TOTAL: "DCGM_FI_DEV_FB_TOTAL",
            Metric.POWER: "DCGM_FI_DEV_POWER_USAGE",
            Metric.TEMPERATURE: "DCGM_FI_DEV_GPU_TEMP",
            Metric.MEMORY_ACTIVITY: "DCGM_FI_DEV_MEM_COPY_UTIL",
            Metric.DRAM_ACTIVITY: "DCGM_FI_PROF_DRAM_ACTIVE",
            Metric.SM_CLOCK: "DCGM_FI_DEV_SM_CLOCK",
            Metric.XID: "DCGM_FI_DEV_XID_ERRORS",
            Metric.REMAP_FAILED: "DCGM_FI_DEV_ROW_REMAP_FAILURE",
            Metric.UNCORRECTABLE_ROWS: "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS",
            Metric.ENERGY: "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
            **_NOT_RENAMED_IN_4_9,
        },
        {**_MIB, **_RATIOS},
        _DCGM_PODS,
    ),
    ExporterSchema(
        "dcgm-exporter 4.9",
        {
            Metric.DUTY: "DCGM_FI_DEV_GPU_UTIL_RATIO",
            Metric.ENGINE: "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
            Metric.TENSOR: "DCGM_FI_PROF_TENSOR_UTIL_RATIO",
            Metric.MEMORY_USED: "DCGM_FI_DEV_FB_USED_BYTES",
            Metric.MEMORY_FREE: "DCGM_FI_DEV_FB_FREE_BYTES",
            Metric.MEMORY_RESERVED: "DCGM_FI_DEV_FB_RESERVED_BYTES",
            Metric.MEMORY_TOTAL: "DCGM_FI_DEV_FB_CAPACITY_BYTES",
            Metric.POWER: "DCGM_FI_DEV_BOARD_POWER_WATTS",
            Metric.TEMPERATURE: "DCGM_FI_DEV_GPU_TEMP_CELSIUS",
            Metric.MEMORY_ACTIVITY: "DCGM_FI_DEV_MEMORY_UTIL_RATIO",
            Metric.DRAM_ACTIVITY: "DCGM_FI_PROF_DRAM_UTIL_RATIO",
            Metric.SM_CLOCK: "DCGM_FI_DEV_SM_CLOCK_HERTZ",
            Metric.XID: "DCGM_FI_DEV_XID_ERROR",
            Metric.REMAP_FAILED: "DCGM_FI_DEV_ROW_REMAP_FAILED",
            Metric.UNCORRECTABLE_ROWS: "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
            Metric.ENERGY: "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL",
            **_NOT_RENAMED_IN_4_9,
        },
        {**_RATIOS_AND_HERTZ, **_RATIOS},
        _DCGM_PODS,
        joules_per_unit=1,
    ),
    ExporterSchema(
        "dcgm-exporter 1.x",
        {
            Metric.DUTY: "dcgm_gpu_utilization",
            Metric.ENGINE: "dcgm_fi_prof_gr_engine_active",
            Metric.MEMORY_USED: "dcgm_fb_used",
            Metric.MEMORY_FREE: "dcgm_fb_free",
            Metric.POWER: "dcgm_power_usage",
            Metric.TEMPERATURE: "dcgm_gpu_temp",
            Metric.MEMORY_ACTIVITY: "dcgm_mem_copy_utilization",
            Metric.DRAM_ACTIVITY: "dcgm_fi_prof_dram_active",
            Metric.SM_CLOCK: "dcgm_sm_clock",
            Metric.XID: "dcgm_xid_errors",
            Metric.UNCORRECTABLE_ECC: "dcgm_ecc_dbe_volatile_total",
            Metric.ENERGY: "dcgm_total_energy_consumption",
        },
        {**_MIB, **_RATIOS},
        _DCGM_PODS,
    ),
    ExporterSchema(
        "Arena",
        {
            Metric.DUTY: "nvidia_gpu_duty_cycle",
            Metric.MEMORY_USED: "nvidia_gpu_memory_used_bytes",
            Metric.MEMORY_TOTAL: "nvidia_gpu_memory_total_bytes",
            Metric.TEMPERATURE: "nvidia_gpu_temperature_celsius",
        },
        pod_labels=(("namespace_name", "pod_name"),),
        covers_free_gpus=False,
        uuid_labels=("uuid",),
    ),
    ExporterSchema(
        "GKE",
        {Metric.DUTY: "duty_cycle", Metric.MEMORY_USED: "memory_used", Metric.MEMORY_TOTAL: "memory_total"},
        uuid_labels=("accelerator_id",),
        required='accelerator_id!=""',
        covers_free_gpus=False,
    ),
    _amd(""),
    _amd("amd_"),
    ExporterSchema(
        "HAMi",
        {
            Metric.DUTY: "hami_container_device_utilization_ratio",
            Metric.MEMORY_USED: "hami_vgpu_memory_used_bytes",
            Metric.MEMORY_TOTAL: "hami_vgpu_memory_limit_bytes",
        },
        uuid_labels=("device_uuid",),
        covers_free_gpus=False,
        per_pod=_ALL_PER_POD,
    ),
    ExporterSchema(
        "HAMi legacy",
        {
            Metric.DUTY: "Device_utilization_desc_of_container",
            Metric.MEMORY_USED: "vGPU_device_memory_usage_in_bytes",
            Metric.MEMORY_TOTAL: "vGPU_device_memory_limit_in_bytes",
        },
        pod_labels=(("podnamespace", "podname"),),
        uuid_labels=("deviceuuid",),
        covers_free_gpus=False,
        per_pod=_ALL_PER_POD,
    ),
    ExporterSchema(
        "nvidia_gpu_exporter",
        {
            Metric.DUTY: "nvidia_smi_utilization_gpu_ratio",
            Metric.MEMORY_USED: "nvidia_smi_memory_used_bytes",
            Metric.MEMORY_TOTAL: "nvidia_smi_memory_total_bytes",
            Metric.POWER: "nvidia_smi_power_draw_watts",
            Metric.TEMPERATURE: "nvidia_smi_temperature_gpu",
            Metric.FAN: "nvidia_smi_fan_speed_ratio",
            Metric.MEMORY_ACTIVITY: "nvidia_smi_utilization_memory_ratio",
            Metric.SM_CLOCK: "nvidia_smi_clocks_current_sm_clock_hz",
            Metric.CLOCK_EVENTS: "nvidia_smi_clocks_event_reasons_active",
            Metric.THROTTLE_REASONS: "nvidia_smi_clocks_throttle_reasons_active",
        },
        {**_RATIOS_AND_HERTZ, Metric.FAN: 100},
        pod_labels=(),
        uuid_labels=("uuid",),
    ),
)

EXPORTERS = (*_AS_EXPORTED, *_in_lower_case(_AS_EXPORTED))
DCGM_EXPORTER = EXPORTERS[0]

# The labels below mean the same for every exporter. The first that a series has counts.
NODE_LABELS = ("Hostname", "hostname", "node_name", "nodename", "node", "kubernetes_node")
HOST_LABELS = (*NODE_LABELS, "instance")
INDEX_LABELS = ("gpu", "minor_number", "gpu_id")
MODEL_LABELS = ("modelName", "modelname", "card_model", "model")
CLUSTER_LABELS = ("cluster", "cluster_name", "k8s_cluster_name", "kubernetes_cluster", "cluster_id", "k8s_cluster")
DRIVER_LABELS = ("DCGM_FI_DRIVER_VERSION", "dcgm_fi_driver_version", "driver_version")
PROFILE_LABELS = ("GPU_I_PROFILE", "gpu_i_profile")
DETAIL_LABELS = (*MODEL_LABELS, "pci_bus_id", *PROFILE_LABELS, "gpu_compute_partition_type")
SHARING_LABELS = ("pod_uid", "vgpu", "allocate_mode")
# Copies from HA pairs and double scraping stay apart, so that the newest can be chosen.
COPY_LABELS = ("job", "instance", "prometheus_replica", "replica", "prometheus")
TARGET_LABELS = (*NODE_LABELS, *CLUSTER_LABELS, *COPY_LABELS)
"""Series that agree in these labels come from the same scrapes."""

_LIMITS = {
    **dict.fromkeys((Metric.DUTY, Metric.ENGINE, Metric.TENSOR, Metric.MEMORY_ACTIVITY, Metric.DRAM_ACTIVITY), 100),
    Metric.SM_CLOCK: 10_000,
    Metric.CLOCK_EVENTS: 2**16,
    Metric.THROTTLE_REASONS: 2**16,
    **dict.fromkeys(_MIB, 2**41),
    Metric.FAN: 200,
    Metric.POWER: 5000,
    Metric.TEMPERATURE: 200,
    Metric.ENERGY: 2**53,
    Metric.XID: 1000,
    Metric.HEALTHY: 1,
    Metric.REMAP_FAILED: 1,
    Metric.UNCORRECTABLE_ROWS: 2**30,
    Metric.UNCORRECTABLE_ECC: 2**30,
}
_SENTINELS = frozenset(float(base + offset) for base in (2147483632, 140737488355328) for offset in range(4))


@cache
def identifying_labels(schema: ExporterSchema) -> tuple[str, ...]:
    """Return the labels that tell this exporter's series apart. Any others would only be bulk."""
    pods = [label for pair in schema.pod_labels for name in pair for label in (name, f"exported_{name}")]
    common = ("pod", *NODE_LABELS, *INDEX_LABELS, *CLUSTER_LABELS, *SHARING_LABELS, *COPY_LABELS)
    return tuple(dict.fromkeys((*schema.uuid_labels, *schema.slice_labels, *pods, *common)))


def pod_name_labels(schema: ExporterSchema) -> list[str]:
    """Return the labels that may hold the name of the workload's pod."""
    return [prefix + label for _, label in schema.pod_labels for prefix in ("", "exported_")]


def raw_limit(schema: ExporterSchema, metric: Metric) -> float:
    """Return the largest sample that may be real, in the exporter's unit."""
    if metric in _RATIOS and metric in schema.scales:
        return 1.5  # Profiling ratios overshoot a little.
    return _LIMITS[metric] / (1 if metric in _UTILIZATIONS else schema.scales.get(metric, 1))


def scale_of(schema: ExporterSchema, metric: Metric, samples: Iterable[float]) -> float:
    """Return the factor for one exporter's samples. Some DCGM versions store percent under the name of the ratio."""
    scale = schema.scales.get(metric, 1)
    if metric in _UTILIZATIONS and scale == 100:
        samples = list(samples)
        if sum(2 <= value <= 100 for value in samples) > sum(0 < value <= 1 for value in samples):
            return 1
    return scale


def clean(metric: Metric, raw: float, scale: float) -> float | None:
    """Convert a sample to our unit. Return None for NaN, DCGM's blank markers and anything else out of range."""
    value = raw * scale
    if not 0 <= value <= _LIMITS[metric]:
        return 100.0 if metric in _RATIOS and 1 < raw <= 1.5 else None
    if raw in _SENTINELS:
        return None
    return round(value, 4) if scale != 1 and value % 1 else value
