"""Reads the XML of `nvidia-smi -q -x`."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, Metric, Process, pci_bus_id
from kubectl_gputop.model.units import MIB
from kubectl_gputop.nvidia_smi import values
from kubectl_gputop.nvidia_smi.values import Capture, InputWarning, Lines, UnreadableError, Warn

COMMAND = ("nvidia-smi", "-q", "-x")
"""Every driver knows this call, and its output has MIG slices and processes too."""
OPENING, _CLOSING = "<nvidia_smi_log", "</nvidia_smi_log>"
MAX_DOCUMENT_BYTES = 16 * MIB
_POWER_PATHS = [
    f"{section}/{name}"
    for section in ("gpu_power_readings", "power_readings")
    for name in ("power_draw", "average_power_draw", "instant_power_draw")
]
_CLOCK_EVENT_BITS = {
    "gpu_idle": 1,
    "applications_clocks_setting": 2,
    "sw_power_cap": 4,
    "hw_slowdown": 8,
    "sync_boost": 16,
    "sw_thermal_slowdown": 32,
    "hw_thermal_slowdown": 64,
    "hw_power_brake_slowdown": 128,
    "display_clocks_setting": 256,
}
# Each generation of the driver has only some of these counters, and none is a part of another.
_UNCORRECTABLE_ECC_COUNTERS = (
    "double_bit/total",
    "dram_uncorrectable",
    "sram_uncorrectable",
    "sram_uncorrectable_parity",
    "sram_uncorrectable_secded",
)
# nvidia-smi does not escape the names of processes.
_NOT_XML = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)|[\x00-\x08\x0b\x0c\x0e-\x1f]")
_PROCESS_NAME = re.compile(r"(?<=<process_name>).{0,4096}?(?=</process_name>)")
_CLOCK_TABLE = re.compile(r"<supported_clocks>[^\0]*?</supported_clocks>")


def read_xml(lines: Lines, warn: Warn) -> Iterator[Capture]:
    """Yield a capture for each document. Parsing starts at the root element, so no entity is ever expanded."""
    parts: list[str] = []
    lost: dict[str, Device] = {}
    first_line = size = 0
    for number, line in lines:
        if lost_gpu := values.lost_gpu(line):
            lost[lost_gpu.card] = lost_gpu
            values.check_size(len(lost))
            continue
        while line and (parts or OPENING in line):
            if not parts:
                line, first_line, size = line[line.index(OPENING) :], number, 0
            inside, closed, line = line.partition(_CLOSING)
            parts.append(inside + closed)
            if (size := size + len(inside)) > MAX_DOCUMENT_BYTES:
                raise UnreadableError(f"line {first_line}: the XML document is over {MAX_DOCUMENT_BYTES // MIB} MiB")
            if closed:
                devices = _devices("".join(parts), first_line, warn)
                # A GPU's number is its position in the document, which a lost one has shifted.
                yield [*(replace(device, index=None) if lost else device for device in devices), *lost.values()]
                parts, lost = [], {}
    if parts:
        warn(InputWarning(f"the XML document that begins on line {first_line} is cut short", partial=True))
    yield list(lost.values())


def _devices(text: str, first_line: int, warn: Warn) -> Capture:
    text = _PROCESS_NAME.sub(lambda name: name[0].replace("<", "&lt;"), _CLOCK_TABLE.sub("", text))
    try:
        root = ElementTree.fromstring(_NOT_XML.sub(lambda match: "&amp;" if match[0] == "&" else "?", text))
        sampled_at, gpus = values.timestamp(root.findtext("timestamp") or ""), root.findall("gpu")
        if gpus and len(gpus) < (attached := values.integer(root.findtext("attached_gpus")) or 0):
            message = f"nvidia-smi lists {len(gpus)} of {attached} GPUs, so the numbers shown may not be the machine's"
            warn(InputWarning(message, partial=False))
        return [device for index, gpu in enumerate(gpus) for device in _with_slices(gpu, _card(gpu, index, sampled_at))]
    except (ElementTree.ParseError, UnreadableError) as error:
        cause = str(error).partition(": line")[0]
        raise UnreadableError(f"the XML document that begins on line {first_line} is damaged: {cause}") from None


def _card(gpu: Element, index: int, sampled_at: float | None) -> Device:
    uuid, bus = values.optional_text(gpu.findtext("uuid")), pci_bus_id(gpu.findtext("pci/pci_bus_id") or gpu.get("id"))
    readings = (values.watts(gpu.findtext(path)) for path in _POWER_PATHS)
    duty = gpu.findtext("utilization/gpu_util") or ""
    recovery = values.recovery_error(
        gpu.findtext("gpu_recovery_action"), gpu.findtext("gpu_reset_status/reset_required")
    )
    return Device(
        card=uuid or bus or str(index),
        index=index,
        uuid=uuid,
        pci_bus_id=bus,
        model=values.optional_text(gpu.findtext("product_name")),
        sampled_at=sampled_at,
        error=duty if duty.startswith(("GPU ", "Unknown Error")) else recovery,
        duty_percent=values.percent(duty),
        memory_used_bytes=values.memory_bytes(gpu.findtext("fb_memory_usage/used")),
        memory_total_bytes=values.memory_bytes(gpu.findtext("fb_memory_usage/total")),
        power_watts=next((watts for watts in readings if watts is not None), None),
        temperature_celsius=values.celsius(gpu.findtext("temperature/gpu_temp")),
        fan_percent=values.fan(gpu.findtext("fan_speed")),
        card_readings=tuple(_card_readings(gpu)),
    )


def _with_slices(gpu: Element, card: Device) -> Iterator[Device]:
    """Yield the card and then its MIG slices, each with its processes."""
    slices = {}  # The compute instances of one GPU instance share its memory.
    for element in gpu.iterfind("mig_devices/mig_device"):
        if (instance := values.integer(element.findtext("gpu_instance_id"))) is not None:
            used, total = element.findtext("fb_memory_usage/used"), element.findtext("fb_memory_usage/total")
            slices[instance] = values.slice_of(card, instance, used, total)
    processes: dict[int | None, list[Process]] = defaultdict(list)
    for element in gpu.iterfind("processes/process_info"):
        pid, name, memory = map(element.findtext, ("pid", "process_name", "used_memory"))
        process = Process(values.integer(pid), values.optional_text(name), values.memory_bytes(memory))
        processes[values.integer(element.findtext("gpu_instance_id"))].append(process)
    unsliced = (process for key in processes if key not in slices for process in processes[key])
    yield replace(card, processes=tuple(unsliced))
    for instance, device in sorted(slices.items()):
        yield replace(device, processes=tuple(processes[instance]))


def _card_readings(gpu: Element) -> Iterator[tuple[Metric, float]]:
    """Yield the values that only rules use. One that cannot be read is unknown, and does not spoil the document."""
    readers: dict[Metric, Callable[[], float | None]] = {
        Metric.MEMORY_ACTIVITY: lambda: values.percent(gpu.findtext("utilization/memory_util")),
        Metric.SM_CLOCK: lambda: values.megahertz(gpu.findtext("clocks/sm_clock")),
        Metric.CLOCK_EVENTS: lambda: _clock_events(gpu),
        Metric.REMAP_FAILED: lambda: {"No": 0, "Yes": 1}.get(gpu.findtext("remapped_rows/remapped_row_failure", "")),
        Metric.UNCORRECTABLE_ROWS: lambda: values.integer(gpu.findtext("remapped_rows/remapped_row_unc")),
        Metric.UNCORRECTABLE_ECC: lambda: _uncorrectable_ecc(gpu),
    }
    for metric, read in readers.items():
        with contextlib.suppress(UnreadableError):
            if (value := read()) is not None:
                yield metric, value


def _clock_events(gpu: Element) -> int | None:
    """Put NVML's bit mask together again. Older drivers call the events throttle reasons."""
    flags = [*gpu.iterfind("clocks_event_reasons/*"), *gpu.iterfind("clocks_throttle_reasons/*")]
    states = {flag.tag.partition("_reason_")[2]: flag.text for flag in flags if flag.text in ("Active", "Not Active")}
    return sum(bit for reason, bit in _CLOCK_EVENT_BITS.items() if states.get(reason) == "Active") if states else None


def _uncorrectable_ecc(gpu: Element) -> int | None:
    texts = (gpu.findtext(f"ecc_errors/volatile/{name}") for name in _UNCORRECTABLE_ECC_COUNTERS)
    counts = [count for count in map(values.integer, texts) if count is not None]
    return sum(counts) if counts else None
