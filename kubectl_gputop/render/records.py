"""Writes items as CSV records. The header follows from the items' types, so it needs no record."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from types import UnionType
from typing import get_args

from msgspec import UNSET
from msgspec.structs import fields

from kubectl_gputop.render.items import Item
from kubectl_gputop.render.text import printable

# Reading the annotations is slow, and `--log` may write a few records at a time.
_fields = cache(fields)


CsvColumns = dict[str, list[object]]
"""Each column's name is mapped to its value in each record."""


def item_columns(
    item_type: type[Item], items: Sequence[Item], omit: Collection[str] = (), always: Collection[str] = ()
) -> CsvColumns:
    """Return the columns of records that are one item each, without the keys in `omit`.

    An optional key is a column only if some item has it, or if it is in `always`.
    """
    columns: CsvColumns = {}
    for field in _fields(item_type):
        key, values = field.encode_name, [getattr(item, field.name) for item in items]
        if key in omit or (field.default is UNSET and key not in always and all(value is UNSET for value in values)):
            continue
        if nested_type := _nested_item_type(field.type):
            for nested in _fields(nested_type):
                columns[nested.encode_name] = [getattr(value, nested.name) if value else None for value in values]
        else:
            columns[key] = values
    return columns


def side_by_side(*parts: CsvColumns, last: Sequence[str] = ()) -> CsvColumns:
    """Join the columns of several items, and move those named in `last` to the end, in that order.

    Released columns keep their positions. So a new key that would land before one of them is appended to `last`.
    """
    columns: CsvColumns = {}
    for part in parts:
        if repeated := columns.keys() & part.keys():
            raise ValueError(f"two parts of a CSV record have the keys {sorted(repeated)}")
        columns |= part
    moved = {key: columns.pop(key) for key in last if key in columns}
    return columns | moved


def _nested_item_type(annotation: object) -> type[Item] | None:
    """Return the type of a field that holds a single item, whose keys become columns of their own."""
    choices = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    return next((choice for choice in choices if isinstance(choice, type) and issubclass(choice, Item)), None)


def _csv_field(value: object) -> object:
    if value is UNSET:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        value = ";".join(f"{key}={entry}" for key, entry in value.items())
    elif isinstance(value, list):
        value = ";".join(map(str, value))
    if not isinstance(value, str):
        return value
    # The quote keeps a spreadsheet from running the text as a formula.
    return ("'" if value.lstrip()[:1] in ("=", "+", "-", "@") else "") + printable(value)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_csv_field, row) for row in rows)
    return buffer.getvalue()


def to_csv(columns: CsvColumns, *, with_header: bool, generated_at: str | None = None) -> str:
    """Write the records. In a stream of results, each record begins with the time of its result."""
    if generated_at:
        record_count = len(next(iter(columns.values())))
        columns = {"generatedAt": [generated_at] * record_count, **columns}
    records = zip(*columns.values(), strict=True)
    return csv_lines([columns.keys(), *records] if with_header else records)
