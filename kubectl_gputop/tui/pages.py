"""The pages of the live screen: what each one lists, and where Enter leads."""

from collections.abc import Callable, Hashable
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.jobs import Instance, Job, JobKey, RemovedJob, Usage
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import NOTHING
from kubectl_gputop.model.reports import Report
from kubectl_gputop.render import jobs, text
from kubectl_gputop.render.devices import device_table, process_table
from kubectl_gputop.render.nodes import node_table
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.tui import plots
from kubectl_gputop.tui.spans import Line, line_of, wrapped

_GRID_FROM_INSTANCES = 5

_HELD: Column[Job] = Column(
    "GPUS",
    lambda job: Cell(f"{text.gpus(job.allocated).text}/{text.gpus(job.requested).text}"),
    order=lambda job: job.allocated.gpus,
)


class Page:
    """Each page remembers its own cursor, order and filter."""

    title = ""
    focus: JobKey | None = None
    """The job whose history it plots."""

    def __init__(self) -> None:
        self.cursor: Hashable = None
        self.position = self.top = 0
        self.sort_header: str | None = None
        self.reverse = False
        self.filter = ""

    def table(self, report: Report, wide: bool) -> Table[Any]:
        raise NotImplementedError

    def key(self, row: Any) -> Hashable:
        raise NotImplementedError

    def heading(self, report: Report, width: int, height: int) -> list[Line]:
        """Called after `table`. It should leave a third of the height to the rows."""
        return []

    def open(self, row: Any, report: Report) -> "Page | None":
        return None


class JobsPage(Page):
    title = "jobs"

    def table(self, report: Report, wide: bool) -> Table[Job]:
        gone = {departure.job.key: departure for departure in report.departed}

        def marked(column: Column[Job]) -> Column[Job]:
            def cell(job: Job) -> Cell:
                if (departure := gone.get(job.key)) is None:
                    return column.cell(job)
                said = {"STATUS": departure.status, "NOTE": f"just {'deleted' if departure.deleted else 'finished'}"}
                return Cell(said.get(column.header) or column.cell(job).text, Color.FAINT)

            return replace(column, cell=cell)

        table = jobs.job_table(report, wide)
        columns = [_HELD if one.header == "ALLOCATED" else one for one in table.columns if one.header != "REQUESTED"]
        table = replace(table, columns=columns)
        if not gone:
            return table
        left = (replace(departure.job, allocated=NOTHING, usage=Usage()) for departure in gone.values())
        return replace(table, columns=list(map(marked, table.columns)), rows=[*table.rows, *left])

    def key(self, row: Job) -> Hashable:
        return row.key

    def open(self, row: Job, report: Report) -> Page:
        return JobPage(row)


class JobPage(Page):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.title, self.focus, self._job = job.name, job.key, job
        self._departure: RemovedJob | None = None
        self._listed = True

    def _update(self, report: Report) -> None:
        known = self._job
        namesakes = [job for job in report.jobs if (job.namespace, job.full_name) == (known.namespace, known.full_name)]
        self._listed = bool(namesakes)
        if namesakes:
            self._job = next((job for job in namesakes if job.key == known.key), namesakes[0])
            self.focus, self._departure = self._job.key, None
        elif departure := next((one for one in report.departed if one.job.key == known.key), None):
            self._departure = departure
            self._job = replace(departure.job, instances=()) if departure.deleted else departure.job
        elif self._departure is None:
            self._job = replace(known, instances=())

    def table(self, report: Report, wide: bool) -> Table[Any]:
        self._update(report)
        instances = self._job.instances
        columns: list[Column[Instance]] = [
            Column("INSTANCE", lambda one: Cell(one.pod.name)),
            Column("ROLE", lambda one: Cell(one.role or "-"), wide, 5),
            Column("NODE-RANK", jobs.rank_cell, any(one.rank is not None for one in instances), 4),
            Column("STATUS", jobs.instance_status, priority=2),
            Column("RESTARTS", lambda one: Cell(str(one.pod.restarts)), wide, 5),
            Column("NODE", lambda one: text.optional(one.pod.node), priority=3),
            Column("GPUS", lambda one: Cell(plots.gpu_strip(one) or "-")),
            Column("DUTY", lambda one: text.mean_duty(one.usage), order=lambda one: one.usage.duty_percent),
            Column("MEMORY", lambda one: text.memory_percent(one.usage), True, 1, lambda one: one.usage.memory_percent),
            Column("POWER", lambda one: text.known(one.usage.power_watts, "W"), True, 4, lambda o: o.usage.power_watts),
        ]
        return Table(columns, instances)

    def key(self, row: Any) -> Hashable:
        return str(row.pod.name)

    def _summary(self, report: Report, width: int, height: int) -> list[Line]:
        job = self._job
        if not self._listed:
            said = jobs.departure_line(self._departure, report.now) if self._departure else f"{job.name} is not listed."
            return [line_of(Cell(said, Color.WARN))]
        ended = [[(f"This job has {job.status.lower()}.", "yellow")]] if job.finished else []
        remarks = [line for cell in jobs.remarks(job) for line in wrapped(cell, width, 3)]
        return [*ended, *wrapped(Cell(jobs.job_summary(job)), width, 1), *remarks[: max(1, height // 6)]]

    def heading(self, report: Report, width: int, height: int) -> list[Line]:
        lines, job = self._summary(report, width, height), self._job
        if not self._listed or not job.allocated:
            return lines
        lines += plots.history_plots(job.history, width, 1 if height < 30 else 3)
        if len(job.instances) >= _GRID_FROM_INSTANCES:
            lines += plots.gpu_grid(job.instances, width, height * 4 // 5 - len(lines))
        return lines

    def open(self, row: Any, report: Report) -> Page | None:
        return InstancePage(self._job, row.pod.name)


class InstancePage(JobPage):
    def __init__(self, job: Job, pod_name: str) -> None:
        super().__init__(job)
        self.title = pod_name

    def _instances(self) -> list[Instance]:
        return [one for one in self._job.instances if one.pod.name == self.title]

    def table(self, report: Report, wide: bool) -> Table[jobs.InstanceRow]:
        self._update(report)
        table = jobs.instance_table(self._instances(), wide)
        first = next(at for at, column in enumerate(table.columns) if column.header == "GPU")
        return replace(table, columns=table.columns[first:])

    def key(self, row: jobs.InstanceRow) -> Hashable:
        return row.device.key

    def heading(self, report: Report, width: int, height: int) -> list[Line]:
        lines = self._summary(report, width, height)
        for one in self._instances():
            rank = "" if one.rank is None else f", node rank {one.rank}"
            said = (
                f"{one.pod.name}: {one.pod.status} on {one.pod.node or 'no node'}{rank}, {one.pod.restarts} restarts."
            )
            plotted = plots.history_plots(one.history, width, 2 if height < 30 else 4) if one.allocated else []
            return [*lines, line_of(Cell(said, Color.STRONG)), *plotted]
        return [*lines, line_of(Cell(f"Pod {self.title} is gone.", Color.WARN))]

    def open(self, row: Any, report: Report) -> None:
        return None


class NodesPage(Page):
    title = "nodes"

    def table(self, report: Report, wide: bool) -> Table[Node]:
        return node_table(report.nodes, wide)

    def key(self, row: Node) -> Hashable:
        return row.name

    def open(self, row: Node, report: Report) -> Page:
        return DevicesPage(row.name)


class DevicesPage(Page):
    def __init__(self, node: str | None = None) -> None:
        super().__init__()
        self.title, self._node = node or "devices", node

    def table(self, report: Report, wide: bool) -> Table[Device]:
        return device_table([one for one in report.devices if self._node in (None, one.node)], wide)

    def key(self, row: Device) -> Hashable:
        return row.node, row.key

    def open(self, row: Device, report: Report) -> Page | None:
        if row.processes is not None:
            return ProcessesPage(row)
        pods = {(holder.namespace, holder.pod) for holder in row.holders}
        job = next((job for job in report.jobs if any(one.pod.key in pods for one in job.instances)), None)
        return JobPage(job) if job else None


class ProcessesPage(Page):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.title, self._device = f"{device.node} GPU {device.label}", (device.node, device.key)

    def table(self, report: Report, wide: bool) -> Table[Any]:
        return process_table([one for one in report.devices if (one.node, one.key) == self._device])

    def key(self, row: Any) -> Hashable:
        return str(row.process.pid)


class TablePage(Page):
    """The main table of a view whose rows are jobs or instances."""

    def __init__(self, title: str, blocks: Callable[[Report, bool], list[Block]]) -> None:
        super().__init__()
        self.title, self._blocks = title, blocks

    def table(self, report: Report, wide: bool) -> Table[Any]:
        return next((block for block in self._blocks(report, wide) if isinstance(block, Table)), Table([], []))

    def key(self, row: Job | Instance) -> Hashable:
        return row.key if isinstance(row, Job) else row.pod.key

    def open(self, row: Job | Instance, report: Report) -> Page | None:
        return JobPage(row) if isinstance(row, Job) else None
