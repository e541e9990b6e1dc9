"""Prints a command's blocks as GitHub-flavored Markdown, for a chat, an issue or a CI summary."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from kubectl_gputop.model.results import Header
from kubectl_gputop.render.tables import Block, Table
from kubectl_gputop.render.text import NA, NOT_APPLICABLE, Cell, Color, CommandCell, printable

# A backslash does not stop a forge from making a mention, a reference, an emoji or a link. A code span does.
_LINKED_WORD = r"(?P<word>[\w.+/-]*(?:@|#\w|://|www\.|:[a-z_+-][\w+-]*:)[\w.+/@#:?=&%-]*)"
_MARKUP = re.compile(rf"{_LINKED_WORD}|[\\`*_\[\]<>|~&#$]", re.IGNORECASE)
_LIST_MARKER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")
_NUMBER = re.compile(r"[\d,.]+%?")


def escape(text: str) -> str:
    """Return Markdown that shows this text as it is, within one line."""
    return _MARKUP.sub(lambda match: f"`{match[0]}`" if match["word"] else f"\\{match[0]}", printable(text).strip())


def to_markdown(blocks: Sequence[Block]) -> str:
    """Write each line as a paragraph, an indented one as a list's item, and each table that has rows as a table."""
    parts = [_paragraph(block) if isinstance(block, Cell) else _table(block) for block in blocks]
    runs = groupby(filter(None, parts), key=lambda part: part.startswith("- "))
    return "\n\n".join(("\n" if is_list else "\n\n").join(run) for is_list, run in runs) + "\n"


def report_heading(title: str, header: Header) -> list[Block]:
    """Return a report's title with its warnings, since what is pasted elsewhere leaves stderr behind."""
    notes = [f"Warning: {warning.message}" for warning in header.warnings]
    if header.source == "demo":
        notes.append("This is a simulated cluster: no number here was measured.")
    return [Cell(title, Color.STRONG), *map(Cell, notes)]


def is_numeric(cells: Iterable[Cell]) -> bool:
    """Tell whether a column holds numbers, which are aligned to the right."""
    return all(_NUMBER.fullmatch(cell.text) or cell.text in (NA, NOT_APPLICABLE.text) for cell in cells)


def _paragraph(cell: Cell) -> str:
    if isinstance(cell, CommandCell):
        label, _, command = printable(cell.text).partition(": ")
        fence = "`" * (1 + max(map(len, re.findall("`+", command)), default=0))
        return f"{escape(label)}: {fence} {command} {fence}"
    text = _LIST_MARKER.sub(r"\1\\", escape(cell.text))
    if text and cell.text.startswith("  "):
        return f"- {text}"
    return f"**{text}**" if text and cell.color is Color.STRONG else text


def _table(table: Table[Any]) -> str:
    if not table.rows:
        return ""
    columns = table.visible_columns()
    lines = [
        [escape(column.header) for column in columns],
        ["--:" if is_numeric(map(column.cell, table.rows)) else "---" for column in columns],
        *([escape(column.cell(row).text) for column in columns] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
