"""The live screen's page for the answer of `why`."""

import time
from collections.abc import Hashable

from kubectl_gputop.commands.why import ExplainedJob
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.render.explanations import explanation_blocks
from kubectl_gputop.render.spans import plain
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, Color, printable
from kubectl_gputop.render.widths import wrap
from kubectl_gputop.tui.layout import TableLayout
from kubectl_gputop.tui.page import Frame, Page, Preview

_NumberedLine = tuple[int, Cell]


class WhyPage(Page[Frame]):
    """Explains one job. Its rows are the lines of the explanation, so that a long one scrolls."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.title, self.job = f"why {job.name}", job
        self.answer: ExplainedJob | Exception | None = None

    def table(self, frame: Frame, wide: bool) -> Table[_NumberedLine]:
        header = ""
        if isinstance(self.answer, ExplainedJob):
            header = time.strftime("As of %m-%d %H:%M:%SZ; y asks again.", time.gmtime(self.answer.header.now))
        column: Column[_NumberedLine] = Column(header, lambda row: row[1])
        return Table(columns=[column], rows=list(enumerate(self._lines())))

    def key(self, row: _NumberedLine) -> Hashable:
        return row[0]

    def job_of(self, row: object, frame: Frame) -> Job:
        return self.job

    def pod_of(self, row: object, frame: Frame) -> Pod | None:
        name = self.answer.explanation.pod if isinstance(self.answer, ExplainedJob) else None
        named = (instance.pod for instance in self.job.instances if instance.pod.name == name)
        return next(named, None) or super().pod_of(row, frame)

    def preview(self, row: object, frame: Frame, width: int, height: int) -> Preview:
        return Preview()

    def _lines(self) -> list[Cell]:
        answer = self.answer
        if answer is None:
            return [Cell("Looking for the cause.", Color.FAINT)]
        if isinstance(answer, Exception):
            return self._wrap(Cell(f"Could not tell: {answer}", Color.BAD))
        warnings = [Cell(f"warning: {warning.message}", Color.WARN) for warning in answer.header.warnings]
        lines: list[Cell] = []
        for block in [*explanation_blocks(answer.explanation, wide=True), *warnings]:
            if isinstance(block, Cell):
                lines += self._wrap(block)
            else:
                layout = TableLayout(block, width=self.width, filter_text="", sort_column_id=None, reverse=False)
                rows = [layout.header(), *map(layout.line, range(len(layout.rows)))]
                lines += [Cell(plain(row).rstrip()) for row in rows]
        return lines

    def _wrap(self, cell: Cell) -> list[Cell]:
        indent = " " * (len(cell.text) - len(cell.text.lstrip(" ")))
        lines = wrap(printable(cell.text).lstrip(" "), self.width - len(indent))
        return [Cell(indent + line, cell.color) for line in lines]
