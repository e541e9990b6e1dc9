"""What the live screen asks of each of its pages."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from kubectl_gputop.commands.host import HostList
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.jobs import Focus, Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.render import job_page
from kubectl_gputop.render.spans import Line
from kubectl_gputop.render.tables import Table

Frame = JobList | HostList
"""One result of a live view."""
F = TypeVar("F", bound=Frame, contravariant=True)


class Preview(NamedTuple):
    """What a list shows in its spare lines, about the row under the cursor."""

    lines: Sequence[Line] = ()
    focus: Focus | None = None


def has_history(frame: Frame) -> bool:
    """Tell whether plots can be had without waiting for the screen's own samples."""
    return frame.header.source in ("prometheus", "demo")


class Page(ABC, Generic[F]):
    """A page is a table with some lines above it. It remembers its own cursor, order and filter."""

    title = ""
    focus: Focus | None = None
    """The page plots the history of this job or node."""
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
    def opening(cls, frame: F) -> "Page[Any]":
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

    def pod_of(self, row: Any, frame: F) -> Pod | None:
        """Return the pod whose log belongs to this row. For a job: the one that a finding names, or its chief."""
        if not (job := self.job_of(row, frame)):
            return None
        named = (instance.pod for instance in job_page.culprits_first(job) if job_page.finding_on(job, instance))
        return next(chain(named, filter(None, [job.chief]), (instance.pod for instance in job.instances)), None)

    def preview(self, row: Any, frame: F, width: int, height: int) -> Preview:
        if not (job := self.job_of(row, frame)):
            return Preview()
        has_plots = bool(job.usage.reporting) and has_history(frame)
        return Preview(job_page.job_heading(job, width, height + 1, 0, has_plots), job.key if has_plots else None)
