"""Turns values into the text of a table's cells. An unknown value is shown as N/A, never as 0."""

from enum import Enum

from msgspec import Struct

from kubectl_gputop.model.devices import IDLE_PERCENT
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import duration, gibibytes, number

NA = "N/A"
NONE = "<none>"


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
    brief: str | None = None
    """A table that is fitted to a terminal shows this in place of the text."""

    @property
    def fitted_text(self) -> str:
        return self.brief or self.text


class CommandCell(Cell, frozen=True, gc=False):
    """A line that ends in a shell command, which must survive being wrapped and pasted."""


Span = tuple[str, str]
"""A span is a text and its rich style. The text is never read as markup."""


class DrawnCell(Cell, frozen=True, gc=False):
    """A line of several colors, which is already printable and as wide as it should be."""

    spans: tuple[Span, ...] = ()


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


def size(size_bytes: float | None) -> Cell:
    return known(None) if size_bytes is None else Cell(gibibytes(size_bytes))


def memory(used: float | None, total: float | None) -> Cell:
    if used is None and total is None:
        return known(None)
    used_text = size(used).text.removesuffix("GiB") if total is not None else size(used).text
    return Cell(f"{used_text}/{size(total).text}", level=100 * used / total if used is not None and total else None)


def age(now: float, since: float | None) -> Cell:
    return known(None if since is None else duration(now - since))


def sample_age(header: Header) -> str:
    """Return the sentence that ends a summary line, with a space before it."""
    return "" if header.sample_age_seconds is None else f" Samples {duration(header.sample_age_seconds)} old."
