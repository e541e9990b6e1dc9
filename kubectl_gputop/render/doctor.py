"""What `doctor` prints."""

from typing import Literal

from kubectl_gputop.commands.doctor import DoctorReport
from kubectl_gputop.doctor.steps import Step
from kubectl_gputop.render.documents import DocumentItem, build_document
from kubectl_gputop.render.items import Item
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, CommandCell
from kubectl_gputop.render.views import View

_STEP_MARKS = {True: Cell("ok", Color.GOOD), False: Cell("FAIL", Color.BAD), None: Cell("-", Color.FAINT)}
_STEP_COLUMNS: list[Column[Step]] = [
    Column(id="ok", header="", cell=lambda step: _STEP_MARKS[step.ok]),
    Column(id="step", header="", cell=lambda step: Cell(step.step)),
    Column(id="detail", header="", cell=lambda step: Cell(step.detail)),
]


class StepItem(Item, kw_only=True):
    """One of doctor's steps. `fix` ends with its commands, each on a line.

    `ok` is null for a step that was not reached, or for something optional that is missing.
    """

    step: str
    ok: bool | None
    detail: str
    fix: str | None


class DoctorReportDocument(DocumentItem, kw_only=True):
    """From `doctor`."""

    kind: Literal["DoctorReport"]
    items: list[StepItem]


def _doctor_blocks(result: DoctorReport, wide: bool) -> list[Block]:
    blocks: list[Block] = [Table(columns=_STEP_COLUMNS, rows=result.steps, wraps_last=True)]
    failed = [step for step in result.steps if step.ok is False]
    for step in failed:
        blocks += [Cell(""), Cell(f"To fix {step.step}:", Color.STRONG)]
        blocks += [Cell(f"  {line}") for line in (step.fix or "").split("\n")]
        blocks += [CommandCell(f"  {command}") for command in step.commands]
    if failed:
        return blocks
    if optional := [step.step for step in result.steps if step.ok is None and step.fix]:
        summary = f"Every needed step works. Optional and missing: {', '.join(optional)} (-o yaml has the fixes)."
    else:
        summary = "Every step works."
    return [*blocks, Cell(""), Cell(summary, Color.GOOD)]


def _step_items(result: DoctorReport) -> list[StepItem]:
    return [StepItem.of(step, fix=step.fix and "\n".join((step.fix, *step.commands))) for step in result.steps]


DOCTOR: View[DoctorReport] = View(
    blocks=_doctor_blocks,
    document=lambda result: build_document(DoctorReportDocument, result.header, items=_step_items(result)),
    csv=lambda result: item_columns(StepItem, _step_items(result)),
    names=lambda result: (step.step for step in result.steps),
)
