"""Findings on jobs that look busy and are not getting on: hung ones, and those with a straggler."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, bucket_means, percentile, window
from kubectl_gputop.model.devices import Device, DeviceKey, Metric, PodKey
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import POWER, MetricNeeds
from kubectl_gputop.model.units import DAY, HOUR, MINUTE, duration
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.rule import Rule, SampleUse
from kubectl_gputop.rules.subjects import AllocatedGpu, allocated_gpus, job_finding, workers

_WINDOW_SECONDS = 10 * MINUTE
_SPINNING_PERCENT = 95
_HUNG_POWER_SHARE = 0.4
_BASELINE_SECONDS = 5 * MINUTE
_POWER_LOOKBACKS = ((HOUR, MINUTE), (6 * HOUR, 2 * MINUTE), (DAY, 10 * MINUTE))
_LAG_POINTS = 30
# A hung GPU draws under 40% of its earlier power, so one that draws 40% of the most that its model can is not hung.
OLDER_MODELS = r"Tesla|RTX|\b([AHV][1-8]00|H20|[ALT]\d\d?[GS]?)\b"
NOT_HUNG_WATTS_OF_OLDER_MODELS = 300
NOT_HUNG_WATTS = 600


class _Drop(NamedTuple):
    onset: float
    watts: float
    earlier_watts: float


def _pods(gpus: Sequence[AllocatedGpu]) -> list[Pod]:
    return list({gpu.instance.pod.key: gpu.instance.pod for gpu in gpus}.values())


def _points(traces: dict[PodKey, DevicePoints], gpus: Sequence[AllocatedGpu]) -> dict[DeviceKey, list[Point]]:
    return defaultdict(list, {key: its for pod in _pods(gpus) for key, its in traces[pod.key].items()})


def _own_gpus(ctx: RuleContext, instances: Sequence[Instance]) -> list[AllocatedGpu]:
    """A shared device's values are not one job's."""
    old = (one for one in instances if one.devices and ctx.has_run_for(one, _WINDOW_SECONDS))
    return [gpu for gpu in allocated_gpus(old) if not gpu.device.shared and gpu.device.duty_percent is not None]


def _may_be_spinning(device: Device) -> bool:
    return (
        device.power_watts is not None
        and (device.duty_percent or 0) >= _SPINNING_PERCENT
        and device.mig_instance is None
        and device.power_watts
        < (NOT_HUNG_WATTS_OF_OLDER_MODELS if re.search(OLDER_MODELS, device.model or "") else NOT_HUNG_WATTS)
    )


def _most(job: Job, gpus: Sequence[object]) -> bool:
    return bool(gpus) and 2 * len(gpus) > sum(one.usage.expected for one in workers(job))


def hung(ctx: RuleContext) -> Iterator[Finding]:
    """A collective that waits for a lost rank keeps the GPU at 100%, and draws hardly any power."""
    ctx.require_history(_WINDOW_SECONDS + _BASELINE_SECONDS)
    if all(sample.device.power_watts is None for sample in ctx.metrics.samples):
        raise NotApplicableError("power is not exported")
    suspects = [
        (job, [gpu for gpu in _own_gpus(ctx, workers(job)) if _may_be_spinning(gpu.device)])
        for job in ctx.jobs
        if any(_may_be_spinning(device) for one in job.instances for device in one.devices)
    ]
    gpus = [gpu for job, its in suspects if _most(job, its) for gpu in its]
    drops = _drops(ctx, _still_spinning(ctx, _once_drew_more(ctx, gpus)))
    for job, its in suspects:
        if _most(job, stuck := [gpu for gpu in its if gpu.device.key in drops]):
            yield _hung_finding(ctx, job, stuck, [drops[gpu.device.key] for gpu in stuck])


def _once_drew_more(ctx: RuleContext, gpus: list[AllocatedGpu]) -> list[AllocatedGpu]:
    """One number for each GPU clears the jobs that always draw little."""
    peaks = {
        card: max((value for trace in traces for _, value in trace.points), default=None)
        for card, traces in ctx.history.of_cards(
            (gpu.device.card for gpu in gpus), Metric.POWER, DAY, DAY, Aggregation.MAX
        ).items()
    }
    return [
        gpu
        for gpu in gpus
        if (peak := peaks.get(gpu.device.card)) is None or (gpu.device.power_watts or 0) < _HUNG_POWER_SHARE * peak
    ]


def _still_spinning(ctx: RuleContext, gpus: list[AllocatedGpu]) -> list[AllocatedGpu]:
    points = _points(ctx.history.of_pods(_pods(gpus), Metric.DUTY, _WINDOW_SECONDS, FINE_STEP_SECONDS), gpus)
    return [
        gpu
        for gpu in gpus
        if (values := window(points[gpu.device.key], FINE_STEP_SECONDS, ctx.now, _WINDOW_SECONDS))
        and percentile(values, 0.1) >= _SPINNING_PERCENT
    ]


def _drops(ctx: RuleContext, gpus: list[AllocatedGpu]) -> dict[DeviceKey, _Drop]:
    drops: dict[DeviceKey, _Drop] = {}
    levels: dict[DeviceKey, float] = {}
    for seconds, step in _POWER_LOOKBACKS:
        points = _points(ctx.history.of_pods(_pods(gpus), Metric.POWER, seconds, step), gpus)
        undecided = []
        for gpu in gpus:
            key = gpu.device.key
            if key not in levels:
                if not (recent := window(points[key], step, ctx.now, _WINDOW_SECONDS)):
                    continue
                levels[key] = percentile(recent, 0.9)
            earlier = _before_plateau(points[key], levels[key])
            if not earlier or earlier[-1][0] - earlier[0][0] + step < _BASELINE_SECONDS:
                undecided += [gpu] if ctx.has_run_for(gpu.instance, seconds) else []
            elif levels[key] < _HUNG_POWER_SHARE * (baseline := percentile([watts for _, watts in earlier], 0.9)):
                drops[key] = _Drop(earlier[-1][0], levels[key], baseline)
        gpus = undecided
    return drops


def _before_plateau(points: Sequence[Point], level: float) -> Sequence[Point]:
    """The points up to the last two in a row that are well above today's level."""
    for at in range(len(points) - 1, 0, -1):
        if min(points[at][1], points[at - 1][1]) > 1.5 * level:
            return points[: at + 1]
    return ()


def _hung_finding(ctx: RuleContext, job: Job, stuck: list[AllocatedGpu], drops: list[_Drop]) -> Finding:
    onset, watts, earlier = (median(values) for values in zip(*drops, strict=True))
    everyone = _own_gpus(ctx, workers(job))
    odd = [gpu for gpu in everyone if (gpu.device.duty_percent or 0) < 50]
    culprit = min(odd, key=lambda gpu: gpu.device.duty_percent or 0, default=stuck[0])
    rank = "" if culprit.instance.rank is None else f" (node rank {culprit.instance.rank})"
    lead = (
        f"Look first at {culprit}{rank}, which is at {culprit.device.duty_percent:.0f}%: the others may wait for it."
        if odd
        else f"No GPU stands out; start with {culprit}{rank}."
    )
    length = duration(ctx.now - onset)
    return job_finding(
        HUNG.id,
        job,
        f"probably hung {length}",
        f"is probably hung: for {length}, {len(stuck)} of {len(everyone)} GPUs have been at {_SPINNING_PERCENT}% or "
        f"more while drawing {watts:.0f}W each, down from {earlier:.0f}W. {lead}",
        onset,
        culprit,
        concerned=(gpu.instance for gpu in stuck),
        stuckGpus=len(stuck),
        powerWatts=round(watts),
        earlierPowerWatts=round(earlier),
        outliers=[gpu.evidence(dutyCyclePercent=gpu.device.duty_percent) for gpu in odd],
    )


def _recent(device: Device) -> float:
    """The ten-minute mean. Where a garbage sample has spoiled it, the latest value stands in."""
    mean = device.recent_duty_percent
    return mean if mean is not None and 0 <= mean <= 100 else device.duty_percent or 0


def _peer_groups(ctx: RuleContext, job: Job) -> Iterator[tuple[list[AllocatedGpu], list[AllocatedGpu]]]:
    """The GPUs of each role, and those that they are compared with."""
    by_role: dict[str, list[AllocatedGpu]] = defaultdict(list)
    for gpu in _own_gpus(ctx, job.instances):
        by_role[(gpu.instance.role or "").lower()].append(gpu)
    for role, gpus in by_role.items():
        few_workers = role == "worker" and len(gpus) < 3  # Then the chief, which trains too, makes up a majority.
        yield gpus, [*gpus, *by_role.get("master", ()), *by_role.get("chief", ())] if few_workers else gpus


def straggler(ctx: RuleContext) -> Iterator[Finding]:
    ctx.require_history(_WINDOW_SECONDS)
    suspects = []
    for job in ctx.jobs:
        means = [_recent(device) for one in job.instances for device in one.devices]
        if len(means) < 3 or max(means) - min(means) < _LAG_POINTS - 5:
            continue
        for gpus, peers in _peer_groups(ctx, job):
            typical = median(_recent(gpu.device) for gpu in peers)
            behind = [gpu for gpu in gpus if _recent(gpu.device) <= typical - _LAG_POINTS + 5]
            if behind and 2 * len(behind) < len(peers):
                suspects.append((job, behind, typical))
    gpus = [gpu for _, behind, _ in suspects for gpu in behind]
    points = _points(ctx.history.of_pods(_pods(gpus), Metric.DUTY, _WINDOW_SECONDS, FINE_STEP_SECONDS), gpus)
    for job, behind, typical in suspects:
        means_behind = ((_lagging_mean(points[gpu.device.key], typical, ctx.now), gpu) for gpu in behind)
        lagging = sorted(((mean, gpu) for mean, gpu in means_behind if mean is not None), key=lambda one: one[0])
        if lagging:
            yield _straggler_finding(job, lagging, typical)


def _lagging_mean(points: list[Point], typical: float, now: float) -> float | None:
    values = window(points, FINE_STEP_SECONDS, now, _WINDOW_SECONDS)
    if not values or fmean(values) > typical - _LAG_POINTS:
        return None
    # A rank that pauses to write a checkpoint has a low mean too, but it keeps up the rest of the time.
    slices = bucket_means(points, now - _WINDOW_SECONDS, now, 5)
    keeping_up = sum(mean is not None and mean > typical - _LAG_POINTS / 2 for mean in slices)
    return fmean(values) if keeping_up <= 1 else None


def _straggler_finding(job: Job, lagging: list[tuple[float, AllocatedGpu]], typical: float) -> Finding:
    mean, worst = lagging[0]
    others = f" {len(lagging) - 1} more lag too." if len(lagging) > 1 else ""
    return job_finding(
        STRAGGLER.id,
        job,
        f"straggler: {worst.instance.pod.name.removeprefix(f'{job.name}-')} GPU {worst.device.label}",
        f"has a straggler: {worst} averaged {mean:.0f}% over 10m, and its peers {typical:.0f}%.{others}",
        culprit=worst,
        concerned=(gpu.instance for _, gpu in lagging),
        medianDutyCyclePercent=round(typical, 1),
        devices=[gpu.evidence(meanDutyCyclePercent=round(its, 1)) for its, gpu in lagging],
    )


HUNG = Rule(id="job-hung", judge=hung, samples=SampleUse.REQUIRED, reads_history=True, needs=POWER)
STRAGGLER = Rule(
    id="job-straggler",
    judge=straggler,
    samples=SampleUse.REQUIRED,
    reads_history=True,
    needs=MetricNeeds(recent_duty=True),
)
