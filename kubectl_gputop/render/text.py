"""Values as text. Unknown is N/A."""

from enum import Enum
from itertools import pairwise

from msgspec import Struct

from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.units import MIB, duration, number

NA = "N/A"
NONE = "<none>"
_SPARKS = "▁▂▃▄▅▆▇█"


class Color(Enum):
    """Each value is a rich style."""

    PLAIN = ""
    GOOD = "green"
    WARN = "yellow"
    BAD = "red"
    FAINT = "dim"
    STRONG = "bold"


class Cell(Struct, frozen=True, gc=False):
    text: str
    tone: Color = Color.PLAIN
    level: float | None = None
    """A percentage, which the live screen draws as a bar."""


def printable(text: str) -> str:
    """Control characters, and those that reorder text, spelled out so that a terminal cannot obey them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def known(value: object, suffix: str = "") -> Cell:
    if value is None:
        return Cell(NA, Color.FAINT)
    return Cell(f"{value:.0f}{suffix}" if isinstance(value, float) else f"{value}{suffix}")


def optional(value: str | None) -> Cell:
    return Cell(value) if value else Cell(NONE, Color.FAINT)


def gpus(amount: GpuCount) -> Cell:
    return known(amount.gpus if amount.known else None)


def shares(held: float, of: float | None) -> Cell:
    return (
        Cell("-", Color.FAINT) if not held and of == 0 else Cell(f"{number(held)}/{NA if of is None else number(of)}")
    )


def duty(percent: float | None) -> Cell:
    if percent is None:
        return known(None)
    return Cell(
        f"{percent:.0f}%", Color.WARN if percent <= 5 else Color.GOOD if percent >= 50 else Color.PLAIN, percent
    )


def mean_duty(usage: Usage) -> Cell:
    cell = duty(usage.duty_percent)
    if 0 < usage.reporting < usage.expected:
        return Cell(f"{cell.text} ({usage.reporting}/{usage.expected})", Color.WARN, cell.level)
    return cell


def memory_percent(usage: Usage) -> Cell:
    percent = usage.memory_percent
    return known(None) if percent is None else Cell(f"{percent:.0f}%", level=percent)


def mebibytes(size: int | None) -> str:
    return NA if size is None else f"{round(size / MIB)}MiB"


def memory(used: int | None, total: int | None) -> Cell:
    if used is None and total is None:
        return known(None)
    return Cell(
        f"{mebibytes(used)} / {mebibytes(total)}",
        level=100 * used / total if used is not None and total else None,
    )


def age(now: float, since: float | None) -> Cell:
    return known(None if since is None else duration(now - since))


def sparkline(percents: tuple[float | None, ...]) -> str:
    """A dot is a stretch without samples."""
    return "".join("·" if value is None else _SPARKS[min(7, int(value / 12.5))] for value in percents)


def resampled(values: tuple[float | None, ...], width: int) -> tuple[float | None, ...]:
    """A plot's points, thinned by their means or repeated, to fill exactly this width."""
    if not values:
        return ()
    edges = [at * len(values) // width for at in range(width + 1)]
    parts = ([one for one in values[a : max(a + 1, b)] if one is not None] for a, b in pairwise(edges))
    return tuple(sum(part) / len(part) if part else None for part in parts)
