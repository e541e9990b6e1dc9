"""This module defines the tables that look back in time: those of `idle` and of `job NAME --since`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.jobs import Idleness, Instance, Job, Period, Status
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import duration, gibibytes, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.instances import pod_columns
from kubectl_gputop.render.jobs import ALLOCATED, NOTE, OWNER, STATUS, identity_columns, job_summary, problem_lines
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color

_SPARKLINE_WIDTH = 30
_POWER_WIDTH = 15
Row = TypeVar("Row", Instance, Job)


def _idle_cell(describe: Callable[[Idleness], str]) -> Callable[[Job], Cell]:
    return lambda job: Cell(describe(job.idleness) if job.idleness else "")


def _idle_gpus_cell(job: Job) -> Cell:
    if (idleness := job.idleness) is None:
        return Cell("")
    return Cell(f"{idleness.gpus}/{job.allocated.gpus}" if idleness.gpus else pluralize(idleness.shares, "share"))


def _idle_time(idleness: Idleness) -> str:
    return (">" if idleness.at_least else "") + duration(idleness.seconds)


def _idle_gpu_hours(idleness: Idleness) -> str:
    return f"{'>' if idleness.at_least else ''}{idleness.gpu_hours:.1f}" if idleness.gpus else "-"


def _idle_memory(idleness: Idleness) -> str:
    return text.NA if idleness.memory_used_bytes is None else gibibytes(idleness.memory_used_bytes)


def idle_table(jobs: Sequence[Job], header: Header, wide: bool) -> Table[Job]:
    columns: list[Column[Job]] = [
        *identity_columns(header),
        OWNER.with_priority(1).shown_if(any(job.owner for job in jobs)),
        Column(
            id="model",
            header="MODEL",
            cell=lambda job: text.optional(job.idleness.model if job.idleness else None),
            priority=3,
        ),
        Column(id="idle-gpus", header="IDLE-GPUS", cell=_idle_gpus_cell),
        Column(id="idle-for", header="IDLE-FOR", cell=_idle_cell(_idle_time)),
        Column(id="gpu-hours", header="GPU-HOURS", cell=_idle_cell(_idle_gpu_hours)),
        Column(id="memory-held", header="MEMORY-HELD", cell=_idle_cell(_idle_memory), priority=2),
        # Every job here is idle, so no status stands out in color.
        replace(STATUS, cell=lambda job: Cell(job.status), priority=0),
        Column(id="node", header="NODE", cell=lambda job: text.optional(job.findings[0].node), priority=2),
        Column(id="pod", header="POD", cell=lambda job: text.optional(job.findings[0].pod), shown=wide),
        Column(
            id="note",
            header="NOTE",
            cell=lambda job: Cell("gputop/ignore" if job.findings[0].exempted_by else "", Color.FAINT),
            shown=any(finding.exempted_by for job in jobs for finding in job.findings),
        ),
    ]
    return Table(columns=columns, rows=jobs)


def _unknown_table(jobs: Sequence[Job], header: Header) -> Table[Job]:
    columns: list[Column[Job]] = [
        *identity_columns(header),
        ALLOCATED,
        Column(id="reporting", header="REPORTING", cell=lambda job: Cell(str(job.usage.reporting))),
    ]
    return Table(columns=columns, rows=jobs)


def idle_blocks(result: IdleList, wide: bool) -> list[Block]:
    header = result.header
    blocks: list[Block] = [idle_table(result.jobs, header, wide)]
    if idle := [job.idleness for job in result.jobs if job.idleness]:
        bound = "at least " if any(idleness.at_least for idleness in idle) else ""
        hours = sum(idleness.gpu_hours for idleness in idle)
        gpus = pluralize(sum(idleness.gpus for idleness in idle), "idle GPU")
        blocks += [Cell(""), Cell(f"Total: {gpus}, {bound}{hours:.1f} GPU-hours wasted.{text.sample_age(header)}")]
    if result.hung_jobs:
        columns = [*identity_columns(header), ALLOCATED, NOTE]
        blocks += [Cell("")] if idle else []
        title = "Probably hung, so wasted too:" if idle else "These jobs are not idle, but probably hung:"
        blocks += [Cell(title, Color.WARN), Table(columns=columns, rows=result.hung_jobs)]
    if result.unknown_jobs:
        blocks += [Cell("")] if idle or result.hung_jobs else []
        blocks += [Cell("Unknown, for lack of samples:", Color.WARN), _unknown_table(result.unknown_jobs, header)]
    return blocks


def _sparkline_cell(period: Period) -> Cell:
    return Cell(text.sparkline(text.resampled(period.duty_percent, _SPARKLINE_WIDTH)))


def _gpu_hours_cell(period: Period) -> Cell:
    return text.known(None if period.gpu_hours is None else f"{period.gpu_hours:.1f}")


def _peak_watts(rows: Sequence[Row]) -> float:
    return max((watts or 0 for row in rows if row.history for watts in row.history.power_watts), default=0)


def _power_plot(period: Period, peak_watts: float, width: int) -> str:
    percents = tuple(None if watts is None else 100 * watts / peak_watts for watts in period.power_watts)
    return text.sparkline(text.resampled(percents, width))


def _energy_cell(period: Period) -> Cell:
    return text.known(None if period.energy_kwh is None else f"{period.energy_kwh:.1f}kWh")


def _period_columns(rows: Sequence[Row], with_energy: bool) -> list[Column[Row]]:
    """Return the columns that instances and compared jobs have in common. All power plots have one scale."""
    peak_watts = _peak_watts(rows)
    has_power = peak_watts > 0
    has_tensor = any(row.history and row.history.mean_tensor_percent is not None for row in rows)

    def column(header: str, cell: Callable[[Period], Cell], shown: bool = True, priority: int = 0) -> Column[Row]:
        return Column(
            id=header.lower(),
            header=header,
            cell=lambda row: cell(row.history) if row.history else text.NOT_APPLICABLE,
            shown=shown,
            priority=priority,
        )

    return [
        column("DUTY", _sparkline_cell),
        column("MEAN", lambda period: text.duty(period.mean_duty_percent)),
        column("POWER", lambda period: Cell(_power_plot(period, peak_watts, _POWER_WIDTH)), has_power, priority=1),
        column("PER-GPU", lambda period: text.known(period.mean_power_watts, "W"), has_power, priority=2),
        column("TENSOR", lambda period: text.known(period.mean_tensor_percent, "%"), has_tensor, priority=4),
        column("PEAK-MEMORY", lambda period: Cell(text.mebibytes(period.peak_memory_used_bytes)), priority=2),
        column("GPU-HOURS", _gpu_hours_cell),
        column("ENERGY", _energy_cell, has_power and with_energy, priority=3),
        column("RAN", lambda period: Cell(duration(period.held_seconds)), priority=3),
        column("SAMPLED", lambda period: text.known(period.coverage_percent, "%"), priority=1),
    ]


def period_table(instances: Sequence[Instance]) -> Table[Instance]:
    leading = pod_columns(instances, wide=False)
    return Table(columns=[*leading, *_period_columns(instances, with_energy=False)], rows=instances)


def comparison_blocks(result: JobList, wide: bool) -> list[Block]:
    columns = [*identity_columns(result.header), STATUS, *_period_columns(result.jobs, with_energy=True)]
    scale = f", and power runs from 0 to {peak:.0f}W per GPU" if (peak := _peak_watts(result.jobs)) else ""
    return [Table(columns=columns, rows=result.jobs), Cell(""), Cell(f"Each plot spans its own job's run{scale}.")]


def period_blocks(result: JobList, wide: bool) -> list[Block]:
    if not result.jobs:
        return []
    job, now = result.jobs[0], result.header.now
    table = period_table(job.instances) if job.instances else Cell("It has no pods.")
    blocks: list[Block] = [table, Cell(""), *problem_lines(job)]
    deleted = job.status is Status.DELETED
    blocks.append(Cell(f"{job.kind.kind} {job.path}: {job.status}." if deleted else job_summary(job)))
    if (period := job.history) and period.held_seconds:
        ended = f"{duration(now - period.end)} ago" if now - period.end > 60 else "now"
        blocks.append(
            Cell(
                f"Last {duration(period.seconds)}: mean duty {text.duty(period.mean_duty_percent).text}, "
                f"{_gpu_hours_cell(period).text} GPU-hours, samples for {period.coverage_percent:.0f}% of the period. "
                f"The plots run from {duration(now - period.start)} ago to {ended}."
            )
        )
        if peak := _peak_watts([job]):
            plot, mean = _power_plot(period, peak, _SPARKLINE_WIDTH), text.known(period.mean_power_watts, "W").text
            blocks.append(
                Cell(f"Power per GPU: {plot} mean {mean}, peak {peak:.0f}W, {_energy_cell(period).text} in all.")
            )
    elif period and period.gpu_hours is None:
        blocks.append(Cell(f"No record was found of a pod of it in the last {duration(period.seconds)}."))
    elif period:
        blocks.append(Cell(f"None of its pods held a GPU in the last {duration(period.seconds)}."))
    return blocks
