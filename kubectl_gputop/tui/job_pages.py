"""The live screen's pages for one job and for one of its instances."""

from collections.abc import Hashable
from typing import Any, Self

from msgspec.structs import replace

from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.jobs import Instance, Job, RemovedJob
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.render import job_page, jobs
from kubectl_gputop.render.instances import InstanceRow, device_columns, instance_rows
from kubectl_gputop.render.periods import period_line, period_table
from kubectl_gputop.render.spans import Line, line_of
from kubectl_gputop.render.tables import Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.tui.page import Page, Preview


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
        return job_page.instance_summaries(self._job, wide)

    def key(self, row: Any) -> Hashable:
        return str(row.pod.name)

    def pod_of(self, row: Any, frame: JobList) -> Pod | None:
        return row.pod if row else None

    def preview(self, row: Any, frame: JobList, width: int, height: int) -> Preview:
        return Preview()

    def _heading(self, job: Job, frame: JobList, width: int, height: int, rows: int) -> list[Line]:
        if self._removed and self._removed.deleted:
            return [line_of(Cell(jobs.removed_job_line(self._removed, frame.header.now), Color.WARN))]
        if not (self._listed or self._removed):
            return [line_of(Cell(f"{job.name} is not listed.", Color.WARN))]
        has_plots = bool(job.allocated) if self.focus else bool(job.history)
        return job_page.job_heading(job, width, height, rows, has_plots)

    def heading(self, frame: JobList, width: int, height: int) -> list[Line]:
        return self._heading(self._job, frame, width, height, len(self._job.instances))

    def open(self, row: Any, frame: JobList) -> Page[Any] | None:
        return InstancePage(self._job, row.pod.name)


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

    def pod_of(self, row: Any, frame: JobList) -> Pod | None:
        return instance.pod if (instance := self._instance()) else None

    def heading(self, frame: JobList, width: int, height: int) -> list[Line]:
        if (instance := self._instance()) is None:
            return [line_of(Cell(f"Pod {self._pod_name} is gone.", Color.WARN))]
        pod, rank = instance.pod, "" if instance.rank is None else f", node rank {instance.rank}"
        status = f"{pod.name}: {pod.status} on {pod.node or 'no node'}{rank}, {pluralize(pod.restarts, 'restart')}."
        job, rows = replace(self._job, history=instance.history), len(instance_rows([instance]))
        return [*self._heading(job, frame, width, height - 1, rows), line_of(Cell(status, Color.STRONG))]

    def open(self, row: Any, frame: JobList) -> None:
        return None


class PeriodPage(JobPage):
    """Shows what a job did in the period of `--since`. Its frames come with that history, so it has no focus."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.focus = None

    def table(self, frame: JobList, wide: bool) -> Table[Instance]:
        self._update(frame)
        self.focus = None
        return period_table(self._job, wide)

    def key(self, row: Instance) -> Hashable:
        return row.pod.key, row.pod.uid

    def heading(self, frame: JobList, width: int, height: int) -> list[Line]:
        return [*super().heading(frame, width, height - 1), *map(line_of, period_line(self._job))]

    def open(self, row: Any, frame: JobList) -> None:
        return None
