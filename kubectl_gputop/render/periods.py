"""What `job NAME --since` prints, for one job or for several."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.jobs import Instance, Job, Period, Status
from kubectl_gputop.model.units import duration
from kubectl_gputop.render import text
from kubectl_gputop.render.instances import pod_columns
from kubectl_gputop.render.jobs import JOB_DETAIL, JOBS, STATUS, identity_columns, job_summary, problem_lines
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell

_SPARKLINE_WIDTH = 30
_POWER_WIDTH = 15
Row = TypeVar("Row", Instance, Job)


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
            header,
            lambda row: cell(row.history) if row.history else text.NOT_APPLICABLE,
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
    return Table(columns=[*pod_columns(wide=False), *_period_columns(instances, with_energy=False)], rows=instances)


def _comparison_blocks(result: JobList, wide: bool) -> list[Block]:
    columns = [*identity_columns(result.header), STATUS, *_period_columns(result.jobs, with_energy=True)]
    scale = f", and power runs from 0 to {peak:.0f}W per GPU" if (peak := _peak_watts(result.jobs)) else ""
    return [Table(columns=columns, rows=result.jobs), Cell(""), Cell(f"Each plot spans its own job's run{scale}.")]


def _period_blocks(result: JobList, wide: bool) -> list[Block]:
    if not result.jobs:
        return []
    job = result.jobs[0]
    table = period_table(job.instances) if job.instances else Cell("It has no pods.")
    summary = f"{job.kind.kind} {job.path}: {job.status}." if job.status is Status.DELETED else job_summary(job)
    return [table, Cell(""), *problem_lines(job), Cell(summary), *map(Cell, _period_lines(job, result.header.now))]


def _period_lines(job: Job, now: float) -> Iterator[str]:
    if (period := job.history) is None:
        return
    length = duration(period.seconds)
    if not period.held_seconds:
        finding = "No record was found of a pod of it" if period.gpu_hours is None else "None of its pods held a GPU"
        yield f"{finding} in the last {length}."
        return
    ended = f"{duration(now - period.end)} ago" if now - period.end > 60 else "now"
    yield (
        f"Last {length}: mean duty {text.duty(period.mean_duty_percent).text}, "
        f"{_gpu_hours_cell(period).text} GPU-hours, samples for {period.coverage_percent:.0f}% of the period. "
        f"The plots run from {duration(now - period.start)} ago to {ended}."
    )
    if peak := _peak_watts([job]):
        plot, mean = _power_plot(period, peak, _SPARKLINE_WIDTH), text.known(period.mean_power_watts, "W").text
        yield f"Power per GPU: {plot} mean {mean}, peak {peak:.0f}W, {_energy_cell(period).text} in all."


JOB_PERIOD = replace(JOB_DETAIL, blocks=_period_blocks, empty_table=lambda wide: period_table(()))
JOB_COMPARISON = replace(JOB_PERIOD, blocks=_comparison_blocks, csv=JOBS.csv)
