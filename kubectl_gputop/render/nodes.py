"""This module defines the node table, and the table of totals for each GPU model."""

from collections.abc import Sequence

from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.nodes import ModelTotal, Node
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.render import device_sums, text
from kubectl_gputop.render.devices import device_table
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color


def _status_cell(node: Node) -> Cell:
    color = Color.BAD if node.status != "Ready" else Color.PLAIN if node.schedulable else Color.WARN
    return Cell(node.status + ("" if node.schedulable else ",SchedulingDisabled"), color)


def _shares_cell(node: Node) -> Cell:
    # A node that has handed out shares, but advertises none, has an unknown number of them.
    unknown_total = node.allocated.shares and not node.total_shares
    return text.shares(node.allocated.shares, None if unknown_total else node.total_shares)


def _note_cell(node: Node) -> Cell:
    remarks = list(dict.fromkeys(finding.short_note for finding in node.findings))
    has_slots = node.total_gpus and not node.cards
    remarks += ["shared: GPUs are slots" if mode == "shared" and has_slots else mode for mode in sorted(node.modes)]
    if node.unusual_taints:
        remarks.append(("restricted by taint " if node.restricted else "taint ") + ", ".join(node.unusual_taints))
    severities = {finding.severity for finding in node.findings}
    color = Color.BAD if Severity.ERROR in severities else Color.WARN if Severity.WARNING in severities else Color.FAINT
    return Cell(", ".join(remarks), color)


# A node and a model's total have these columns in common.
_Capacity = Node | ModelTotal
_MODEL: Column[_Capacity] = Column(id="model", header="MODEL", cell=lambda row: text.known(row.model), priority=4)
_TOTAL: Column[_Capacity] = Column(
    id="total", header="TOTAL", cell=lambda row: Cell(str(row.total_gpus)), sort_key=lambda row: (row.total_gpus,)
)
_PHYSICAL: Column[_Capacity] = Column(
    id="physical", header="PHYSICAL", cell=lambda row: text.known(row.physical_gpus), priority=4
)
_ALLOCATED: Column[_Capacity] = Column(
    id="allocated",
    header="ALLOCATED",
    cell=lambda row: text.gpus(row.allocated),
    sort_key=lambda row: (row.allocated.gpus,),
)
_FREE: Column[_Capacity] = Column(
    id="free", header="FREE", cell=lambda row: text.known(row.free_gpus), sort_key=lambda row: (row.free_gpus,)
)
_UNHEALTHY: Column[_Capacity] = Column(
    id="unhealthy",
    header="UNHEALTHY",
    cell=lambda row: Cell(str(row.unhealthy_gpus), Color.BAD if row.unhealthy_gpus else Color.PLAIN),
    sort_key=lambda row: (row.unhealthy_gpus,),
    priority=1,
)


def _physical_column(rows: Sequence[_Capacity]) -> Column[_Capacity]:
    return _PHYSICAL.shown_if(any(row.physical_gpus not in (None, row.total_gpus) for row in rows))


def node_table(nodes: Sequence[Node], wide: bool) -> Table[Node]:
    columns: list[Column[Node]] = [
        Column(id="name", header="NAME", cell=lambda node: Cell(node.name)),
        Column(id="status", header="STATUS", cell=_status_cell, priority=1),
        _MODEL,
        _TOTAL,
        _physical_column(nodes),
        _ALLOCATED,
        _FREE,
        _UNHEALTHY,
        Column(
            id="shares",
            header="SHARES",
            cell=_shares_cell,
            priority=3,
            shown=any(node.allocated.shares or node.total_shares != 0 for node in nodes),
        ),
        device_sums.DUTY.through(lambda node: node.usage),
        device_sums.MEMORY.with_priority(3).through(lambda node: node.usage),
        device_sums.POWER.with_priority(6).shown_if(wide).through(lambda node: node.usage),
        Column(
            id="taints",
            header="TAINTS",
            cell=lambda node: text.optional(",".join(node.taint_names)),
            priority=7,
            shown=wide,
        ),
        Column(
            id="note",
            header="NOTE",
            cell=_note_cell,
            priority=0 if any(node.findings for node in nodes) else 5,
            shown=any(_note_cell(node).text for node in nodes),
        ),
    ]
    return Table(columns=columns, rows=nodes)


def _model_table(models: Sequence[ModelTotal]) -> Table[ModelTotal]:
    columns: list[Column[ModelTotal]] = [
        _MODEL,
        Column(id="nodes", header="NODES", cell=lambda total: Cell(str(total.nodes)), priority=3),
        Column(id="wholly-free", header="WHOLLY-FREE", cell=lambda total: Cell(str(total.free_nodes)), priority=2),
        _TOTAL,
        _physical_column(models),
        _ALLOCATED,
        _FREE,
        Column(
            id="schedulable",
            header="SCHEDULABLE",
            cell=lambda total: text.known(total.schedulable_gpus),
            shown=any(total.schedulable_gpus != total.free_gpus for total in models),
        ),
        Column(
            id="restricted",
            header="RESTRICTED",
            cell=lambda total: text.known(total.restricted_gpus),
            shown=any(total.restricted_gpus != 0 for total in models),
        ),
        _UNHEALTHY,
        Column(
            id="shares",
            header="SHARES",
            cell=lambda total: text.shares(total.allocated.shares, total.total_shares),
            shown=any(total.total_shares != 0 for total in models),
        ),
    ]
    return Table(columns=columns, rows=models)


def node_blocks(result: NodeList, wide: bool) -> list[Block]:
    if not (nodes := result.nodes):
        return []
    gpus = pluralize(sum(node.total_gpus for node in nodes), "GPU")
    summary = Cell(f"Total: {gpus} on {pluralize(len(nodes), 'node')}.{text.sample_age(result.header)}")
    return [node_table(nodes, wide), Cell(""), _model_table(result.models), Cell(""), summary]


def node_detail_blocks(result: NodeList, wide: bool) -> list[Block]:
    blocks: list[Block] = [node_table(result.nodes, wide)]
    if result.devices:
        blocks += [Cell(""), device_table(result.devices, wide, with_ids=False)]
    if messages := [Cell(finding.message) for node in result.nodes for finding in node.findings]:
        blocks += [Cell(""), *messages]
    if age := text.sample_age(result.header):
        blocks += [Cell(""), Cell(age.strip())]
    return blocks
