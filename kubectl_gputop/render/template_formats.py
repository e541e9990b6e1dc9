"""Implements the formats of `-o` that carry a template: `jsonpath=` and `custom-columns=`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.render.documents import Document
from kubectl_gputop.render.jsonpath import QUOTED, Path, fill_template, format_value, parse_template
from kubectl_gputop.render.tables import Column, Style, Table, format_blocks
from kubectl_gputop.render.text import Cell

# A comma between brackets belongs to the path.
_COLUMN_SPEC = re.compile(rf"(?:\[(?:{QUOTED}|[^\]\"'])*\]|[^,])+")


def document_printer(output: str) -> Callable[[Document, Style], str]:
    """Compile `FORMAT=TEMPLATE` into a function that prints a document. A bad template raises UsageError."""
    name, _, text = output.partition("=")
    if name == "jsonpath":
        template = parse_template(text)
        return lambda document, style: "".join(fill_template(template, document))
    columns = [_parse_column(spec) for spec in _COLUMN_SPEC.findall(text)]
    if not columns:
        raise UsageError("custom-columns needs at least one HEADER:PATH")
    return partial(_print_columns, columns)


def _parse_column(spec: str) -> Column[Any]:
    header, _, expression = spec.partition(":")
    if not (header and expression):
        raise UsageError(f"a column is written as HEADER:PATH, not {spec!r}")
    path = Path(expression[1:-1] if expression.startswith("{") and expression.endswith("}") else expression)

    def cell(item: Any) -> Cell:
        values = ["<none>" if value is None else format_value(value) for value in path.find(item)]
        return Cell(",".join(values) if values else "<none>")

    return Column(header, cell)


def _print_columns(columns: list[Column[Any]], document: Document, style: Style) -> str:
    """Print a row for each item, or one for a document without items. No column is dropped to fit a terminal."""
    table = Table(columns=columns, rows=document.get("items", [document]))
    return format_blocks([table], Style(headers=style.headers, wide=True))
