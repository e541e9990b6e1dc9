"""What `job --by` prints."""

from typing import Literal

from msgspec import UNSET, UnsetType

from kubectl_gputop.commands.job import GroupList
from kubectl_gputop.model.grouping import Group
from kubectl_gputop.render import text
from kubectl_gputop.render.documents import Document, DocumentItem, build_document
from kubectl_gputop.render.items import Item, gpus_of, rounded
from kubectl_gputop.render.jobs import totals_line
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import NONE, Cell, Color
from kubectl_gputop.render.views import View


class _GroupItem(Item, kw_only=True):
    """`name` is null for the jobs that have no such owner, model or label."""

    name: str | None
    jobs: int
    allocated_gpus: int | None
    requested_gpus: int | None
    idle_gpus: int | None
    allocated_shares: float | None
    context: UnsetType | None = UNSET


class _GroupTotalsItem(Item, kw_only=True):
    jobs: int
    allocated_gpus: int
    requested_gpus: int
    idle_gpus: int | None
    allocated_shares: float | None


class GroupListDocument(DocumentItem, kw_only=True):
    """From `job --by`."""

    kind: Literal["GroupList"]
    totals: _GroupTotalsItem
    items: list[_GroupItem]


def _item(group: Group) -> _GroupItem:
    return _GroupItem.of(
        group,
        allocated_gpus=gpus_of(group.allocated),
        requested_gpus=gpus_of(group.requested),
        allocated_shares=rounded(group.allocated.shares, 6),
    )


def _document(result: GroupList) -> Document:
    totals = _GroupTotalsItem(
        jobs=len(result.jobs),
        allocated_gpus=result.totals.allocated.gpus,
        requested_gpus=result.totals.requested.gpus,
        idle_gpus=result.idle_gpus,
        allocated_shares=rounded(result.totals.allocated.shares, 6),
    )
    return build_document(
        GroupListDocument, result.header, totals=totals, items=[_item(group) for group in result.groups]
    )


def _idle_cell(group: Group) -> Cell:
    if not group.idle_gpus:
        return text.known(group.idle_gpus)
    return Cell(f"{group.idle_gpus}{'+' * group.is_partly_judged}", Color.WARN)


def _blocks(result: GroupList, wide: bool) -> list[Block]:
    if not result.groups:
        return []
    columns: list[Column[Group]] = [
        Column(
            result.grouping.title,
            lambda group: Cell(group.name) if group.name else Cell(NONE, Color.FAINT),
            id="name",
        ),
        Column("JOBS", lambda group: Cell(str(group.jobs)), priority=2),
        Column("REQUESTED", lambda group: text.gpus(group.requested), priority=1),
        Column("ALLOCATED", lambda group: text.gpus(group.allocated)),
        Column(
            "SHARES",
            lambda group: text.shares(group.allocated.shares, group.requested.shares),
            shown=any(group.allocated.shares or group.requested.shares for group in result.groups),
        ),
        Column("IDLE-GPUS", _idle_cell),
    ]
    return [Table(columns=columns, rows=result.groups), Cell(""), totals_line(result)]


GROUPS: View[GroupList] = View(
    blocks=_blocks,
    document=_document,
    csv=lambda result: item_columns(_GroupItem, [_item(group) for group in result.groups]),
    names=lambda result: (group.name for group in result.groups if group.name),
    nothing="No GPU jobs found",
)
