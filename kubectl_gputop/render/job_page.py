"""A job's one layout, which `job NAME`, `--since` and the live screen share.

From the top: the verdict, the findings, the plots, and the instances with those that a finding names first.
"""

import sys
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.model.explanations import stacks_hint
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Instance, Job, Period, Status
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.render import device_sums, gpu_marks, plots, text
from kubectl_gputop.render.findings import finding_color
from kubectl_gputop.render.instances import HOST_COLUMNS, InstanceRow, instance_table, pod_columns
from kubectl_gputop.render.jobs import problem_lines, why_hint
from kubectl_gputop.render.spans import Line, as_cells, plain, wrapped
from kubectl_gputop.render.tables import Block, Column, Style, Table
from kubectl_gputop.render.text import Cell, Color, printable
from kubectl_gputop.render.widths import text_width

_SMALL_JOB_GPUS = 8
_MIN_ROWS = 3
_USUAL_PLOT_LINES = 6
_PRINTED_PLOT_LINES = 10
_SIDE_BY_SIDE_LINES = 14
_STACKED_LINES = 42
# The shell's prompt, a line on stderr, and the hint below the table.
_OTHER_PRINTED_LINES = 3


def title_lines(name: str, verdict: Cell, facts: str, width: int) -> list[Line]:
    title: Line = [(printable(name), "bold"), ("  ", ""), (printable(verdict.text), verdict.color.value)]
    if text_width(f"{plain(title)}  {printable(facts)}") <= width:
        return [[*title, ("  ", ""), (printable(facts), "")]]
    if text_width(plain(title)) > width:
        return wrapped(Cell(f"{name}  {verdict.text}  {facts}", verdict.color), width, sys.maxsize)
    return [title, *wrapped(Cell(facts), width, 2)]


def _job_title(job: Job, width: int) -> list[Line]:
    finding = next((finding for finding in job.findings if not finding.exempted_by), None)
    verdict = Cell(finding.headline, finding_color(finding)) if finding else Cell(job.status)
    facts = [job.kind.kind] * (job.kind.kind != "Unknown") + [job.status.value] * bool(
        finding and job.status is not Status.RUNNING
    )
    if job.status is not Status.DELETED:
        facts.append(_holding(job))
    facts += [f"queue {job.queue}"] * bool(job.queue) + [f"owner {job.owner}"] * bool(job.owner)
    return title_lines(text.in_context(job.context, job.path), verdict, ", ".join(facts), width)


def _holding(job: Job) -> str:
    allocated, requested = job.allocated, job.requested
    if not (allocated.known and requested.known):
        amount = "an unknown number of GPUs"
    elif requested.shares and not requested.gpus:
        amount = f"{text.shares(allocated.shares, requested.shares).text} shares"
    else:
        part = "" if allocated.gpus == requested.gpus or job.finished else f"{allocated.gpus} of "
        amount = part + pluralize(requested.gpus, "GPU")
    return amount + (f" at {text.mean_duty(job.usage).text} duty" if job.usage.reporting else "")


def whole_findings(findings: Sequence[Cell], width: int, max_lines: int) -> list[Line]:
    """Wrap as many whole findings as fit, and count the rest. Half a finding could mislead."""
    lines: list[Line] = []
    for index, finding in enumerate(findings):
        finding_lines, remaining = wrapped(finding, width, sys.maxsize), len(findings) - index
        if len(lines) + len(finding_lines) + (remaining > 1) > max_lines:
            note = f"No room for {pluralize(remaining, 'finding')}: `kubectl gputop check -o wide` has all."
            return [*lines, *wrapped(Cell(note, Color.WARN), width, 1)]
        lines += finding_lines
    return lines


def sized_plots(period: Period | None, width: int, spare_lines: int) -> list[Line]:
    """Return plots that fill the spare lines, or take their usual height if there are too few."""
    if spare_lines < _USUAL_PLOT_LINES + 2:
        return plots.history_plots(period, width, _USUAL_PLOT_LINES)
    limit = _STACKED_LINES if spare_lines - 2 >= plots.STACKED_FROM_LINES else _SIDE_BY_SIDE_LINES
    return [[], *plots.history_plots(period, width, min(spare_lines - 2, limit)), []]


def job_heading(
    job: Job, width: int, height: int, rows: int, with_plots: bool, max_plot_lines: int = sys.maxsize
) -> list[Line]:
    """Return the lines above a table of so many rows, for a page of this height.

    If the instances will not all fit, a grid shows each of their GPUs.
    """
    lines, table_lines = _job_title(job, width), 1 + min(rows, _MIN_ROWS)
    findings = [replace(line, text=line.text.replace(stacks_hint(job), "")) for line in problem_lines(job)]
    lines += whole_findings(findings, width, height - len(lines) - table_lines - _USUAL_PLOT_LINES * with_plots)
    if with_plots:
        lines += sized_plots(job.history, width, min(max_plot_lines, height - len(lines) - 1 - rows))
    if job.allocated and min(rows, len(job.instances)) > height - len(lines) - 1:
        lines += gpu_marks.gpu_grid(job.instances, width, height - len(lines) - table_lines - 1)
    return lines


def finding_on(job: Job, instance: Instance) -> Finding | None:
    """Return the first finding that sets this instance apart from the job's others."""
    pod = instance.pod
    for finding in job.findings:
        if finding.pod_note is not None:
            is_named = bool(finding.pod_note) and finding.pod == pod.name
        elif finding.concerned:
            is_named = pod.name in finding.concerned and len(finding.concerned) < len(job.instances)
        else:
            is_named = finding.pod == pod.name if finding.pod else bool(pod.node) and finding.node == pod.node
        if is_named and not finding.exempted_by:
            return finding
    return None


def culprits_first(job: Job) -> list[Instance]:
    def rank(instance: Instance) -> int:
        finding = finding_on(job, instance)
        return job.findings.index(finding) if finding else len(job.findings)

    return sorted(job.instances, key=rank)


def note_column(job: Job) -> Column[Instance]:
    def cell(instance: Instance) -> Cell:
        if not (finding := finding_on(job, instance)):
            return Cell("")
        is_suspect = finding.about_job and finding.pod_note and finding.severity is not Severity.INFO
        return Cell((finding.pod_note or finding.headline) + ": look here" * bool(is_suspect), finding_color(finding))

    return Column("NOTE", cell, is_relevant=lambda instance: finding_on(job, instance))


def _fullest_memory_cell(instance: Instance) -> Cell:
    device = max(instance.devices, key=lambda device: device.memory_used_bytes or 0, default=None)
    return text.memory(device.memory_used_bytes, device.memory_total_bytes) if device else text.known(None)


def _watts_per_gpu(instance: Instance) -> float | None:
    watts = [device.power_watts for device in instance.devices if device.power_watts is not None]
    return sum(watts) / len(watts) if watts else None


_USAGE_COLUMNS: list[Column[Instance]] = [
    Column("GPUS", lambda instance: Cell(gpu_marks.gpu_strip(instance) or "-")),
    device_sums.DUTY.through(lambda instance: instance.usage),
    Column("MEMORY", _fullest_memory_cell, sort_key=lambda instance: (instance.usage.memory_percent,), priority=3),
    Column(
        "POWER/GPU",
        lambda instance: text.known(_watts_per_gpu(instance), "W"),
        sort_key=lambda instance: (_watts_per_gpu(instance),),
        priority=2,
    ),
]


def instance_summaries(job: Job, wide: bool) -> Table[Instance]:
    """Return a table with one row for each instance."""
    columns = [*pod_columns(wide, is_brief=True), *_USAGE_COLUMNS, *HOST_COLUMNS, note_column(job)]
    return Table(columns=columns, rows=culprits_first(job))


def _device_table(job: Job) -> Table[InstanceRow]:
    def note_cell(row: InstanceRow) -> Cell:
        finding = finding_on(job, row.instance)
        is_named = finding and (finding.uuid == row.device.uuid or not finding.uuid)
        return note.cell(row.instance) if is_named else Cell("")

    note, table = note_column(job), instance_table(culprits_first(job), wide=False, is_brief=True)
    column = Column[InstanceRow]("NOTE", note_cell, is_relevant=lambda row: note_cell(row).text)
    return replace(table, columns=[*table.columns, column])


def latest_page(job: Job, header: Header, style: Style) -> list[Block]:
    """Return the page with the latest samples: a row for each device of a small job, and else for each instance."""
    age = text.sample_age(header)
    if len(job.instances) == 1 or max(job.usage.expected, job.requested.gpus) <= _SMALL_JOB_GPUS:
        return printed_page(job, style, _device_table(job), [Cell(age.strip(), Color.FAINT)] * bool(age))
    legend = Cell(f"GPUS by duty: {plain(gpu_marks.LEGEND)}.{age}", Color.FAINT)
    return printed_page(job, style, instance_summaries(job, wide=False), [legend] * bool(job.instances))


def printed_page(job: Job, style: Style, table: Table[Any], remarks: Sequence[Cell]) -> list[Block]:
    """Return the page for a terminal. Rows of instances that would push the verdict off the screen are left out."""
    height = style.height - _OTHER_PRINTED_LINES - len(remarks)
    heading = job_heading(job, style.width or 0, height, len(table.rows), bool(job.history), _PRINTED_PLOT_LINES)
    room = max(_MIN_ROWS + 1, height - len(heading) - 1)
    more = []
    if len(table.rows) > room and isinstance(table.rows[0], Instance):
        more = [Cell(f"… and {len(table.rows) - room + 1} more. -o wide shows all, and -i POD one.", Color.FAINT)]
        table = replace(table, rows=table.rows[: room - 1])
    return [*as_cells(heading), table if table.rows else Cell("It has no pods."), *more, *remarks, *why_hint([job])]
