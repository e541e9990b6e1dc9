"""The live screen's lists, and the page of one node."""

from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.commands.device import DeviceList
from kubectl_gputop.commands.events import Timeline
from kubectl_gputop.commands.host import HostList
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.live.findings import FindingList
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import Job, JobKey, RemovedJob, Usage
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import NOTHING, Pod
from kubectl_gputop.model.timeline import TimelineEntry
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.render import job_page, jobs, text
from kubectl_gputop.render.devices import device_table
from kubectl_gputop.render.events import event_table
from kubectl_gputop.render.findings import finding_color, finding_line, finding_table
from kubectl_gputop.render.hosts import ProcessRow, process_table
from kubectl_gputop.render.idle import idle_table
from kubectl_gputop.render.nodes import node_status, node_table
from kubectl_gputop.render.spans import Line, line_of, wrapped
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.tui.job_pages import JobPage
from kubectl_gputop.tui.page import Page, Preview, has_history

_DeviceFrame = NodeList | DeviceList | HostList
_DETAIL_LINES = 4


class JobsPage(Page[JobList]):
    """Lists the jobs, and for a while those that have finished or were deleted."""

    title = "jobs"

    def table(self, frame: JobList, wide: bool) -> Table[Job]:
        table = jobs.job_table(frame.jobs, frame.header, wide, compact=True)
        if not frame.departed:
            return table
        removed_jobs = {removed.job.key: removed for removed in frame.departed}
        last_rows = (replace(removed.job, allocated=NOTHING, usage=Usage()) for removed in removed_jobs.values())
        columns = [_dim_removed_jobs(column, removed_jobs) for column in table.columns]
        return replace(table, columns=columns, rows=[*table.rows, *last_rows])

    def key(self, row: Job) -> Hashable:
        return row.key

    def open(self, row: Job, frame: JobList) -> Page[Any]:
        return JobPage(row)


def _dim_removed_jobs(column: Column[Job], removed_jobs: dict[JobKey, RemovedJob]) -> Column[Job]:
    def cell(job: Job) -> Cell:
        if (removed := removed_jobs.get(job.key)) is None:
            return column.cell(job)
        texts = {jobs.STATUS.id: removed.status, jobs.NOTE.id: "just deleted" if removed.deleted else "just finished"}
        return Cell(texts.get(column.id) or column.cell(job).text, Color.FAINT)

    return replace(column, cell=cell)


class IdlePage(JobsPage):
    title = "idle"

    def table(self, frame: JobList, wide: bool) -> Table[Job]:
        return idle_table(frame.jobs, frame.header, wide)

    def heading(self, frame: JobList, width: int, height: int) -> list[Line]:
        assert isinstance(frame, IdleList)
        lines: list[Line] = []
        for title, others in (("Probably hung", frame.hung_jobs), ("Unknown, for lack of samples", frame.unknown_jobs)):
            if others:
                lines += wrapped(Cell(f"{title}: {join_truncated(job.path for job in others)}", Color.WARN), width, 2)
        return lines


class NodesPage(Page[NodeList]):
    title = "nodes"
    namespaced = False

    def table(self, frame: NodeList, wide: bool) -> Table[Node]:
        return node_table(frame.nodes, wide)

    def key(self, row: Node) -> Hashable:
        return row.name

    def open(self, row: Node, frame: NodeList) -> Page[Any]:
        return NodePage(row.name)

    def preview(self, row: Node, frame: NodeList, width: int, height: int) -> Preview:
        has_plots = bool(row.usage.reporting) and has_history(frame)
        return Preview(_node_heading(row, width, height + 1, 0, has_plots), row.name if has_plots else None)


def _node_heading(node: Node, width: int, height: int, rows: int, with_plots: bool) -> list[Line]:
    status = node_status(node)
    first = next(iter(node.findings), None)
    verdict = Cell(first.short_note, finding_color(first)) if first else Cell(status.fitted_text, status.color)
    facts = [status.fitted_text] * bool(first) + [
        f"{node.total_gpus} x {node.model or 'GPU'}",
        f"{text.gpus(node.allocated).text} allocated",
        f"{text.known(node.schedulable_gpus).text} free",
        *(f"taint {taint}" for taint in node.unusual_taints),
    ]
    lines = job_page.title_lines(node.name, verdict, ", ".join(facts), width)
    lines += job_page.whole_findings([*map(finding_line, node.findings)], width, max(1, height // 3))
    return lines + (job_page.sized_plots(node.history, width, height - len(lines) - 1 - rows) if with_plots else [])


class DevicesPage(Page[_DeviceFrame]):
    title = "devices"

    def table(self, frame: _DeviceFrame, wide: bool) -> Table[Device]:
        return device_table(frame.devices, wide)

    def key(self, row: Device) -> Hashable:
        return row.node, row.key

    def job_of(self, row: Device | None, frame: _DeviceFrame) -> Job | None:
        if row is None or isinstance(frame, HostList):
            return None
        pods = {(holder.namespace, holder.pod) for holder in row.holders}
        return next((job for job in frame.jobs if any(member.pod.key in pods for member in job.instances)), None)

    def pod_of(self, row: Device | None, frame: _DeviceFrame) -> Pod | None:
        job, names = self.job_of(row, frame), {holder.pod for holder in row.holders} if row else set()
        return next((instance.pod for instance in job.instances if instance.pod.name in names), None) if job else None

    def preview(self, row: Device, frame: _DeviceFrame, width: int, height: int) -> Preview:
        return Preview()

    def open(self, row: Device, frame: _DeviceFrame) -> Page[Any] | None:
        if row.processes is not None:
            return ProcessesPage(row)
        job = self.job_of(row, frame)
        return JobPage(job) if job else None


class NodePage(DevicesPage):
    """Shows one node: its state, its findings, its recent history and its devices."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.title = self.focus = name

    @classmethod
    def opening(cls, frame: _DeviceFrame) -> Page[Any]:
        assert isinstance(frame, NodeList)
        return cls(frame.nodes[0].name) if len(frame.nodes) == 1 else NodesPage()

    def table(self, frame: _DeviceFrame, wide: bool) -> Table[Device]:
        table = device_table([device for device in frame.devices if device.node == self.title], wide, with_ids=False)
        return replace(table, columns=[column for column in table.columns if column.id not in ("node", "model")])

    def heading(self, frame: _DeviceFrame, width: int, height: int) -> list[Line]:
        if not (isinstance(frame, NodeList) and (node := frame.node(self.title))):
            return [line_of(Cell(f"{self.title} is not listed.", Color.WARN))]
        has_plots = node.history is not None or has_history(frame) or bool(node.usage.reporting)
        return _node_heading(node, width, height, len(node.devices), has_plots)


class ProcessesPage(Page[_DeviceFrame]):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.title, self._device_key = f"{device.node} GPU {device.label}", (device.node, device.key)

    def table(self, frame: _DeviceFrame, wide: bool) -> Table[ProcessRow]:
        return process_table([device for device in frame.devices if (device.node, device.key) == self._device_key])

    def key(self, row: ProcessRow) -> Hashable:
        return row.process.pid


def _detail(cell: Cell, width: int, height: int) -> list[Line]:
    """Write out the row under the cursor. A fixed height keeps the rows in place."""
    return [*wrapped(cell, width, height), *[[]] * height][:height]


class FindingsPage(Page[FindingList]):
    """Lists the findings. The one under the cursor is written out above them."""

    title = "findings"

    def table(self, frame: FindingList, wide: bool) -> Table[Finding]:
        return finding_table(frame.findings, frame.header.now)

    def key(self, row: Finding) -> Hashable:
        return row.id, tuple(job.key for job in row.jobs), row.pod, row.node, row.card, row.uuid

    def heading(self, frame: FindingList, width: int, height: int) -> list[Line]:
        lines: list[Line] = []
        if frame.unknown_reasons:
            lines += wrapped(Cell(f"Could not tell: {'; '.join(frame.unknown_reasons)}", Color.WARN), width, 2)
        if selected := next((finding for finding in frame.findings if self.key(finding) == self.cursor), None):
            lines += _detail(finding_line(selected), width, _DETAIL_LINES)
        return lines

    def pod_of(self, row: Finding | None, frame: FindingList) -> Pod | None:
        job = self.job_of(row, frame)
        named = (instance.pod for instance in job.instances if instance.pod.name == row.pod) if job and row else ()
        return next(iter(named), None) or super().pod_of(row, frame)

    def job_of(self, row: Finding | None, frame: FindingList) -> Job | None:
        keys = {job.key for job in row.jobs} if row else set()
        return next((job for job in frame.jobs if job.key in keys), None)

    def open(self, row: Finding, frame: FindingList) -> Page[Any] | None:
        job = self.job_of(row, frame)
        return JobPage(job) if job else None


class EventsPage(Page[Timeline]):
    """Lists what happened in the last day, the newest first. The event under the cursor is written out above."""

    title = "events"

    def table(self, frame: Timeline, wide: bool) -> Table[TimelineEntry]:
        return event_table(frame, wide)

    def key(self, row: TimelineEntry) -> Hashable:
        return round(row.time), row.type, row.namespace, row.job, row.node

    def heading(self, frame: Timeline, width: int, height: int) -> list[Line]:
        selected = next((entry for entry in frame.entries if self.key(entry) == self.cursor), None)
        return _detail(Cell(selected.text), width, 2) if selected else []

    def job_of(self, row: TimelineEntry | None, frame: Timeline) -> Job | None:
        return next((job for job in frame.jobs if row and (job.namespace, job.name) == (row.namespace, row.job)), None)

    def open(self, row: TimelineEntry, frame: Timeline) -> Page[Any] | None:
        job = self.job_of(row, frame)
        return JobPage(job) if job else None
