"""What `fit` prints."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import UNSET, UnsetType

from kubectl_gputop.commands.fit import FitReport
from kubectl_gputop.model.amounts import amount_text
from kubectl_gputop.model.scheduling import NodeFit, Quota
from kubectl_gputop.render import text
from kubectl_gputop.render.documents import Document, DocumentItem, build_document
from kubectl_gputop.render.explanations import BlockerItem, blocker_item, explanation_blocks
from kubectl_gputop.render.items import Item
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table, paragraphs
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.render.views import View


class NodeFitItem(Item, kw_only=True):
    """One GPU node. `pods` is how many copies of the job's largest pod fit there, and `obstacle` why none does."""

    node: str
    model: str | None
    free_gpus: int | None
    pods: int | None
    obstacle: str | None
    context: str | UnsetType = UNSET


class FitReportDocument(DocumentItem, kw_only=True):
    """From `fit`. `fits` is null if it cannot tell, and `unchecked` then says why.

    `podsPlaced` is the number of the job's pods that the nodes have room for, regardless of quotas.
    """

    kind: Literal["FitReport"]
    fits: bool | None
    cause: str | None
    summary: str | None
    pods_placed: int | None
    estimated: bool
    unchecked: Sequence[str]
    blockers: list[BlockerItem]
    quotas: Sequence[Quota]
    items: list[NodeFitItem]


class _ModelRow(NamedTuple):
    model: str | None
    nodes: int
    free_gpus: int | None
    largest_pod: int | None
    context: str | None


def _items(report: FitReport) -> list[NodeFitItem]:
    return [NodeFitItem.of(fit) for fit in report.nodes]


def _document(report: FitReport) -> Document:
    explanation = report.explanation
    return build_document(
        FitReportDocument,
        report.header,
        fits=report.fits,
        cause=explanation.cause if explanation and not report.fits else None,
        summary=explanation and explanation.summary,
        pods_placed=report.pods_placed,
        estimated=report.estimated,
        unchecked=report.unchecked,
        blockers=[blocker_item(blocker) for blocker in explanation.blockers] if explanation else [],
        quotas=report.quotas,
        items=_items(report),
    )


def _model_row(model: str | None, nodes: Sequence[NodeFit]) -> _ModelRow:
    usable = [node.free_gpus for node in nodes if node.pods != 0]
    if None in usable:
        return _ModelRow(model, len(nodes), None, None, nodes[0].context)
    return _ModelRow(
        model, len(nodes), sum(filter(None, usable)), max(filter(None, usable), default=0), nodes[0].context
    )


def _model_table(nodes: Sequence[NodeFit]) -> Table[_ModelRow]:
    models = sorted({(node.context, node.model) for node in nodes}, key=lambda key: (key[0], key[1] is None, key[1]))
    columns: list[Column[_ModelRow]] = [
        Column("MODEL", lambda row: text.known(row.model)),
        Column("NODES", lambda row: text.known(row.nodes)),
        Column("FREE", lambda row: text.known(row.free_gpus)),
        Column("LARGEST-POD", lambda row: text.known(row.largest_pod)),
    ]
    rows = [_model_row(key[1], [node for node in nodes if (node.context, node.model) == key]) for key in models]
    return Table(columns=columns, rows=rows)


def _node_table(nodes: Sequence[NodeFit]) -> Table[NodeFit]:
    columns: list[Column[NodeFit]] = [
        Column("NODE", lambda row: Cell(row.node)),
        Column("MODEL", lambda row: text.known(row.model)),
        Column("UNALLOCATED", lambda row: text.known(row.free_gpus)),
        Column("PODS", lambda row: text.known(row.pods)),
        Column("OBSTACLE", lambda row: text.optional(row.obstacle)),
    ]
    return Table(columns=columns, rows=nodes, ends_in_prose=True)


def _quota_table(quotas: Sequence[Quota]) -> Table[Quota]:
    def amount(quota: Quota, value: float) -> Cell:
        return Cell(amount_text(quota.resource, value))

    columns: list[Column[Quota]] = [
        Column("KIND", lambda row: Cell(row.kind)),
        Column("NAME", lambda row: Cell(row.name)),
        Column("RESOURCE", lambda row: Cell(row.resource)),
        Column("USED", lambda row: amount(row, row.used)),
        Column("LIMIT", lambda row: amount(row, row.limit)),
        Column("HEADROOM", lambda row: amount(row, max(0, row.limit - row.used))),
    ]
    return Table(columns=columns, rows=quotas)


def _blocks(report: FitReport, wide: bool) -> list[Block]:
    sections: list[list[Block]] = []
    if report.explanation:
        sections.append(explanation_blocks(report.explanation, wide))
    elif report.nodes:
        note = [
            Cell("This is an estimate: it counts the GPUs for which the exporters name no pod.", Color.WARN)
        ] * report.estimated
        sections.append([_model_table(report.nodes), *note])
    elif not report.unchecked:
        sections.append([Cell("No matching node offers whole GPUs.")])
    if wide and report.nodes:
        sections.append([_node_table(report.nodes)])
    if report.quotas and (wide or not report.explanation):
        sections.append([_quota_table(report.quotas)])
    if report.unchecked and not report.explanation:
        sections.append([Cell(f"This is not the whole answer: {'; '.join(report.unchecked)}.", Color.WARN)])
    return paragraphs(*sections)


FIT: View[FitReport] = View(
    blocks=_blocks,
    document=_document,
    csv=lambda report: item_columns(NodeFitItem, _items(report)),
    names=lambda report: [node.node for node in report.nodes if node.pods],
)
