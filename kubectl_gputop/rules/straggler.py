"""`job-straggler`: a few GPUs that work much less than their peers, and so hold the job back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean, median
from typing import NamedTuple

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, latest_window, point_interval
from kubectl_gputop.model.devices import IDLE_PERCENT, Metric
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.units import MINUTE, duration
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.coverage import without_samples
from kubectl_gputop.rules.hang import HUNG, judge_hangs
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.spinning import LONGEST_CHECKPOINT_SECONDS, spin_times
from kubectl_gputop.rules.subjects import AllocatedGpu, cannot_tell, exclusive_gpus, job_finding, points_of
from kubectl_gputop.threads import spawn

_WINDOW_SECONDS = 10 * MINUTE
_LOOKBACK_SECONDS = 30 * MINUTE
_LAG_POINTS = 30
_LARGEST_NEEDED_LAG_POINTS = 45
_WAITING_PERCENT = 90
_SUSPECT_LAG_POINTS = 25
_MIN_GPUS = 3
_PARTS = 5
_CHECKPOINT_SECONDS = 2 * MINUTE
# A few peers are enough to show whether the job waits.
_WATCHED_PEERS = 3


class _SuspectRole(NamedTuple):
    """The GPUs of one role whose ten-minute means lag, and a few of their peers."""

    job: Job
    lagging: list[AllocatedGpu]
    peers: list[AllocatedGpu]
    typical_percent: float


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    ctx.require_history(_WINDOW_SECONDS)
    suspects: list[_SuspectRole] = []
    for job in ctx.allocated_jobs:
        instances = [instance for instance in job.instances if instance.allocated]
        gpus = exclusive_gpus(instance for instance in instances if ctx.has_run_for(instance, _WINDOW_SECONDS))
        if job_suspects := list(_screen(job, gpus)):
            suspects += job_suspects
        elif job.usage.expected >= _MIN_GPUS and job.usage.reporting < job.usage.expected:
            yield without_samples(ctx, job, instances)
        elif len(gpus) < _MIN_GPUS:
            yield NotApplicable(job.path, f"it has not had {_MIN_GPUS} GPUs of its own for {duration(_WINDOW_SECONDS)}")
        else:
            yield Fine(job.path)
    yield from _judge_suspects(ctx, suspects)


def _judge_suspects(ctx: RuleContext, suspects: Sequence[_SuspectRole]) -> Iterator[Judgement]:
    peers = [peer for suspect in suspects for peer in suspect.peers]
    lagging = [gpu for suspect in suspects for gpu in suspect.lagging]
    pending_duty = spawn(points_of, ctx, lagging + peers, Metric.DUTY, _LOOKBACK_SECONDS)
    activity = points_of(ctx, peers, Metric.MEMORY_ACTIVITY, _LOOKBACK_SECONDS)
    power = points_of(ctx, (peer for peer in peers if not activity[peer.device.key]), Metric.POWER, _LOOKBACK_SECONDS)
    duty = pending_duty.result()
    for suspect in suspects:
        if isinstance(ctx.shared(judge_hangs).get(suspect.job.key), Finding):
            yield NotApplicable(suspect.job.path, "its other GPUs only spin")
        else:
            peers_spin = set.intersection(*(spin_times(peer, duty, activity, power) for peer in suspect.peers))
            yield _judge_suspect(suspect, duty, peers_spin)


def _screen(job: Job, gpus: Sequence[AllocatedGpu]) -> Iterator[_SuspectRole]:
    """Compare the ten-minute means of each role's GPUs."""
    by_role: dict[str, list[AllocatedGpu]] = defaultdict(list)
    for gpu in gpus:
        by_role[(gpu.instance.role or "").lower()].append(gpu)
    for role, role_gpus in by_role.items():
        compared = role_gpus
        if role == "worker" and len(role_gpus) < _MIN_GPUS:  # The chief trains too, and makes up a majority.
            compared = [*role_gpus, *by_role.get("master", ()), *by_role.get("chief", ())]
        typical = median(gpu.recent_duty_percent for gpu in compared)
        lagging = [gpu for gpu in role_gpus if gpu.recent_duty_percent <= typical - _SUSPECT_LAG_POINTS]
        if lagging and 2 * len(lagging) < len(compared):
            peers = [gpu for gpu in compared if gpu.recent_duty_percent >= typical]
            yield _SuspectRole(job, lagging, peers[:_WATCHED_PEERS], typical)


def _judge_suspect(suspect: _SuspectRole, duty: DevicePoints, peers_spin: set[float]) -> Judgement:
    job, typical = suspect.job, suspect.typical_percent
    stragglers, undecided = [], False
    for gpu in suspect.lagging:
        window = latest_window(duty[gpu.device.key], FINE_STEP_SECONDS, _WINDOW_SECONDS)
        duties = _without_checkpoints(duty[gpu.device.key], peers_spin, typical)[-len(window.points) :]
        if duties and not _lags(duties, typical):
            continue
        if window.complete:
            stragglers.append((fmean(window.values), gpu))
        else:
            undecided |= (gpu.device.duty_percent or 0) <= typical - _LAG_POINTS / 2
    if stragglers:
        return _finding(job, sorted(stragglers, key=lambda straggler: straggler[0]), typical)
    return cannot_tell(job, "a GPU lags, with too few samples to tell for how long") if undecided else Fine(job.path)


def _without_checkpoints(points: Sequence[Point], peers_spin: set[float], typical: float) -> list[float]:
    """Return the duties, with a checkpoint's as typical: a rank that idles for minutes while its peers spin."""
    interval, values = point_interval(points, FINE_STEP_SECONDS), []
    for spins, run in groupby(points, key=lambda point: point[0] in peers_spin):
        duties = [value for _, value in run]
        is_idle = median(duties) <= IDLE_PERCENT
        saving = spins and is_idle and _CHECKPOINT_SECONDS <= len(duties) * interval < LONGEST_CHECKPOINT_SECONDS
        values += [typical] * len(duties) if saving else duties
    return values


def _lags(duties: Sequence[float], typical: float) -> bool:
    """Tell whether the mean lags, and all parts of the window but one do. A rank that pauses once is no straggler."""
    count = min(_PARTS, len(duties))
    parts = [duties[part * len(duties) // count : (part + 1) * len(duties) // count] for part in range(count)]
    keeping_up = sum(fmean(part) > typical - _LAG_POINTS / 2 for part in parts)
    # Peers that wait for a rank spin. The lower their duty, the more likely it is that the ranks only differ.
    needed_lag = min(_LARGEST_NEEDED_LAG_POINTS, _LAG_POINTS + max(0, _WAITING_PERCENT - typical))
    return fmean(duties) <= typical - needed_lag and keeping_up <= count // _PARTS


def _finding(job: Job, stragglers: list[tuple[float, AllocatedGpu]], typical: float) -> Finding:
    mean, slowest = stragglers[0]
    others = f" {len(stragglers) - 1} more lag too." if len(stragglers) > 1 else ""
    return job_finding(
        STRAGGLER.id,
        job,
        f"straggler: {slowest.instance.pod.name.removeprefix(f'{job.name}-')} GPU {slowest.device.label}",
        f"has a straggler: {slowest} averaged {mean:.0f}% over {duration(_WINDOW_SECONDS)}, "
        f"and its peers {typical:.0f}%.{others}",
        culprit=slowest,
        pod_note=f"GPU {slowest.device.label} lags",
        concerned=(gpu.instance for _, gpu in stragglers),
        medianDutyCyclePercent=round(typical, 1),
        devices=[gpu.evidence(meanDutyCyclePercent=round(percent, 1)) for percent, gpu in stragglers],
    )


STRAGGLER: Rule = Rule(
    id="job-straggler",
    judge=_judge,
    samples=SampleUse.REQUIRED,
    needs=HUNG.needs,
    reads_history=True,
    explains=frozenset({"job-underused"}),
)
