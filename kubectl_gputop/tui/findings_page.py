"""The live screen's page of findings."""

from collections.abc import Hashable
from typing import Any

from kubectl_gputop.live.findings import FindingList
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.render.jobs import finding_line
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.tui.pages import JobPage, Page
from kubectl_gputop.tui.spans import Line, wrapped


def _subject(finding: Finding) -> Cell:
    return Cell(join_truncated([f"{job.namespace}/{job.name}" for job in finding.jobs], 1) or finding.node or "-")


_COLUMNS: list[Column[Finding]] = [
    Column("SEVERITY", lambda row: Cell(row.severity.value, finding_line(row).color)),
    Column("FINDING", lambda row: Cell(row.id)),
    Column("SUBJECT", _subject),
    Column("MESSAGE", lambda row: Cell(row.message)),
]
_DETAIL_LINES = 4


class FindingsPage(Page[FindingList]):
    """Lists the findings. The one under the cursor is written out above them."""

    title = "findings"

    def table(self, frame: FindingList, wide: bool) -> Table[Finding]:
        return Table(columns=_COLUMNS, rows=frame.findings, ends_in_prose=True)

    def key(self, row: Finding) -> Hashable:
        return row.id, row.jobs, row.pod, row.node, row.card, row.uuid

    def heading(self, frame: FindingList, width: int, height: int) -> list[Line]:
        lines: list[Line] = []
        if frame.unknown_reasons:
            lines += wrapped(Cell(f"Could not tell: {'; '.join(frame.unknown_reasons)}", Color.WARN), width, 2)
        if selected := next((finding for finding in frame.findings if self.key(finding) == self.cursor), None):
            detail = wrapped(finding_line(selected), width, _DETAIL_LINES)
            lines += detail + [[]] * (_DETAIL_LINES - len(detail))  # A fixed height keeps the rows in place.
        return lines

    def job_of(self, row: Finding | None, frame: FindingList) -> Job | None:
        keys = {job.key for job in row.jobs} if row else set()
        return next((job for job in frame.jobs if job.key in keys), None)

    def open(self, row: Finding, frame: FindingList) -> Page[Any] | None:
        job = self.job_of(row, frame)
        return JobPage(job) if job else None
