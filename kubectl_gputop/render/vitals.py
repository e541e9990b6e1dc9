"""What `why` prints about a job that runs: its vitals, its progress and its ranks' stacks."""

from collections.abc import Iterator, Sequence

from kubectl_gputop.model.units import GIB, duration, join_truncated, number, pluralize
from kubectl_gputop.model.vitals import Frame, Progress, StackGroup, Vitals
from kubectl_gputop.render.items import Item, host_values, rounded
from kubectl_gputop.render.text import Cell, Color

_FLAT_SHARE = 0.02
_SHOWN_GROUPS = 5


class VitalsItem(Item, kw_only=True):
    window_seconds: float
    mean_duty_cycle_percent: float | None
    stalled_percent: float | None
    tensor_active_percent: float | None
    power_watts: float | None
    power_limit_watts: float | None
    peak_memory_percent: float | None
    cpu_cores: float | None
    cpu_limit_cores: float | None
    cpu_throttled_percent: float | None
    host_memory_bytes: float | None
    host_memory_limit_bytes: float | None
    restarts: int


class ProgressItem(Item, kw_only=True):
    step: int | None
    total_steps: int | None
    remaining_seconds: float | None
    age_seconds: float | None
    source: str
    percent: float | None


class StackItem(Item, kw_only=True):
    ranks: list[int]
    pods: list[str]
    state: str
    frames: list[str]
    suspect: bool

    def __str__(self) -> str:
        return f"{len(self.ranks)} {next(iter(self.frames), self.state)}"


def vitals_item(vitals: Vitals) -> VitalsItem:
    peak, total = vitals.peak_memory_bytes, vitals.memory_total_bytes
    return VitalsItem.of(
        vitals,
        mean_duty_cycle_percent=rounded(vitals.mean_duty_percent),
        stalled_percent=rounded(vitals.stalled_percent),
        tensor_active_percent=rounded(vitals.tensor_percent),
        power_watts=rounded(vitals.power_watts),
        power_limit_watts=rounded(vitals.power_limit_watts),
        peak_memory_percent=rounded(100 * peak / total) if peak is not None and total else None,
        cpu_throttled_percent=rounded(vitals.host.throttled_percent),
        **host_values(vitals.host),
    )


def progress_item(progress: Progress) -> ProgressItem:
    step, total = progress.step, progress.total_steps
    return ProgressItem.of(
        progress,
        remaining_seconds=rounded(progress.remaining_seconds, 0),
        age_seconds=rounded(progress.age_seconds, 0),
        percent=rounded(
            100 * step / total if step is not None and total and not progress.is_of_epoch else progress.percent
        ),
    )


def stack_item(group: StackGroup) -> StackItem:
    return StackItem(
        ranks=[rank.number for rank in group.ranks if rank.number is not None],
        pods=list(dict.fromkeys(rank.pod for rank in group.ranks)),
        state=group.state,
        frames=list(map(str, group.frames)),
        suspect=group.is_suspect,
    )


def _of(used: float, limit: float | None, unit: str, digits: int = 0) -> str:
    return f"{used:.{digits}f}{f' of {number(round(limit, digits))}' if limit else ''} {unit}"


def _gpu_rows(vitals: Vitals) -> Iterator[tuple[str, str]]:
    if vitals.mean_duty_percent is not None and vitals.stalled_percent is not None:
        pattern = ", in bursts" if vitals.in_bursts and vitals.unused_gpus < vitals.gpus else ""
        mean = f"{vitals.mean_duty_percent:.0f}% over {duration(vitals.window_seconds)}"
        stalls = f"; idle or spinning for {percent}% of the time" if (percent := round(vitals.stalled_percent)) else ""
        yield "duty", mean + pattern + stalls
    if vitals.tensor_percent is not None:
        yield "tensor", f"{vitals.tensor_percent:.0f}%"
    if vitals.power_watts is not None:
        yield "power", _of(vitals.power_watts, vitals.power_limit_watts, "W")
    if (peak := vitals.peak_memory_bytes) is not None:
        total, change = vitals.memory_total_bytes, vitals.memory_change_bytes
        trend = ", flat" if change is not None else ""
        if change and abs(change) > _FLAT_SHARE * (total or peak):
            trend = f", {'up' if change > 0 else 'down'} by {abs(change) / GIB:.1f} GiB"
        yield "GPU memory", _of(peak / GIB, total and total / GIB, "GiB", 1) + f" at its peak{trend}"


def _host_rows(vitals: Vitals) -> Iterator[tuple[str, str]]:
    host = vitals.host
    if host.cpu_cores is not None:
        throttled = "" if host.throttled_percent is None else f", throttled in {host.throttled_percent:.0f}% of periods"
        yield "CPU", _of(host.cpu_cores, host.cpu_limit_cores, "cores", 1) + throttled
    if host.memory_bytes is not None:
        yield (
            "host memory",
            _of(host.memory_bytes / GIB, host.memory_limit_bytes and host.memory_limit_bytes / GIB, "GiB", 1),
        )
    if vitals.restarts:
        yield "restarts", str(vitals.restarts)


def _progress_text(progress: Progress) -> str:
    parts = [
        progress.total_steps
        and f"step {progress.step:,} of {progress.total_steps:,}{' in this epoch' * progress.is_of_epoch}",
        progress.percent is not None and f"{progress.percent:.0f}%",
        progress.remaining_seconds is not None and f"about {duration(progress.remaining_seconds)} left",
    ]
    age = "" if progress.age_seconds is None else f", {duration(progress.age_seconds)} old"
    return f"{', '.join(part for part in parts if isinstance(part, str))} ({progress.source}{age})"


def vitals_lines(vitals: Vitals, progress: Progress | None) -> list[Cell]:
    rows = [*_gpu_rows(vitals), *_host_rows(vitals), *([("progress", _progress_text(progress))] if progress else ())]
    lacks = {
        "tensor activity (needs dcgm-exporter's profiling metrics)": vitals.tensor_percent is None
        and vitals.window_seconds,
        "CPU (needs cAdvisor or metrics-server)": vitals.host.cpu_cores is None,
        "progress (needs a tqdm bar in a log that you may read)": progress is None,
    }
    unknown = ", ".join(name for name, is_lacking in lacks.items() if is_lacking)
    note = [Cell(f"  Unknown: {unknown}.", Color.FAINT)] if unknown else []
    return [*(Cell(f"  {name:<12} {value}") for name, value in rows), *note]


def _place(frames: Sequence[Frame]) -> str:
    """Name the innermost function, and the line of the job's own code that led there."""
    own = next((frame for frame in frames if not frame.is_library), frames[0])
    return str(own) if own is frames[0] else f"{frames[0].function} < {own}"


def stack_lines(groups: Sequence[StackGroup], wide: bool) -> list[Cell]:
    others = [group for group in groups if not group.is_suspect]
    shown = (
        groups if wide else [*others[:_SHOWN_GROUPS], *[group for group in groups if group.is_suspect][:_SHOWN_GROUPS]]
    )
    lines = []
    for group in shown:
        is_usual = group.frames and group.state in ("running", "sleeping")
        place = ", ".join(filter(None, (_place(group.frames) if group.frames else "", "" if is_usual else group.state)))
        lines.append(
            Cell(f"{pluralize(len(group.ranks), 'rank'):>9}  {place}", Color.WARN if group.is_suspect else Color.PLAIN)
        )
        if group is not groups[0] or (len(groups) > 1 and not any(other.is_suspect for other in groups)):
            names = (
                f"{'' if number is None else f'rank {number} in '}{pod} on {node}" for number, pod, node in group.ranks
            )
            lines.append(Cell(f"{'':11}{'suspect: ' * group.is_suspect}{join_truncated(names, 2)}", lines[-1].color))
        lines += [Cell(f"{'':13}{frame}", Color.FAINT) for frame in group.frames if wide]
    if hidden := len(groups) - len(shown):
        lines.append(Cell(f"{'':11}{hidden} more places with -o wide.", Color.FAINT))
    return lines
