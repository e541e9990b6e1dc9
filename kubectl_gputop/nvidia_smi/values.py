"""Parses the values and error messages that all of nvidia-smi's formats share."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from msgspec import Struct

from kubectl_gputop.model.devices import Device, pci_bus_id
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.units import MIB

Lines = Iterable[tuple[int, str]]
"""Each line with its number."""
Capture = list[Device]
"""The devices of one run of nvidia-smi."""
MAX_DEVICES = 1024
MAX_PROCESSES = 10_000
_NOT_FOUND = 127

_UNAVAILABLE = re.compile(
    r"|-|\[.*\]|#?n/?a|err!|none|null|nan|not .*|unknown error|insufficient .*|gpu .*|.*deprecated"
)
_NUMBER = re.compile(r"(-?\d[\d.,' ]{0,20}?|\d(?:[.,]\d{1,20})?e[+-]?\d\d?) ?([a-z%°]*)")
_GROUPED = re.compile(r"\d{1,3}([.,' ])\d{3}(\1\d{3})*")
_LOST = re.compile(r"Unable to determine the device handle for GPU ?(?:\d+: )?([0-9A-Fa-f:.]+\.\d): (.*)")
_FAILURE = re.compile(r"Failed to initialize NVML.*|NVIDIA-SMI has failed because.*?driver|No devices were found")
_TIME_FORMATS = ("%a %b %d %H:%M:%S %Y", "%Y/%m/%d %H:%M:%S", "%Y-%m-%d %H:%M:%S")


class UnreadableError(UsageError):
    """The text is not what it should be. The message says where and why."""


class InputWarning(Struct, frozen=True):
    """A problem in the text that does not keep it from being read."""

    message: str
    partial: bool
    """Whether some of the text was left out or may be misread. A remark by nvidia-smi itself is not partial."""


Warn = Callable[[InputWarning], None]


def is_unavailable(text: str | None) -> bool:
    return text is None or bool(_UNAVAILABLE.fullmatch(text.strip().lower()))


def optional_text(text: str | None) -> str | None:
    return None if text is None or is_unavailable(text) else text.strip()


@lru_cache(maxsize=4096)
def _measure(text: str | None, units: tuple[str, ...], limit: float, whole: bool) -> float | None:
    """Parse a number. The result is None for the many ways to say "not available", and for impossible values."""
    if text is None or is_unavailable(text):
        return None
    match = _NUMBER.fullmatch(" ".join(text.lower().split()))
    if not match or match[2] not in ("", *units):
        raise UnreadableError(f"{text.strip()[:40]!r} is not a number" + (f" of {units[0]}" if units else ""))
    try:
        value = float(_without_thousands(match[1].strip(), whole).replace(",", "."))
    except ValueError:
        raise UnreadableError(f"{text.strip()[:40]!r} is not a number") from None
    if whole and value != int(value):
        raise UnreadableError(f"{text.strip()[:40]!r} should be a whole number")
    return value if 0 <= value <= limit else None


def _without_thousands(digits: str, whole: bool) -> str:
    """Remove the separators that a spreadsheet puts between thousands, unless they may be a decimal mark."""
    if grouped := _GROUPED.fullmatch(digits):
        if grouped[1] == "," and not whole:
            raise UnreadableError(f"{digits!r} may have decimals or thousands; save it without separators")
        return digits.replace(grouped[1], "") if whole or grouped[1] != "." else digits
    marks = re.findall(r"[.,' ]", digits)
    return digits.replace(marks[0], "") if marks and marks[0] != marks[-1] else digits


percent = partial(_measure, units=("%",), limit=100, whole=True)
fan = partial(percent, limit=200)
celsius = partial(_measure, units=("c", "°c"), limit=200, whole=True)
watts = partial(_measure, units=("w",), limit=5000, whole=False)
megahertz = partial(_measure, units=("mhz",), limit=10_000, whole=True)


def integer(text: str | None) -> int | None:
    value = _measure(text, (), 2**32, True)
    return None if value is None else int(value)


def memory_bytes(text: str | None) -> int | None:
    value = _measure(text, ("mib", "mb"), 2**21, True)  # Drivers before 331 wrote MB for the same unit.
    return None if value is None else int(value) * MIB


@lru_cache(maxsize=64)
def timestamp(text: str) -> float | None:
    """Parse a time. nvidia-smi writes it without a zone, so it is read as this machine's."""
    date_and_time, _, fraction = " ".join(text.split()).partition(".")
    for layout in _TIME_FORMATS:
        with contextlib.suppress(ValueError, OverflowError):
            return time.mktime(time.strptime(date_and_time, layout)) + float(f"0.{fraction or 0}")
    return None


def lost_gpu(line: str) -> Device | None:
    if "Unable" in line and (match := _LOST.search(line)) and (bus := pci_bus_id(match[1])):
        return Device(card=bus, pci_bus_id=bus, error=match[2].strip().partition(". ")[0] or "lost")
    return None


def recovery_error(action: str | None, reset_required: str | None) -> str | None:
    """Return what the driver says must be done to a broken card. Older drivers only say whether it needs a reset."""
    action = (action or "").strip()
    # "GPU ..." is otherwise how nvidia-smi says that it has no value.
    if action and (action.lower() == "gpu reset" or not is_unavailable(action)):
        return f"the driver asks for a recovery action: {action}"
    return "the driver asks for a reset" if (reset_required or "").strip().lower() == "yes" else None


def failure(text: str) -> str | None:
    """Return the error that nvidia-smi prints in place of any output, if the text has one."""
    match = _FAILURE.search(text)
    return match[0].strip() if match else None


def why_no_gpus(program: str, code: int, printed: str, stderr: str) -> str:
    """Explain a run that listed no GPU. nvidia-smi prints its failures on stdout."""
    if cause := failure(f"{printed}\n{stderr}"):
        return cause
    if code == _NOT_FOUND:
        return f"{program} is not installed, or not on the PATH"
    if not code:
        return f"{program} lists no GPU"
    message = stderr or ("" if printed.lstrip().startswith("<") else " ".join(printed.split())[:200])
    return message or f"{program} failed with exit code {code}"


def check_size(devices: int, processes: int = 0) -> None:
    if devices > MAX_DEVICES or processes > MAX_PROCESSES:
        raise UnreadableError(f"one machine cannot have over {MAX_DEVICES} devices or {MAX_PROCESSES} processes")


def slice_of(card: Device, instance: int, used: str | None, total: str | None) -> Device:
    """Build a MIG slice's device. Power and temperature belong to the card, and a slice has no duty cycle."""
    return Device(
        card=card.card,
        mig_instance=instance,
        index=card.index,
        uuid=card.uuid,
        pci_bus_id=card.pci_bus_id,
        model=card.model,
        sampled_at=card.sampled_at,
        memory_used_bytes=memory_bytes(used),
        memory_total_bytes=memory_bytes(total),
    )
