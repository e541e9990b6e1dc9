"""Adds the columns that `-L KEY` asks for."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.model.results import R
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell
from kubectl_gputop.render.views import View


def with_label_columns(view: View[R], keys: Sequence[str]) -> View[R]:
    """Return a view whose first table of jobs or nodes has a column for each label."""
    columns = [_label_column(key) for key in keys]

    def blocks(result: R, wide: bool) -> list[Block]:
        extended = list(view.blocks(result, wide))
        for position, block in enumerate(extended):
            if isinstance(block, Table) and block.rows and hasattr(block.rows[0], "labels"):
                # Prose stays last, where it can be cut to the terminal's width.
                end = len(block.columns) - block.ends_in_prose
                extended[position] = replace(block, columns=[*block.columns[:end], *columns, *block.columns[end:]])
                break
        return extended

    return replace(view, blocks=blocks)


def _label_column(key: str) -> Column[Any]:
    return Column(key.rpartition("/")[2].upper(), lambda row: Cell(row.labels.get(key, "")), id=f"label:{key}")
