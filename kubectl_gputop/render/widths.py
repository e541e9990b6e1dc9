"""Fits lines and tables into a terminal's width, for the printed tables and for the live screen."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.findings import BRIEF_CHARACTERS

GAP = 2
KEEP = -1
"""The priority of a column that is never dropped."""
MIN_PROSE_WIDTH = BRIEF_CHARACTERS
_LEAST_PROSE_WIDTH = 18
_LONG_BAR, _SHORT_BAR = 10, 5
_INDENT = "  "


def text_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrap(text: str, width: int) -> list[str]:
    """Break a text at word boundaries. A word that is longer than a line continues on the next."""
    if text_width(text) <= width:
        return [text]
    width, lines = max(2, width), [""]
    for word in re.findall(r" *[^ ]+ *", text):
        if text_width(lines[-1] + word.rstrip(" ")) <= width:
            lines[-1] += word
            continue
        from rich.cells import chop_cells

        *pieces, last = chop_cells(word.rstrip(" "), width)
        lines += [*pieces, last + word[len(word.rstrip(" ")) :]]
    return [line.rstrip(" ") for line in lines if line] or [""]


def wrap_line(text: str, width: int | None) -> list[str]:
    """Wrap a sentence, and indent the lines that continue it."""
    if width is None or text_width(text) <= width:
        return [text]
    margin = text[: len(text) - len(text.lstrip(" "))]
    first, *rest = wrap(text.lstrip(" "), width - len(margin + _INDENT))
    return [margin + first, *(margin + _INDENT + line for line in rest)]


def wrap_command(text: str, width: int | None) -> list[str]:
    """Wrap a shell command with backslashes, so that it can still be pasted."""
    if width is None or text_width(text) <= width:
        return [text]
    *lines, last = wrap_line(text, width - 2)
    continued, rest = [], text
    for line in lines:
        rest = rest.lstrip(" ").removeprefix(line.lstrip(" "))
        continued.append((line, rest.startswith(" ")))
    # Within a word, a space or an indent would split it.
    indented = [True, *(ends_word for _, ends_word in continued)]
    ended = [*(line + (" \\" if ends_word else "\\") for line, ends_word in continued), last]
    return [line if keeps_indent else line.lstrip(" ") for line, keeps_indent in zip(ended, indented, strict=True)]


def shorten(text: str, width: int) -> str:
    return text if text_width(text) <= width else wrap(text, width - 1)[0] + "…"


class ColumnSize(Struct, kw_only=True):
    """The room that one column takes, and how readily it gives that up."""

    text: int
    priority: float
    """The column with the highest number is dropped first."""
    least: int = 0
    """The column is never narrower than this."""
    has_bar: bool = False
    cut_to: int | None = None
    """The text may be cut to this width, to save a column of priority 0."""
    bar: int = 0
    """`fit_columns` sets the width of the bar, which stands before the text."""

    @property
    def total(self) -> int:
        return max(self.least, self.text + (self.bar and self.bar + 1))


def fit_columns(sizes: Sequence[ColumnSize], width: int, ends_in_prose: bool) -> dict[int, ColumnSize]:
    """Choose the columns that fit, and return the size of each by its position. Prose takes what is left.

    Until the table fits, it gives up long bars, minor columns, the other bars, the other columns that have a priority,
    the ends of texts that may be cut, the columns of priority 0, and last of all the width of those that stay.
    """
    line, last = _FittedLine(sizes, width), len(sizes) - 1
    has_long_prose = ends_in_prose and sizes[last].text > _LEAST_PROSE_WIDTH
    if has_long_prose:
        line.kept[last].text, line.kept[last].cut_to = min(sizes[last].text, MIN_PROSE_WIDTH), _LEAST_PROSE_WIDTH
    with_bars = [position for position, size in enumerate(sizes) if size.has_bar]
    line.set_bars(with_bars, _LONG_BAR)
    if line.spare() < MIN_PROSE_WIDTH:
        line.set_bars(with_bars, _SHORT_BAR)
    for priority, needless_bars in ((2, with_bars[1:]), (1, with_bars)):
        line.drop(above=priority)
        if line.spare() < 0:
            line.set_bars(needless_bars, 0)
    line.drop(above=0)
    line.narrow({position: size.cut_to for position, size in line.kept.items() if size.cut_to})
    line.drop(above=KEEP)
    if not has_long_prose:
        line.restore()
    line.narrow(dict.fromkeys(line.kept, 2))
    if has_long_prose and last in line.kept:
        line.kept[last].text = min(sizes[last].text, line.kept[last].text + max(0, line.spare()))
    return dict(sorted(line.kept.items()))


class _FittedLine:
    """The columns of one table by their positions, while they are being fitted."""

    def __init__(self, sizes: Sequence[ColumnSize], width: int) -> None:
        self.kept = {position: replace(size) for position, size in enumerate(sizes)}
        self._dropped: dict[int, ColumnSize] = {}
        self._width = width

    def spare(self) -> int:
        return self._width + GAP - sum(size.total + GAP for size in self.kept.values())

    def set_bars(self, positions: Sequence[int], width: int) -> None:
        for position in positions:
            (self.kept | self._dropped)[position].bar = width

    def drop(self, above: float) -> None:
        for position in sorted(self.kept, key=lambda position: (self.kept[position].priority, position), reverse=True):
            if self.spare() < 0 and self.kept[position].priority > above:
                self._dropped[position] = self.kept.pop(position)

    def restore(self) -> None:
        """Take back the narrow columns for which a wide one has left room."""
        for position, size in reversed(self._dropped.items()):
            if size.total + GAP <= self.spare():
                self.kept[position] = size

    def narrow(self, limits: dict[int, int]) -> None:
        """Narrow the widest of these columns until the table fits, but none below its limit."""
        while self.spare() < 0:
            wide = [self.kept[position] for position, limit in limits.items() if self.kept[position].text > limit]
            if not wide:
                return
            max(wide, key=lambda size: size.text).text -= 1
