"""This module writes items as CSV records. The header follows from the items' types, so it needs no record."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from types import UnionType
from typing import get_args

from msgspec import UNSET, Struct
from msgspec.structs import fields

from kubectl_gputop.render.items import Item
from kubectl_gputop.render.text import printable

# Reading the annotations is slow, and `--log` may write a few records at a time.
_fields = cache(fields)


class Part(Struct, frozen=True, kw_only=True):
    """A part is a run of CSV columns that come from one type of item, with one item for each record."""

    item_type: type[Item]
    items: Sequence[Item]
    omit: Collection[str] = ()
    """These keys are not columns."""
    always: Collection[str] = ()
    """These optional keys are always columns. Any other optional key is a column only if some item has it."""


CsvColumns = dict[str, list[object]]
"""Each column's name is mapped to its value in each record."""


def csv_columns(*parts: Part, last: Sequence[str] = ()) -> CsvColumns:
    """Put the columns of the parts side by side, and move those named in `last` to the end, in that order.

    Released columns keep their positions. So a new key that would land before one of them is appended to `last`.
    """
    columns: CsvColumns = {}
    for part in parts:
        for key, values in _part_columns(part):
            if key in columns:
                raise ValueError(f"two parts of a CSV record have the key {key}")
            columns[key] = values
    moved = {key: columns.pop(key) for key in last if key in columns}
    return columns | moved


def item_columns(item_type: type[Item], items: Sequence[Item]) -> CsvColumns:
    """Return the columns of records that are one item each."""
    return csv_columns(Part(item_type=item_type, items=items))


def _part_columns(part: Part) -> Iterator[tuple[str, list[object]]]:
    for field in _fields(part.item_type):
        key = field.encode_name
        if key in part.omit:
            continue
        values = [getattr(item, field.name) for item in part.items]
        if field.default is UNSET and key not in part.always and all(value is UNSET for value in values):
            continue
        if nested_type := _nested_item_type(field.type):
            for nested in _fields(nested_type):
                yield nested.encode_name, [getattr(value, nested.name) if value else None for value in values]
        else:
            yield key, values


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
