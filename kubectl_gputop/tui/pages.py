"""Each page of the live screen says what it lists, and where Enter leads."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, Generic, Self, TypeVar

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
from kubectl_gputop.model.jobs import Instance, Job, JobKey, Period, RemovedJob, Usage
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import NOTHING
from kubectl_gputop.model.timeline import TimelineEntry
from kubectl_gputop.model.units import join_truncated, pluralize
from kubectl_gputop.render import device_sums, jobs
from kubectl_gputop.render.devices import device_table
from kubectl_gputop.render.events import event_table
from kubectl_gputop.render.hosts import ProcessRow, process_table
from kubectl_gputop.render.idle import idle_table
from kubectl_gputop.render.instances import HOST_COLUMNS, InstanceRow, device_columns, instance_rows, pod_columns
from kubectl_gputop.render.nodes import node_table
from kubectl_gputop.render.periods import period_table
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.tui import plots
from kubectl_gputop.tui.spans import Line, line_of, wrapped

Frame = JobList | HostList
"""One result of a live view."""
F = TypeVar("F", bound=Frame, contravariant=True)
_DeviceFrame = NodeList | DeviceList | HostList
_GRID_FROM_INSTANCES = 5
_MIN_TABLE_LINES = 4
_MIN_GRID_LINES = 2
_DETAIL_LINES = 4

# `job NAME` prints a row for each device. A job's page has a row for each instance, and sums its devices up in these.
_INSTANCE_USAGE_COLUMNS: list[Column[Instance]] = [
    Column("GPUS", lambda instance: Cell(plots.gpu_strip(instance) or "-")),
    device_sums.DUTY.through(lambda instance: instance.usage),
    device_sums.MEMORY.with_priority(1).through(lambda instance: instance.usage),
    device_sums.POWER.with_priority(4).through(lambda instance: instance.usage),
]


class Page(ABC, Generic[F]):
    """A page is a table with some lines above it. It remembers its own cursor, order and filter."""

    title = ""
    focus: JobKey | None = None
    """The page plots the history of this job."""
    namespaced = True
    """Whether a namespace narrows what the page lists."""

    def __init__(self) -> None:
        self.cursor: Hashable = None
        self.position = self.top = 0
        self.sort_column_id: str | None = None
        self.reverse = False
        self.filter = ""
        self.width = 80

    @classmethod
    def opening(cls, frame: F) -> Self:
        """Return the page with which the screen opens on this frame."""
        return cls()

    @abstractmethod
    def table(self, frame: F, wide: bool) -> Table[Any]: ...

    @abstractmethod
    def key(self, row: Any) -> Hashable:
        """Return what identifies a row from one frame to the next."""

    def heading(self, frame: F, width: int, height: int) -> list[Line]:
        """Return the lines above the table, leaving room for some rows. It is called after `table`."""
        return []

    def open(self, row: Any, frame: F) -> "Page[Any] | None":
        """Return the page that Enter opens on this row."""
        return None

    def job_of(self, row: Any, frame: F) -> Job | None:
        """Return the job that `why` explains while the cursor is on this row. An empty table has None as its row."""
        return row if isinstance(row, Job) else None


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


class JobPage(Page[JobList]):
    """Shows one job: its findings, its recent history and its instances."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.title, self.focus, self._job = job.name, job.key, job
        self._removed: RemovedJob | None = None
        self._listed = True

    @classmethod
    def opening(cls, frame: JobList) -> Self:
        return cls(frame.jobs[0])

    def job_of(self, row: Any, frame: JobList) -> Job:
        return self._job

    def _update(self, frame: JobList) -> None:
        """Find the job in a new frame. If it was deleted and created again, follow the new one."""
        last = self._job
        candidates = [job for job in frame.jobs if (job.namespace, job.full_name) == (last.namespace, last.full_name)]
        self._listed = bool(candidates)
        if candidates:
            self._job = next((job for job in candidates if job.key == last.key), candidates[0])
            self.focus, self._removed = self._job.key, None
        elif removed := next((removed for removed in frame.departed if removed.job.key == last.key), None):
            self._removed = removed
            self._job = replace(removed.job, instances=()) if removed.deleted else removed.job
        elif self._removed is None:
            self._job = replace(last, instances=())

    def table(self, frame: JobList, wide: bool) -> Table[Any]:
        self._update(frame)
        instances = self._job.instances
        return Table(columns=[*pod_columns(wide), *_INSTANCE_USAGE_COLUMNS, *HOST_COLUMNS], rows=instances)

    def key(self, row: Any) -> Hashable:
        return str(row.pod.name)

    def _summary(self, frame: JobList, width: int, height: int) -> list[Line]:
        job = self._job
        if self._removed:
            return [line_of(Cell(jobs.removed_job_line(self._removed, frame.header.now), Color.WARN))]
        if not self._listed:
            return [line_of(Cell(f"{job.name} is not listed.", Color.WARN))]
        ended = [[(f"This job has {job.status.lower()}.", "yellow")]] if job.finished else []
        lines = [*ended, *wrapped(Cell(jobs.job_summary(job)), width, 3)]
        room = height - len(lines) - _MIN_TABLE_LINES - (plots.MIN_HEIGHT if job.allocated else 0)
        return [*lines, *_whole_findings(jobs.problem_lines(job), width, room)]

    def heading(self, frame: JobList, width: int, height: int) -> list[Line]:
        lines, job = self._summary(frame, width, height), self._job
        if not self._listed or not job.allocated:
            return lines
        has_grid = len(job.instances) >= _GRID_FROM_INSTANCES
        room = height - _MIN_TABLE_LINES
        lines += _history(job.history, width, height, room - len(lines) - (_MIN_GRID_LINES if has_grid else 0))
        if has_grid:
            lines += plots.gpu_grid(job.instances, width, min(room, height * 5 // 6) - len(lines))
        return lines

    def open(self, row: Any, frame: JobList) -> Page[Any] | None:
        return InstancePage(self._job, row.pod.name)


def _whole_findings(findings: list[Cell], width: int, max_lines: int) -> list[Line]:
    """Wrap as many whole findings as fit, and count the rest. Half a finding could mislead."""
    lines: list[Line] = []
    for index, finding in enumerate(findings):
        finding_lines, remaining = wrapped(finding, width, sys.maxsize), len(findings) - index
        if len(lines) + len(finding_lines) + (remaining > 1) > max_lines:
            note = f"No room for {pluralize(remaining, 'finding')}: see `kubectl gputop job NAME`."
            return [*lines, *wrapped(Cell(note, Color.WARN), width, 1)]
        lines += finding_lines
    return lines


def _history(period: Period | None, width: int, page_height: int, room: int) -> list[Line]:
    """Return the plots at a height that suits the page. A tall page also has a blank line above and below them."""
    if page_height < 30 or room < 16:
        return plots.history_plots(period, width, max(plots.MIN_HEIGHT, min(room, 8)))
    return [[], *plots.history_plots(period, width, 14), []]


class InstancePage(JobPage):
    """Shows one instance of a job: its recent history and its devices."""

    def __init__(self, job: Job, pod_name: str) -> None:
        super().__init__(job)
        self.title = self._pod_name = pod_name

    def _instance(self) -> Instance | None:
        return next((instance for instance in self._job.instances if instance.pod.name == self._pod_name), None)

    def table(self, frame: JobList, wide: bool) -> Table[InstanceRow]:
        self._update(frame)
        instance = self._instance()
        return Table(columns=device_columns(wide), rows=instance_rows([instance] if instance else []))

    def key(self, row: InstanceRow) -> Hashable:
        return row.device.key

    def heading(self, frame: JobList, width: int, height: int) -> list[Line]:
        lines, instance = self._summary(frame, width, height), self._instance()
        if instance is None:
            return [*lines, line_of(Cell(f"Pod {self._pod_name} is gone.", Color.WARN))]
        pod, rank = instance.pod, "" if instance.rank is None else f", node rank {instance.rank}"
        status = f"{pod.name}: {pod.status} on {pod.node or 'no node'}{rank}, {pod.restarts} restarts."
        lines.append(line_of(Cell(status, Color.STRONG)))
        if instance.allocated:
            lines += _history(instance.history, width, height, height - _MIN_TABLE_LINES - len(lines))
        return lines

    def open(self, row: Any, frame: JobList) -> None:
        return None


class PeriodPage(Page[JobList]):
    """Shows what each instance of a job did in the period of `--since`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.title = job.name

    @classmethod
    def opening(cls, frame: JobList) -> Self:
        return cls(frame.jobs[0])

    def table(self, frame: JobList, wide: bool) -> Table[Instance]:
        instances = frame.jobs[0].instances if frame.jobs else ()
        return period_table(instances) if instances else Table(columns=[], rows=[])

    def job_of(self, row: Any, frame: JobList) -> Job | None:
        return next(iter(frame.jobs), None)

    def key(self, row: Instance) -> Hashable:
        return row.pod.key, row.pod.uid


class NodesPage(Page[NodeList]):
    title = "nodes"
    namespaced = False

    def table(self, frame: NodeList, wide: bool) -> Table[Node]:
        return node_table(frame.nodes, wide)

    def key(self, row: Node) -> Hashable:
        return row.name

    def open(self, row: Node, frame: NodeList) -> Page[Any]:
        return DevicesPage(row.name)


class DevicesPage(Page[_DeviceFrame]):
    """Lists the devices of one node, or all devices."""

    def __init__(self, node: str | None = None) -> None:
        super().__init__()
        self.title, self._node = node or "devices", node

    def table(self, frame: _DeviceFrame, wide: bool) -> Table[Device]:
        return device_table([device for device in frame.devices if self._node in (None, device.node)], wide)

    def key(self, row: Device) -> Hashable:
        return row.node, row.key

    def job_of(self, row: Device | None, frame: _DeviceFrame) -> Job | None:
        if row is None or isinstance(frame, HostList):
            return None
        pods = {(holder.namespace, holder.pod) for holder in row.holders}
        return next((job for job in frame.jobs if any(member.pod.key in pods for member in job.instances)), None)

    def open(self, row: Device, frame: _DeviceFrame) -> Page[Any] | None:
        if row.processes is not None:
            return ProcessesPage(row)
        job = self.job_of(row, frame)
        return JobPage(job) if job else None


class ProcessesPage(Page[_DeviceFrame]):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.title, self._device_key = f"{device.node} GPU {device.label}", (device.node, device.key)

    def table(self, frame: _DeviceFrame, wide: bool) -> Table[ProcessRow]:
        return process_table([device for device in frame.devices if (device.node, device.key) == self._device_key])

    def key(self, row: ProcessRow) -> Hashable:
        return row.process.pid


def _subject(finding: Finding) -> Cell:
    return Cell(join_truncated([f"{job.namespace}/{job.name}" for job in finding.jobs], 1) or finding.node or "-")


_FINDING_COLUMNS: list[Column[Finding]] = [
    Column("SEVERITY", lambda row: Cell(row.severity.value, jobs.finding_line(row).color)),
    Column("FINDING", lambda row: Cell(row.id)),
    Column("SUBJECT", _subject),
    Column("MESSAGE", lambda row: Cell(row.message)),
]


class FindingsPage(Page[FindingList]):
    """Lists the findings. The one under the cursor is written out above them."""

    title = "findings"

    def table(self, frame: FindingList, wide: bool) -> Table[Finding]:
        return Table(columns=_FINDING_COLUMNS, rows=frame.findings, ends_in_prose=True)

    def key(self, row: Finding) -> Hashable:
        return row.id, row.jobs, row.pod, row.node, row.card, row.uuid

    def heading(self, frame: FindingList, width: int, height: int) -> list[Line]:
        lines: list[Line] = []
        if frame.unknown_reasons:
            lines += wrapped(Cell(f"Could not tell: {'; '.join(frame.unknown_reasons)}", Color.WARN), width, 2)
        if selected := next((finding for finding in frame.findings if self.key(finding) == self.cursor), None):
            detail = wrapped(jobs.finding_line(selected), width, _DETAIL_LINES)
            lines += detail + [[]] * (_DETAIL_LINES - len(detail))  # A fixed height keeps the rows in place.
        return lines

    def job_of(self, row: Finding | None, frame: FindingList) -> Job | None:
        keys = {job.key for job in row.jobs} if row else set()
        return next((job for job in frame.jobs if job.key in keys), None)

    def open(self, row: Finding, frame: FindingList) -> Page[Any] | None:
        job = self.job_of(row, frame)
        return JobPage(job) if job else None


class EventsPage(Page[Timeline]):
    """Lists what happened in the last day, the newest first."""

    title = "events"

    def table(self, frame: Timeline, wide: bool) -> Table[TimelineEntry]:
        return event_table(frame, wide)

    def key(self, row: TimelineEntry) -> Hashable:
        return round(row.time), row.type, row.namespace, row.job, row.node

    def job_of(self, row: TimelineEntry | None, frame: Timeline) -> Job | None:
        return next((job for job in frame.jobs if row and (job.namespace, job.name) == (row.namespace, row.job)), None)

    def open(self, row: TimelineEntry, frame: Timeline) -> Page[Any] | None:
        job = self.job_of(row, frame)
        return JobPage(job) if job else None
