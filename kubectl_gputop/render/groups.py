"""This module defines what `job --by` prints."""

from kubectl_gputop.commands.job import Group, GroupList
from kubectl_gputop.render import text
from kubectl_gputop.render.documents import Document, build_document
from kubectl_gputop.render.items import Item, rounded
from kubectl_gputop.render.jobs import totals_line
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.render.views import View


class GroupItem(Item, kw_only=True):
    """This item adds up the jobs of one owner, namespace, model or label value."""

    name: str | None
    jobs: int
    allocated_gpus: int | None
    requested_gpus: int | None
    idle_gpus: int | None
    allocated_shares: float | None


def _item(group: Group) -> GroupItem:
    return GroupItem(
        name=group.name,
        jobs=group.jobs,
        allocated_gpus=group.allocated.gpus if group.allocated.known else None,
        requested_gpus=group.requested.gpus if group.requested.known else None,
        idle_gpus=group.idle_gpus,
        allocated_shares=rounded(group.allocated.shares, 6),
    )


def _document(result: GroupList) -> Document:
    totals = {
        "jobs": len(result.jobs),
        "allocatedGpus": result.totals.allocated.gpus,
        "requestedGpus": result.totals.requested.gpus,
        "idleGpus": result.idle_gpus,
        "allocatedShares": rounded(result.totals.allocated.shares, 6),
    }
    return build_document("GroupList", result.header, totals=totals, items=[_item(group) for group in result.groups])


def _idle_cell(group: Group) -> Cell:
    return (
        text.known(None)
        if group.idle_gpus is None
        else Cell(str(group.idle_gpus), Color.WARN if group.idle_gpus else Color.PLAIN)
    )


def _blocks(result: GroupList, wide: bool) -> list[Block]:
    if not result.groups:
        return []
    columns: list[Column[Group]] = [
        Column(
            id="name",
            header=result.grouping.title,
            cell=lambda group: Cell(group.name) if group.name else Cell("(none)", Color.FAINT),
        ),
        Column(id="jobs", header="JOBS", cell=lambda group: Cell(str(group.jobs)), priority=2),
        Column(id="requested", header="REQUESTED", cell=lambda group: text.gpus(group.requested), priority=1),
        Column(id="allocated", header="ALLOCATED", cell=lambda group: text.gpus(group.allocated)),
        Column(
            id="shares",
            header="SHARES",
            cell=lambda group: text.shares(group.allocated.shares, group.requested.shares),
            shown=any(group.allocated.shares or group.requested.shares for group in result.groups),
        ),
        Column(id="idle", header="IDLE-GPUS", cell=_idle_cell),
    ]
    return [Table(columns=columns, rows=result.groups), Cell(""), totals_line(result)]


GROUPS: View[GroupList] = View(
    blocks=_blocks,
    document=_document,
    csv=lambda result: item_columns(GroupItem, [_item(group) for group in result.groups]),
    names=lambda result: (group.name for group in result.groups if group.name),
    nothing="No GPU jobs found",
)
