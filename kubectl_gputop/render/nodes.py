"""The node table, and totals for each GPU model."""

from collections.abc import Sequence

from kubectl_gputop.model.nodes import ModelTotal, Node
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.devices import device_table, sample_age
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color


def _status(node: Node) -> Cell:
    tone = Color.BAD if node.status != "Ready" else Color.PLAIN if node.schedulable else Color.WARN
    return Cell(node.status + ("" if node.schedulable else ",SchedulingDisabled"), tone)


def _unhealthy(gpus: int) -> Cell:
    return Cell(str(gpus), Color.BAD if gpus else Color.PLAIN)


def _note(node: Node) -> Cell:
    remarks = [
        "shared: GPUs are slots" if mode == "shared" and node.total_gpus else mode for mode in sorted(node.modes)
    ]
    # Nearly every GPU node has the taint that keeps other pods off it.
    remarks += [
        f"taint {taint}" for taint in node.taints if not taint.startswith(("nvidia.com/gpu:", "node.kubernetes.io/"))
    ]
    return Cell(", ".join(remarks), Color.FAINT)


def node_table(nodes: Sequence[Node], wide: bool) -> Table[Node]:
    columns: list[Column[Node]] = [
        Column("NAME", lambda node: Cell(node.name)),
        Column("STATUS", _status, priority=2),
        Column("MODEL", lambda node: text.known(node.model), priority=4),
        Column("TOTAL", lambda node: Cell(str(node.total_gpus)), order=lambda node: node.total_gpus),
        Column("ALLOCATED", lambda node: text.gpus(node.allocated), order=lambda node: node.allocated.gpus),
        Column("FREE", lambda node: text.known(node.free_gpus), order=lambda node: node.free_gpus),
        Column(
            "UNHEALTHY",
            lambda node: _unhealthy(node.unhealthy_gpus),
            priority=1,
            order=lambda node: node.unhealthy_gpus,
        ),
        Column(
            "SHARES",
            lambda node: text.shares(
                node.allocated.shares, node.total_shares or None if node.allocated.shares else node.total_shares
            ),
            any(node.allocated.shares or node.total_shares != 0 for node in nodes),
            3,
        ),
        Column("DUTY", lambda node: text.mean_duty(node.usage), order=lambda node: node.usage.duty_percent),
        Column(
            "MEMORY",
            lambda node: text.memory_percent(node.usage),
            priority=3,
            order=lambda node: node.usage.memory_percent,
        ),
        Column("POWER", lambda node: text.known(node.usage.power_watts, "W"), wide, 6),
        Column("TAINTS", lambda node: text.optional(",".join(node.taints)), wide, 7),
        Column("NOTE", _note, any(_note(node).text for node in nodes), 5),
    ]
    return Table(columns, nodes)


def _model_table(models: Sequence[ModelTotal]) -> Table[ModelTotal]:
    columns: list[Column[ModelTotal]] = [
        Column("MODEL", lambda total: text.known(total.model)),
        Column("NODES", lambda total: Cell(str(total.nodes))),
        Column("WHOLLY-FREE", lambda total: Cell(str(total.free_nodes))),
        Column("TOTAL", lambda total: Cell(str(total.total_gpus))),
        Column("ALLOCATED", lambda total: text.gpus(total.allocated)),
        Column("FREE", lambda total: text.known(total.free_gpus)),
        Column(
            "SCHEDULABLE",
            lambda total: text.known(total.schedulable_gpus),
            any(m.schedulable_gpus != m.free_gpus for m in models),
        ),
        Column("UNHEALTHY", lambda total: _unhealthy(total.unhealthy_gpus)),
        Column(
            "SHARES",
            lambda total: text.shares(total.allocated.shares, total.total_shares),
            any(m.total_shares != 0 for m in models),
        ),
    ]
    return Table(columns, models)


def node_blocks(report: Report, wide: bool) -> list[Block]:
    if not report.nodes:
        return []
    gpus = pluralize(sum(node.total_gpus for node in report.nodes), "GPU")
    summary = Cell(f"Total: {gpus} on {pluralize(len(report.nodes), 'node')}.{sample_age(report)}")
    return [node_table(report.nodes, wide), Cell(""), _model_table(report.models), Cell(""), summary]


def node_detail_blocks(report: Report, wide: bool) -> list[Block]:
    devices: list[Block] = [Cell(""), device_table(report.devices, wide, identities=False)] if report.devices else []
    age = [Cell(""), Cell(sample_age(report).strip())] if report.sample_age_seconds is not None else []
    return [node_table(report.nodes, wide), *devices, *age]
