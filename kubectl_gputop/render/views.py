"""A view says what one command prints, and `render` writes any view in one format of `-o`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.results import R
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.render.documents import Document, to_json, to_yaml
from kubectl_gputop.render.items import timestamp
from kubectl_gputop.render.records import CsvColumns, to_csv
from kubectl_gputop.render.tables import Block, Column, Style, Table, format_blocks
from kubectl_gputop.render.text import Cell, printable

B = TypeVar("B", bound=Block)


class View(Struct, Generic[R], frozen=True, kw_only=True):
    """How one type of result is shown, in each format of `-o`."""

    blocks: Callable[[R, bool], list[Block]]
    """Gives the tables and lines for people. The second argument is true for `-o wide`."""
    screen: Callable[[R, Style], list[Block]] | None = None
    """Takes the place of `blocks` in a terminal, unless the output is wide or has no headers."""
    document: Callable[[R], Document]
    csv: Callable[[R], CsvColumns]
    names: Callable[[R], Iterable[str]]
    nothing: str = ""
    """The message that goes to stderr in place of an empty table."""
    formats: Mapping[str, Callable[[R, bool], str]] = {}
    """The formats of this view alone. The second argument is true if the result is one of a stream."""
    empty_table: Callable[[bool], Table[Any]] = lambda wide: Table(columns=[], rows=[])
    """Gives the table that shows samples, without its rows, so that its columns can be asked what they need."""
    item_needs: MetricNeeds = MetricNeeds()
    """The metrics that its documents and CSV records have, beyond duty and memory."""

    def needs(self, output: str | None) -> MetricNeeds:
        """Return the metrics that this format shows."""
        return self.empty_table(output == "wide").needs() if output in (None, "wide", "name") else self.item_needs


def render(view: View[R], result: R, output: str | None, style: Style, streaming: bool = False) -> str:
    """Return a result in the format that `-o` names. `streaming` says that more results will follow."""
    match output:
        case None | "wide":
            blocks = (
                view.screen(result, style) if view.screen and style.fits_screen else view.blocks(result, style.wide)
            )
            return format_blocks([with_labels(block, style.label_keys) for block in blocks], style)
        case "json":
            return to_json(view.document(result), one_line=streaming)
        case "yaml":
            return ("---\n" if streaming else "") + to_yaml(view.document(result))
        case "csv":
            generated_at = timestamp(result.header.now) if streaming else None
            columns = view.csv(result)
            if result.header.contexts:
                columns.setdefault("context", [None] * len(next(iter(columns.values()))))
            return to_csv(columns, with_header=style.headers, generated_at=generated_at)
        case "name":
            return "".join(f"{printable(name)}\n" for name in view.names(result))
    if output in view.formats:
        return view.formats[output](result, streaming)
    from kubectl_gputop.render.template_formats import document_printer

    return document_printer(output)(view.document(result), style)


def with_labels(block: B, keys: Sequence[str]) -> B:
    """Give a table of jobs or nodes a column for each label. Prose stays last, where it can be cut to fit."""
    if not (keys and isinstance(block, Table) and block.rows and hasattr(block.rows[0], "labels")):
        return block
    end = len(block.columns) - (block.columns[-1].id == "note")
    return replace(block, columns=[*block.columns[:end], *map(_label_column, keys), *block.columns[end:]])


def _label_column(key: str) -> Column[Any]:
    return Column(key.rpartition("/")[2].upper(), lambda row: Cell(row.labels.get(key, "")), id=f"label:{key}")
