"""Turns values into the text of a table's cells. An unknown value is shown as N/A, never as 0."""

from enum import Enum
from itertools import pairwise

from msgspec import Struct

from kubectl_gputop.model.devices import IDLE_PERCENT
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import MIB, duration, number

NA = "N/A"
NONE = "<none>"
_SPARKS = "▁▂▃▄▅▆▇█"


class Color(Enum):
    """A color says what a text means. Each value is the rich style that shows it."""

    PLAIN = ""
    GOOD = "green"
    WARN = "yellow"
    BAD = "red"
    FAINT = "dim"
    STRONG = "bold"


class Cell(Struct, frozen=True, gc=False):
    """A cell is a piece of text with its color."""

    text: str
    color: Color = Color.PLAIN
    level: float | None = None
    """The live screen draws this percentage as a bar."""


class CommandCell(Cell, frozen=True, gc=False):
    """A line that ends in a shell command, which must survive being wrapped and pasted."""


NOT_APPLICABLE = Cell("-", Color.FAINT)


def printable(text: str) -> str:
    """Spell out control characters, and those that reorder text, so that a terminal cannot obey them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def known(value: object, suffix: str = "") -> Cell:
    if value is None:
        return Cell(NA, Color.FAINT)
    return Cell(f"{value:.0f}{suffix}" if isinstance(value, float) else f"{value}{suffix}")


def in_context(context: str | None, line: str) -> str:
    """Put a row's context before its line, if the answer is for several clusters."""
    return f"{context}: {line}" if context else line


def clusters(header: Header) -> str:
    return f"cluster{'s' * (', ' in header.context)} {header.context or NA}"


def optional(value: str | None) -> Cell:
    return Cell(value) if value else Cell(NONE, Color.FAINT)


def gpus(count: GpuCount) -> Cell:
    return known(count.gpus if count.known else None)


def shares(allocated: float, total: float | None) -> Cell:
    if not allocated and total == 0:
        return NOT_APPLICABLE
    return Cell(f"{number(allocated)}/{NA if total is None else number(total)}")


def duty(percent: float | None) -> Cell:
    if percent is None:
        return known(None)
    busy_color = Color.GOOD if percent >= 50 else Color.PLAIN
    return Cell(f"{percent:.0f}%", Color.WARN if percent <= IDLE_PERCENT else busy_color, percent)


def recent_duty(percent: float | None) -> Cell:
    """Show a mean without a bar, since the latest duty's stands beside it. One garbage sample puts it out of range."""
    cell = duty(percent if percent is not None and 0 <= percent <= 100 else None)
    return Cell(cell.text, cell.color)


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


def sample_age(header: Header) -> str:
    """Return the sentence that ends a summary line, with a space before it."""
    return "" if header.sample_age_seconds is None else f" Samples {duration(header.sample_age_seconds)} old."


def sparkline(percents: tuple[float | None, ...]) -> str:
    """Draw percentages as one line of bars. A dot is an interval without samples."""
    return "".join("·" if value is None else _SPARKS[min(7, int(value / 12.5))] for value in percents)


def resampled(values: tuple[float | None, ...], width: int) -> tuple[float | None, ...]:
    """Average or repeat a plot's points, so that they fill exactly this width."""
    if not values:
        return ()
    edges = [index * len(values) // width for index in range(width + 1)]
    parts = (
        [value for value in values[start : max(start + 1, end)] if value is not None] for start, end in pairwise(edges)
    )
    return tuple(sum(part) / len(part) if part else None for part in parts)
