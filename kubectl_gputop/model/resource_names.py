"""Tells from an extended resource's name whether it stands for GPUs."""

import re
from enum import Enum, auto
from functools import lru_cache


class ResourceType(Enum):
    """What one unit of an extended resource stands for."""

    GPU = auto()
    SHARE = auto()
    SIZE = auto()
    """How much of a device, not how many. It makes the container's GPUs shares, and alone it implies one."""
    PERCENT = auto()
    """Hundredths of a device."""


RESOURCES = (
    (r"nvidia\.com/gpu", ResourceType.GPU),
    (r"amd\.com/gpu", ResourceType.GPU),
    (r"amd\.com/spx_nps\d", ResourceType.GPU),
    (r"gpu\.intel\.com/(i915|xe)", ResourceType.GPU),
    (r"habana\.ai/gaudi", ResourceType.GPU),
    (r"volcano\.sh/gpu-number", ResourceType.GPU),
    (r"deviceclass\.resource\.kubernetes\.io/gpu\.(nvidia|amd|intel)\.com", ResourceType.GPU),
    (r"deviceclass\.resource\.kubernetes\.io/mig\.nvidia\.com", ResourceType.SHARE),
    (r"nvidia\.com/(gpu\.shared|mig-.+)", ResourceType.SHARE),
    (r"amd\.com/[cdtq]px_nps\d", ResourceType.SHARE),
    (r"volcano\.sh/vgpu-number", ResourceType.SHARE),
    (r"nvidia\.com/(gpumem|gpumem-percentage|gpucores)", ResourceType.SIZE),
    (r"gpu\.intel\.com/(millicores|memory\.max)", ResourceType.SIZE),
    (r"aliyun\.com/gpu-mem|volcano\.sh/gpu-memory", ResourceType.SIZE),
    (r"aliyun\.com/gpu-core\.percentage", ResourceType.PERCENT),
)

_VENDORS = ("nvidia.com", "amd.com")


def _words(pattern: str) -> re.Pattern[str]:
    """Match any of these words between the separators of a resource name, in either letter case."""
    return re.compile(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", re.IGNORECASE)


_MODEL = _words(
    r"[ah][128]00[a-z]?|g?b[123]00|gh200|h20|a(2|10|16|30|40)[gm]?|a[2-6][05]00|l(2|4|20|40)s?|t4g?|[pv]100[a-z]?"
    r"|p40?|k80|m[16]0|[gr]tx[a-z0-9]*|tesla|titan|geforce|quadro|mi\d{2,3}[ax]?|instinct|radeon"
)
_MEASURE = _words(r"\w*mem(ory)?|vram|\w*cores?|percent(age)?|ratio|count|priority|compute")
# A vendor's other devices, which may carry the name of the GPU that they come with.
_OTHER_DEVICE = _words(
    r"nvswitch|audio|usb|bridge|\w*rdma\w*|\w*sriov\w*|roce\w*|hostdev\w*|mlnx\w*|v?nics?|ib\d*|[sv]f|bf\d?|imex"
)
_SLICE = _words(r"shared|mig|vgpu|\dg\.\d+gb")
# A vGPU profile ends in its memory size and its series, as in GRID_T4-2Q.
_VGPU_PROFILE = re.compile(r".*-\d+[ABCQ]", re.IGNORECASE)
# The passthrough plugin names a card as the PCI database does, with the chip first, as in GA102GL_A10.
_PCI_NAME = re.compile(r"nvidia\.com/[A-Z]{2}\d{3}[A-Z]*_.+")


def known_type(name: str) -> ResourceType | None:
    return next((resource_type for pattern, resource_type in RESOURCES if re.fullmatch(pattern, name)), None)


def model_type(name: str) -> ResourceType | None:
    """Return the type of a vendor's resource that is named after a GPU model, such as `nvidia.com/a100`."""
    vendor, _, device = name.partition("/")
    if vendor not in _VENDORS or not _MODEL.search(device) or is_measure(name) or _OTHER_DEVICE.search(device):
        return None
    return ResourceType.SHARE if _SLICE.search(device) or _VGPU_PROFILE.fullmatch(device) else ResourceType.GPU


@lru_cache(maxsize=256)
def resembles_gpu(name: str) -> bool:
    vendor, _, device = name.lower().partition("/")
    suggestive = vendor in _VENDORS or "gpu" in device or "cuda" in device or _MODEL.search(device)
    return bool(device and suggestive and not _OTHER_DEVICE.search(device))


def is_measure(name: str) -> bool:
    """Whether the resource is an amount of memory, cores or the like, and so cannot be a number of GPUs."""
    return bool(_MEASURE.search(name.partition("/")[2]))


def is_for_virtual_machines(name: str) -> bool:
    return bool(_PCI_NAME.fullmatch(name) or _VGPU_PROFILE.fullmatch(name))


def is_fabric(name: str) -> bool:
    """Tell whether a resource is a fast network between nodes, such as InfiniBand, RoCE or EFA."""
    return name.startswith("rdma/") or name in ("vpc.amazonaws.com/efa", "nvidia.com/hostdev", "nvidia.com/mlnxnics")
