"""Reads the GPUs in HTCondor's machine ads, from `condor_status -json` or `-long`, or condor_gpu_discovery."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from itertools import dropwhile
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, Holder, gpu_uuid, pci_bus_id
from kubectl_gputop.model.units import MIB
from kubectl_gputop.nvidia_smi.values import Capture, Lines, UnreadableError, Warn, check_size

COMMAND = ("condor_status", "-json")
Ad = dict[str, Any]
"""Names are in lower case, as HTCondor ignores theirs."""

_MAX_AD_BYTES = 4 * MIB
_MAX_POOL_GPUS = 200_000
_ATTRIBUTE = re.compile(r'\s*(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|\[.*\]|[^;]*)')
_REFERENCE = re.compile(r"/Expr\((?:GPUs_)?(.*)\)/|GPUs_(.*)")
# A prompt such as `[ada@box ~]$` begins with a bracket too.
_JSON_START = re.compile(r"\s*(\{|\[[^@{]*(\{|$))")
_DECODER = json.JSONDecoder(object_hook=lambda ad: {name.lower(): value for name, value in ad.items()})


def read_json(lines: Lines, warn: Warn) -> Iterator[Capture]:
    yield _pool(_json_ads(lines))


def read_attributes(lines: Lines, warn: Warn) -> Iterator[Capture]:
    yield _pool(_text_ads(lines))


def _json_ads(lines: Lines) -> Iterator[Ad]:
    """Yield one ad at a time, so that a large pool's reply is never in memory whole."""
    pending = ""
    for number, line in dropwhile(lambda numbered: not _JSON_START.match(numbered[1]), lines):
        pending += line
        if "}" in line or "]" in line:
            pending = yield from _whole_ads(pending)
            if pending.startswith("]"):
                return
        if len(pending) > _MAX_AD_BYTES:
            raise UnreadableError(f"line {number}: this is not the JSON of a machine ad")
    raise UnreadableError("its JSON is damaged or cut short")


def _whole_ads(text: str) -> Generator[Ad, None, str]:
    """Yield the ads that the text begins with, and return the rest of it."""
    with contextlib.suppress(ValueError, RecursionError):
        while (text := text.lstrip("[, \t\r\n")).startswith("{"):
            ad, end = _DECODER.raw_decode(text)
            text = text[end:]
            yield ad
    return text


def _value(text: str) -> Any:
    text = text.strip()
    if text.startswith("["):
        return {name.lower(): _value(value) for name, value in _ATTRIBUTE.findall(text.strip("[]").replace("[", ""))}
    if text.startswith("{"):
        return re.findall(r"[\w/-]+", text)
    try:
        return None if text == "undefined" else json.loads(text)
    except ValueError:
        return text


def _text_ads(lines: Lines) -> Iterator[Ad]:
    ad: Ad = {}
    for _, line in lines:
        match = _ATTRIBUTE.match(line)
        if (not line.strip() and "machine" in ad) or (match and match[1].lower() in ad):
            yield ad
            ad = {}
        if match and len(ad) < 10_000:
            ad[match[1].lower()] = _value(match[2])
    yield ad


def _ids(value: Any, ad: Ad) -> list[str]:
    """Read GPU ids from a string, or from references to nested ads. A machine without GPUs has the number 0."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if not isinstance(value, list):
        return []
    ids = []
    for item in value:
        if isinstance(item, str) and (match := _REFERENCE.fullmatch(item)):
            name = match[1] or match[2] or ""
            item = ad.get(f"gpus_{name.lower()}") or name.replace("_", "-")
        ids.append(item.get("id") if isinstance(item, dict) else item)
    return [gpu_id for gpu_id in ids if isinstance(gpu_id, str) and gpu_id]


def _property(ad: Ad, gpu_id: str, name: str, common: bool = False) -> Any:
    stem = re.sub(r"\W", "_", gpu_id.lower())
    nested_ads = [ad.get(f"gpus_{stem}"), ad.get(stem), ad.get("common") if common else None]
    candidates = [*(nested.get(name) for nested in nested_ads if isinstance(nested, dict)), ad.get(stem + name)]
    candidates += [ad.get(f"gpus_{name}"), ad.get(f"cuda{name}")] if common else []
    return next((value for value in candidates if value is not None and not str(value).startswith("/Expr(")), None)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _number(value: Any, limit: float, scale: float = 1) -> float | None:
    value = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 20 else value
    return value * scale if type(value) in (int, float) and 0 <= value <= limit else None


def _with_properties(device: Device, ad: Ad, slot_gpus: list[str]) -> Device:
    """Fill the device's gaps from the ad. A value for "the GPUs" of a slot identifies one only if it is alone."""
    name, only_gpu = device.card, set(slot_gpus) == {device.card}
    if name not in slot_gpus:  # The slot's common values speak of its own GPUs.
        ad = {key: value for key, value in ad.items() if key.count("_") != 1 or not key.startswith("gpus_")}
    whole_card = device.mig_instance is None
    uuid = _text(_property(ad, name, "deviceuuid", only_gpu)) or (name if len(name) >= 40 else None)
    size = _number(_property(ad, name, "globalmemorymb", whole_card or only_gpu), 2**21, MIB)
    properties: dict[str, Any] = {
        "uuid": uuid and gpu_uuid(uuid),
        "pci_bus_id": pci_bus_id(_text(_property(ad, name, "devicepcibusid", only_gpu))),
        "model": _text(_property(ad, name, "devicename", True)),
        "memory_total_bytes": int(size) if size else None,
        "temperature_celsius": _number(_property(ad, name, "dietempc"), 200),
        "power_watts": _number(_property(ad, name, "powerusage_mw"), 5e6, 0.001),
    }
    return replace(device, **{field: value for field, value in properties.items() if getattr(device, field) is None})


def _with_use(device: Device, ad: Ad, is_assigned: bool) -> Device:
    """Mark the device as held, offline or free, as far as this slot's ad tells."""
    # A partitionable slot keeps listing the GPUs that it has handed to its dynamic slots.
    is_parent = ad.get("slottype") == "Partitionable" or ad.get("partitionableslot") is True
    holder = Holder(job=_text(ad.get("jobid")), user=_text(ad.get("remoteowner")))
    if is_assigned and not is_parent and (holder.user or holder.job):
        holders = tuple(dict.fromkeys((*device.holders, holder)))
        return replace(device, holders=holders, free=False, shared=len(holders) > 1)
    if device.card in _ids(ad.get("offlinegpus"), ad):
        return replace(device, error="offline")
    return replace(device, free=True) if is_assigned and not device.holders else device


def _pool(ads: Iterable[Ad]) -> Capture:
    machines: dict[str | None, dict[str, Device]] = defaultdict(dict)
    count = 0
    for ad in ads:
        detected, assigned = _ids(ad.get("detectedgpus"), ad), _ids(ad.get("assignedgpus"), ad)
        machine = _text(ad.get("machine")) or _text(str(ad.get("name") or "").rpartition("@")[2])
        for name in dict.fromkeys([*detected, *assigned]):
            gpus = machines[machine]
            if name not in gpus:
                gpus[name], count = _new_device(name, machine, gpus.values()), count + 1
                check_size(len(gpus))
            gpus[name] = _with_use(_with_properties(gpus[name], ad, assigned or detected), ad, name in assigned)
        if count > _MAX_POOL_GPUS:
            raise UnreadableError(f"it lists more than {_MAX_POOL_GPUS} GPUs")
    return [device for gpus in machines.values() for device in gpus.values()]


def _new_device(name: str, machine: str | None, earlier: Iterable[Device]) -> Device:
    """Build a device. Ads have no index and no MIG instance, so both are its position in the machine's list."""
    sliced = name.startswith(("MIG-", "GPU-MIG-"))
    position = sum((device.mig_instance is not None) == sliced for device in earlier)
    if numbered := re.fullmatch(r"(?:CUDA|OCL)(\d{1,4})", name):
        position = int(numbered[1])
    return Device(
        name, position if sliced else None, node=machine, index=None if sliced else position, scheduler_id=name
    )
