"""What `node` prints: the node table, and the table of totals for each GPU model."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.nodes import ModelTotal, Node
from kubectl_gputop.model.samples import SENSORS
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.render import device_sums, items, text
from kubectl_gputop.render.devices import device_table
from kubectl_gputop.render.documents import Document, DocumentItem, build_document
from kubectl_gputop.render.findings import finding_line
from kubectl_gputop.render.items import DeviceItem, FindingItem, Item
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table, paragraphs
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.render.views import View


class _NodeItem(Item, kw_only=True):
    name: str
    status: str
    schedulable: bool
    taints: list[str]
    model: str | None
    modes: list[str]
    total_gpus: int
    allocated_gpus: int | None
    free_gpus: int | None
    unhealthy_gpus: int
    total_shares: float | None
    allocated_shares: float | None
    duty_cycle_percent: float | None
    devices: list[DeviceItem] | UnsetType = UNSET
    physical_gpus: int | None
    restricted: bool
    findings: list[FindingItem]
    context: str | UnsetType = UNSET


def _node_item(node: Node, with_devices: bool = False) -> _NodeItem:
    return _NodeItem.of(
        node,
        taints=list(node.taint_names),
        modes=sorted(node.modes),
        allocated_gpus=items.gpus_of(node.allocated),
        total_shares=items.rounded(node.total_shares),
        allocated_shares=items.shares_of(node.allocated),
        duty_cycle_percent=items.rounded(node.usage.duty_percent),
        devices=[items.device_item(device) for device in node.devices] if with_devices else UNSET,
        findings=[items.finding_item(finding) for finding in node.findings],
    )


class _ModelItem(Item, kw_only=True):
    model: str | None
    nodes: int
    free_nodes: int
    total_gpus: int
    allocated_gpus: int | None
    free_gpus: int | None
    schedulable_gpus: int | None
    unhealthy_gpus: int
    total_shares: float | None
    allocated_shares: float | None
    physical_gpus: int | None
    restricted_gpus: int | None


def _model_item(total: ModelTotal) -> _ModelItem:
    return _ModelItem.of(
        total,
        allocated_gpus=items.gpus_of(total.allocated),
        total_shares=items.rounded(total.total_shares),
        allocated_shares=items.shares_of(total.allocated),
    )


def node_status(node: Node) -> Cell:
    suffix, color = ("", Color.PLAIN) if node.schedulable else (",SchedulingDisabled", Color.WARN)
    brief = "Cordoned" if suffix and node.status == "Ready" else None
    return Cell(node.status + suffix, color if node.status == "Ready" else Color.BAD, brief=brief)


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
    color = Color.WARN if Severity.WARNING in severities else Color.FAINT
    return Cell(", ".join(remarks), Color.BAD if Severity.ERROR in severities else color)


# A node and a model's total have these columns in common.
_GpuRow = Node | ModelTotal
_MODEL: Column[_GpuRow] = Column("MODEL", lambda row: text.known(row.model), priority=4)
_TOTAL: Column[_GpuRow] = Column("TOTAL", lambda row: Cell(str(row.total_gpus)), sort_key=lambda row: (row.total_gpus,))
_PHYSICAL: Column[_GpuRow] = Column(
    "PHYSICAL",
    lambda row: text.known(row.physical_gpus),
    priority=4,
    is_relevant=lambda row: row.physical_gpus not in (None, row.total_gpus),
)
_ALLOCATED: Column[_GpuRow] = Column(
    "ALLOCATED", lambda row: text.gpus(row.allocated), sort_key=lambda row: (row.allocated.gpus,)
)
_FREE: Column[_GpuRow] = Column(
    "FREE", lambda row: text.known(row.schedulable_gpus), sort_key=lambda row: (row.schedulable_gpus,)
)
_UNALLOCATED: Column[_GpuRow] = Column("UNALLOCATED", lambda row: text.known(row.free_gpus), priority=5)
_UNHEALTHY: Column[_GpuRow] = Column(
    "UNHEALTHY",
    lambda row: Cell(str(count := row.total_gpus - row.working_gpus), Color.BAD if count else Color.PLAIN),
    sort_key=lambda row: (row.total_gpus - row.working_gpus,),
    priority=1,
    is_relevant=lambda row: row.working_gpus < row.total_gpus,
)


def node_table(nodes: Sequence[Node], wide: bool) -> Table[Node]:
    columns: list[Column[Node]] = [
        Column("NAME", lambda node: Cell(node.name)),
        Column("STATUS", node_status, priority=1),
        _MODEL,
        _TOTAL,
        _PHYSICAL,
        _ALLOCATED,
        _FREE,
        _UNALLOCATED.shown_if(wide),
        _UNHEALTHY,
        Column(
            "SHARES", _shares_cell, priority=3, is_relevant=lambda node: node.allocated.shares or node.total_shares != 0
        ),
        device_sums.DUTY.through(lambda node: node.usage),
        device_sums.MEMORY.with_priority(3).through(lambda node: node.usage),
        device_sums.POWER.with_priority(6).shown_if(wide).through(lambda node: node.usage),
        Column("TAINTS", lambda node: text.optional(",".join(node.taint_names)), priority=7, shown=wide),
        Column(
            "NOTE",
            _note_cell,
            priority=0 if any(node.findings for node in nodes) else 5,
            is_relevant=lambda node: _note_cell(node).text,
        ),
    ]
    return Table(columns=columns, rows=nodes)


def _model_table(models: Sequence[ModelTotal], wide: bool) -> Table[ModelTotal]:
    columns: list[Column[ModelTotal]] = [
        _MODEL,
        Column("NODES", lambda total: Cell(str(total.nodes)), priority=3),
        Column("FREE-NODES", lambda total: Cell(str(total.free_nodes)), shown=wide),
        _TOTAL,
        _PHYSICAL,
        _ALLOCATED,
        _FREE,
        Column("LARGEST-POD", lambda total: text.known(total.largest_pod_gpus), priority=2),
        _UNALLOCATED.shown_if(wide),
        Column(
            "RESTRICTED",
            lambda total: text.known(total.restricted_gpus),
            is_relevant=lambda total: total.restricted_gpus != 0,
        ),
        _UNHEALTHY,
        Column(
            "SHARES",
            lambda total: text.shares(total.allocated.shares, total.total_shares),
            is_relevant=lambda total: total.total_shares != 0,
        ),
    ]
    return Table(columns=columns, rows=models)


def _node_blocks(result: NodeList, wide: bool) -> list[Block]:
    if not (nodes := result.nodes):
        return []
    gpus = pluralize(sum(node.total_gpus for node in nodes), "GPU")
    summary = Cell(f"Total: {gpus} on {pluralize(len(nodes), 'node')}.{text.sample_age(result.header)}")
    return [node_table(nodes, wide), Cell(""), _model_table(result.models, wide), Cell(""), summary]


def _node_detail_blocks(result: NodeList, wide: bool) -> list[Block]:
    findings = [
        finding_line(replace(finding, context=node.context)) for node in result.nodes for finding in node.findings
    ]
    age = text.sample_age(result.header).strip()
    return paragraphs(
        [node_table(result.nodes, wide), *findings],
        [device_table(result.devices, wide, with_ids=False)] if result.devices else [],
        [Cell(age)] if age else [],
    )


class NodeListDocument(DocumentItem, kw_only=True):
    """From `node`. Nodes that were named have `devices`."""

    kind: Literal["NodeList"]
    models: list[_ModelItem]
    items: list[_NodeItem]


def _node_document(result: NodeList, with_devices: bool = False) -> Document:
    return build_document(
        NodeListDocument,
        result.header,
        models=[_model_item(total) for total in result.models],
        items=[_node_item(node, with_devices) for node in result.nodes],
    )


NODES: View[NodeList] = View(
    blocks=_node_blocks,
    document=_node_document,
    csv=lambda result: item_columns(_NodeItem, [_node_item(node) for node in result.nodes]),
    names=lambda result: (f"node/{node.name}" for node in result.nodes),
    nothing="No GPU nodes found",
    empty_table=partial(node_table, ()),
)
NODE_DETAIL = replace(
    NODES,
    blocks=_node_detail_blocks,
    document=partial(_node_document, with_devices=True),
    empty_table=partial(device_table, ()),
    item_needs=SENSORS,
)
