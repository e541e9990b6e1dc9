"""What `events` prints."""

import time
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import UNSET, UnsetType

from kubectl_gputop.commands.events import Timeline
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.explanations import kubectl
from kubectl_gputop.model.timeline import EventType, NodeIncidents, TimelineEntry
from kubectl_gputop.model.units import DAY, MINUTE, duration, utc_minute
from kubectl_gputop.model.xid_catalog import look_up
from kubectl_gputop.render import text
from kubectl_gputop.render.documents import Document, PeriodDocumentItem, build_document, period_keys
from kubectl_gputop.render.items import Item, rounded, timestamp
from kubectl_gputop.render.markdown import report_heading, to_markdown
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, CommandCell
from kubectl_gputop.render.views import View

_COLORS = {
    **dict.fromkeys((EventType.JOB_FAILED, EventType.NODE_NOT_READY, EventType.NODE_UNHEALTHY), Color.BAD),
    **dict.fromkeys((EventType.XID, EventType.JOB_RESTARTED, EventType.JOB_HUNG, EventType.JOB_IDLE), Color.WARN),
}


class EventItem(Item, kw_only=True):
    time: str | None
    type: str
    namespace: str | None
    job: str | None
    pod: str | None
    node: str | None
    uuid: str | None
    text: str
    context: str | UnsetType = UNSET


class IncidentItem(Item, kw_only=True):
    name: str
    incidents: int
    failed_jobs: int
    xids: int | None
    down_seconds: float | None
    last: str | None
    context: str | UnsetType = UNSET


class EventListDocument(PeriodDocumentItem, kw_only=True):
    """From `events`."""

    kind: Literal["EventList"]
    items: list[EventItem]


class IncidentListDocument(PeriodDocumentItem, kw_only=True):
    """From `events --by node`."""

    kind: Literal["IncidentList"]
    items: list[IncidentItem]


def _event_items(timeline: Timeline) -> list[EventItem]:
    return [
        EventItem.of(entry, time=timestamp(entry.time), uuid=entry.device.uuid if entry.device else None)
        for entry in timeline.entries
    ]


def _incident_items(timeline: Timeline) -> list[IncidentItem]:
    return [
        IncidentItem.of(
            row, down_seconds=rounded(row.down_seconds, 0), last=timestamp(row.last.time if row.last else None)
        )
        for row in timeline.nodes
    ]


def _document(document_type: type[PeriodDocumentItem], timeline: Timeline, items: Sequence[Item]) -> Document:
    period = period_keys(timeline.start, timeline.end, timeline.covered_from)
    return build_document(document_type, timeline.header, **period, items=items)


def _time_cell(seconds: float) -> Cell:
    moment = time.strftime("%m-%d %H:%M:%S", time.gmtime(seconds))
    return Cell(moment, brief=moment.rpartition(":")[0])


def event_table(timeline: Timeline, wide: bool) -> Table[TimelineEntry]:
    def job_cell(entry: TimelineEntry) -> Cell:
        prefix = "" if timeline.header.namespace else f"{entry.namespace}/"
        return Cell(prefix + entry.job) if entry.job else text.NOT_APPLICABLE

    columns: list[Column[TimelineEntry]] = [
        Column("TIME", lambda entry: _time_cell(entry.time)),
        Column("TYPE", lambda entry: Cell(entry.type.value, _COLORS.get(entry.type, Color.PLAIN))),
        Column("JOB", job_cell),
        Column("POD", lambda entry: Cell(entry.pod or "-"), priority=1, shown=wide),
        Column("NODE", lambda entry: Cell(entry.node or "-")),
        Column("TEXT", lambda entry: Cell(entry.text)),
    ]
    return Table(columns=columns, rows=timeline.entries, ends_in_prose=True, wraps_last=True)


def _incident_table(timeline: Timeline) -> Table[NodeIncidents]:
    def down_cell(row: NodeIncidents) -> Cell:
        return (
            Cell(duration(row.down_seconds)) if row.down_seconds else Cell(text.NA if row.down_seconds is None else "-")
        )

    columns: list[Column[NodeIncidents]] = [
        Column("NODE", lambda row: Cell(row.name)),
        Column("INCIDENTS", lambda row: text.known(row.incidents)),
        Column("FAILED-JOBS", lambda row: text.known(row.failed_jobs)),
        Column("XIDS", lambda row: text.known(row.xids)),
        Column("DOWN", down_cell),
        Column("LAST", lambda row: _time_cell(row.last.time) if row.last else text.NOT_APPLICABLE),
    ]
    return Table(columns=columns, rows=timeline.nodes)


def _period(timeline: Timeline) -> str:
    return f"{utc_minute(timeline.start)} to {utc_minute(timeline.end)} UTC"


def _blocks(timeline: Timeline, table: Table[TimelineEntry] | Table[NodeIncidents], nothing: str) -> list[Block]:
    if not table.rows:
        known = "" if timeline.header.complete else ", as far as could be seen"
        return [Cell(f"{nothing} from {_period(timeline)}{known}.")]
    return [table, Cell(""), Cell(f"From {_period(timeline)}.", Color.FAINT)]


def _incident_blocks(timeline: Timeline, wide: bool) -> list[Block]:
    blocks = _blocks(timeline, _incident_table(timeline), "No node had an incident")
    if timeline.nodes and not timeline.subject:
        header = timeline.header
        scope: tuple[str, ...] = ("-n", header.namespace) if header.namespace else ("-A",)
        scope += ("--context", context) if (context := timeline.nodes[0].context) else ()
        period = ("--from", timestamp(timeline.start) or "", "--to", timestamp(timeline.end) or "")
        is_default = abs(timeline.end - header.now) < MINUTE and abs(timeline.end - timeline.start - DAY) < MINUTE
        command = kubectl("gputop", "events", *scope, "--node", timeline.nodes[0].name, *(() if is_default else period))
        blocks.append(CommandCell(f"Next: {command} -o markdown"))
    return blocks


def _card_table(timeline: Timeline) -> Table[TimelineEntry]:
    def known(read: Callable[[Device], object]) -> Callable[[TimelineEntry], Cell]:
        return lambda entry: (
            Cell(str(value)) if entry.device and (value := read(entry.device)) is not None else Cell(text.NA)
        )

    columns: list[Column[TimelineEntry]] = [
        Column("NODE", lambda entry: text.known(entry.node)),
        Column("GPU", known(lambda device: device.index)),
        Column("XID", lambda entry: text.known(entry.xid)),
        Column("UUID", known(lambda device: device.uuid)),
        Column("PCI", known(lambda device: device.pci_bus_id)),
        Column("MODEL", known(lambda device: device.model)),
        Column("DRIVER", lambda entry: text.known(entry.driver)),
        Column("ADVICE", lambda entry: Cell(look_up(entry.xid or 0).advice)),
    ]
    faults = {(entry.context, entry.device.card, entry.xid): entry for entry in timeline.entries if entry.device}
    return Table(columns=columns, rows=list(faults.values()))


def _ticket(timeline: Timeline, blocks: list[Block]) -> str:
    header = timeline.header
    places = (timeline.subject, header.namespace and f"namespace {header.namespace}", text.clusters(header))
    cards = _card_table(timeline)
    heading = report_heading(f"GPU events of {' in '.join(filter(None, places))}", header)
    appendix: list[Block] = [Cell("Cards", Color.STRONG), cards] if cards.rows else []
    return to_markdown([*heading, *blocks, *appendix])


def _event_blocks(timeline: Timeline, wide: bool) -> list[Block]:
    return _blocks(timeline, event_table(timeline, wide), "Nothing happened")


EVENTS: View[Timeline] = View(
    blocks=_event_blocks,
    document=lambda timeline: _document(EventListDocument, timeline, _event_items(timeline)),
    csv=lambda timeline: item_columns(EventItem, _event_items(timeline)),
    names=lambda timeline: (entry.type.value for entry in timeline.entries),
    formats={"markdown": lambda timeline, streaming: _ticket(timeline, _event_blocks(timeline, wide=False))},
)
INCIDENTS: View[Timeline] = View(
    blocks=_incident_blocks,
    document=lambda timeline: _document(IncidentListDocument, timeline, _incident_items(timeline)),
    csv=lambda timeline: item_columns(IncidentItem, _incident_items(timeline)),
    names=lambda timeline: (row.name for row in timeline.nodes),
    formats={"markdown": lambda timeline, streaming: _ticket(timeline, _incident_blocks(timeline, wide=False)[:3])},
)
