"""This module makes tables and lines fit into a terminal's width."""

from collections.abc import Sequence

GAP = 2
_MIN_PROSE_WIDTH = 18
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
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), max(2, width), overflow="fold")]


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


def column_widths(
    widths: Sequence[int], priorities: Sequence[float], ends_in_prose: bool, width: int
) -> dict[int, int]:
    """Choose the columns that fit, and return the width of each by its position.

    The column with the highest priority number goes first, and one below 0 never does. Prose takes what is left.
    """
    kept, last = dict(enumerate(widths)), len(widths) - 1
    if ends_in_prose:
        kept[last] = min(widths[last], _MIN_PROSE_WIDTH)

    def spare() -> int:
        return width + GAP - sum(column + GAP for column in kept.values())

    dropped = []
    for position in sorted(kept, key=lambda position: (priorities[position], position), reverse=True):
        if spare() < 0 and priorities[position] >= 0:
            dropped.append((position, kept.pop(position)))
    # A wide column may have left room for narrow ones, unless the prose needs it.
    for position, column in reversed(dropped) if not (ends_in_prose and widths[last] > _MIN_PROSE_WIDTH) else ():
        if column + GAP <= spare():
            kept[position] = column
    while spare() < 0 and kept[widest := max(kept, key=kept.__getitem__)] > 2:
        kept[widest] -= 1  # The names alone are too long, so they will continue on a second line.
    if ends_in_prose and last in kept:
        kept[last] = min(widths[last], kept[last] + max(0, spare()))
    return dict(sorted(kept.items()))
