"""Durations, sizes and counts in words."""

import re
import time
from collections.abc import Iterable

MINUTE = 60
HOUR = 3600
DAY = 86400
MIB = 2**20
GIB = 2**30

_SECONDS = {"ms": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_TERM = r"(\d+(?:\.\d*)?|\.\d+)(ms|[smhdw])"


def parse_duration(text: str) -> float | None:
    """Return the seconds in `90`, `1.5h` or `1h30m`."""
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_TERM})+", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))


def duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    if whole < 2 * MINUTE:
        return f"{whole}s"
    if whole < 2 * HOUR:
        return f"{whole // MINUTE}m"
    hours, minutes = divmod(whole // MINUTE, 60)
    if hours < 8 and minutes:
        return f"{hours}h{minutes}m"
    return f"{hours}h" if hours < 48 else f"{hours // 24}d"


def number(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def gibibytes(size: float) -> str:
    return "<0.1GiB" if 0 < size < GIB / 20 else f"{size / GIB:.1f}GiB"


def pluralize(value: float, noun: str) -> str:
    return f"{number(value)} {noun}" + ("" if value == 1 else "s")


def join_truncated(names: Iterable[str], limit: int = 3) -> str:
    all_names = list(names)
    rest = f" and {len(all_names) - limit} more" if len(all_names) > limit else ""
    return ", ".join(all_names[:limit]) + rest


def natural_order(name: str) -> str:
    """Return a sort key that puts `gpu-2` before `gpu-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def utc_minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds))
