"""`gpu-throttled`: a busy GPU whose clock is far below that of its peers in the same job."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, median_high
from typing import NamedTuple

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, MIN_WINDOW_POINTS, latest_window
from kubectl_gputop.model.devices import Device, DeviceKey, Metric
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.jobs import Job, JobKey
from kubectl_gputop.model.samples import CardQuery, MetricNeeds
from kubectl_gputop.model.units import MINUTE, duration
from kubectl_gputop.rules.cards import Card
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.coverage import without_samples
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import AllocatedGpu, JobWorkers, all_workers, cannot_tell, points_of, points_of_each
from kubectl_gputop.threads import spawn

_WINDOW_SECONDS = 10 * MINUTE
_LOOKBACK_SECONDS = 30 * MINUTE
_SLOW_RATIO = 0.75
_SUSPECT_RATIO = 0.85
# An idle GPU lowers its clock by itself.
_BUSY_PERCENT = 50
_BUSY_SHARE = 0.4
_NOT_BUSY = "it or its peers were not busy"
# A GPU at its power limit is slower than peers that only wait, and still healthy.
_AT_POWER_LIMIT = 0.9
_POWER_LIMITED_RATIO = 0.6
_CLOCK_EVENTS = {4: "the power cap", 8: "a hardware slowdown", 32: "heat", 64: "heat", 128: "the power brake"}


class _SuspectGpu(NamedTuple):
    job: Job
    gpu: AllocatedGpu
    peers: list[AllocatedGpu]


class _Clocks(NamedTuple):
    mhz: float
    peers_mhz: float


def judge_throttling(ctx: RuleContext) -> dict[JobKey, list[Judgement]]:
    """Return the judgements on each job's GPUs. The hang rule reads them too, since a slow GPU makes its peers spin."""
    mean_clocks = ctx.metrics.card_values.get(Metric.SM_CLOCK, {})
    judgements: dict[JobKey, list[Judgement]] = defaultdict(list)
    suspects = []
    for workers in ctx.shared(all_workers):
        for outcome in _screen(ctx, workers, mean_clocks):
            if isinstance(outcome, _SuspectGpu):
                suspects.append(outcome)
            else:
                judgements[workers.job.key].append(outcome)
    for job, judgement in _judge_suspects(ctx, suspects):
        judgements[job.key].append(judgement)
    return dict(judgements)


def _screen(ctx: RuleContext, workers: JobWorkers, mean_clocks: dict[str, float]) -> Iterator[Judgement | _SuspectGpu]:
    """Clear the GPUs whose mean clock is near that of the job's other GPUs of the same model."""
    job, by_model = workers.job, defaultdict(list)
    if workers.unsampled:
        yield without_samples(ctx, job, workers.unsampled)
    for gpu in (gpu for gpu in workers.gpus if ctx.has_run_for(gpu.instance, _WINDOW_SECONDS)):
        if gpu.device.card in mean_clocks:
            by_model[gpu.device.model].append(gpu)
        else:
            yield NotApplicable(str(gpu), "its clock is not exported", unexported=True)
    if not (by_model or workers.unsampled):
        yield NotApplicable(job.path, "its GPUs are new, shared or without clocks")
    for gpus in by_model.values():
        yield from _screen_peers(job, gpus, [mean_clocks[gpu.device.card] for gpu in gpus])


def _screen_peers(job: Job, gpus: list[AllocatedGpu], clocks: list[float]) -> Iterator[Judgement | _SuspectGpu]:
    if len(gpus) < 2:
        yield NotApplicable(str(gpus[0]), "it has no peer")
        return
    limit, fine = _SUSPECT_RATIO * median_high(clocks), Fine(job.path)
    for gpu, mhz in zip(gpus, clocks, strict=True):
        yield _SuspectGpu(job, gpu, [peer for peer in gpus if peer is not gpu]) if mhz < limit else fine


def _judge_suspects(ctx: RuleContext, suspects: Sequence[_SuspectGpu]) -> Iterator[tuple[Job, Judgement]]:
    idle = _never_busy(ctx, [suspect.gpu for suspect in suspects])
    yield from ((job, NotApplicable(str(gpu), _NOT_BUSY)) for job, gpu, _ in suspects if gpu.device.key in idle)
    suspects = [suspect for suspect in suspects if suspect.gpu.device.key not in idle]
    gpus = [gpu for suspect in suspects for gpu in (suspect.gpu, *suspect.peers)]
    power = spawn(points_of, ctx, [suspect.gpu for suspect in suspects], Metric.POWER, _WINDOW_SECONDS)
    clocks, duty = points_of_each(ctx, gpus, (Metric.SM_CLOCK, Metric.DUTY), _LOOKBACK_SECONDS)
    throttled = []
    for suspect in suspects:
        if isinstance(comparison := _compare_clocks(suspect, clocks, duty, power.result()), _Clocks):
            throttled.append((suspect, comparison))
        else:
            yield suspect.job, comparison
    slow_gpus = [suspect.gpu for suspect, _ in throttled]
    heat, events = points_of_each(ctx, slow_gpus, (Metric.TEMPERATURE, Metric.CLOCK_EVENTS), _WINDOW_SECONDS)
    for suspect, measured in throttled:
        yield suspect.job, _finding(suspect, measured, heat, events)


def _never_busy(ctx: RuleContext, gpus: Sequence[AllocatedGpu]) -> set[DeviceKey]:
    """Return the GPUs that were never busy. An idle GPU is the usual suspect, and needs no clock or peer."""
    quiet = (gpu for gpu in gpus if (gpu.device.duty_percent or 0) < _BUSY_PERCENT)
    duty = points_of(ctx, quiet, Metric.DUTY, _LOOKBACK_SECONDS)
    return {key for key, points in duty.items() if all(percent < _BUSY_PERCENT for _, percent in points)}


def _compare_clocks(
    suspect: _SuspectGpu, clocks: DevicePoints, duty: DevicePoints, power: DevicePoints
) -> Judgement | _Clocks:
    def while_busy(gpu: AllocatedGpu) -> list[float]:
        is_busy = {time: percent >= _BUSY_PERCENT for time, percent in duty[gpu.device.key]}
        window = latest_window(clocks[gpu.device.key], FINE_STEP_SECONDS, _WINDOW_SECONDS)
        return [mhz for time, mhz in window.points if is_busy.get(time)]

    job, device = suspect.job, suspect.gpu.device
    window = latest_window(clocks[device.key], FINE_STEP_SECONDS, _WINDOW_SECONDS)
    busy = while_busy(suspect.gpu)
    peers = [median(values) for peer in suspect.peers if (values := while_busy(peer))]
    if busy and peers and median(busy) >= _SLOW_RATIO * median(peers):
        return Fine(job.path)
    if not window.complete and (busy or (device.duty_percent or 0) >= _BUSY_PERCENT):
        return cannot_tell(job, "a GPU's clock is low, with too few samples to tell for how long")
    if not peers or len(busy) < max(MIN_WINDOW_POINTS, _BUSY_SHARE * len(window.points)):
        return NotApplicable(str(suspect.gpu), _NOT_BUSY)
    if _is_at_power_limit(device, power[device.key]) and median(busy) >= _POWER_LIMITED_RATIO * median(peers):
        return Fine(job.path)
    return _Clocks(median(busy), median(peers))


def _is_at_power_limit(device: Device, power: Sequence[Point]) -> bool:
    rated = gpu_model(device.model).rated_watts
    return bool(rated and power and median(watts for _, watts in power) >= _AT_POWER_LIMIT * rated)


def _finding(suspect: _SuspectGpu, clocks: _Clocks, heat: DevicePoints, events: DevicePoints) -> Finding:
    instance, device = suspect.gpu.instance, suspect.gpu.device
    celsius = heat[device.key][-1][1] if heat[device.key] else None
    masks = [int(mask) for _, mask in events[device.key]]
    reasons = list(dict.fromkeys(name for bit, name in _CLOCK_EVENTS.items() if any(mask & bit for mask in masks)))
    message = (
        f"is throttled: for {duration(_WINDOW_SECONDS)} it has run at {clocks.mhz:.0f}MHz, "
        f"and its peers at {clocks.peers_mhz:.0f}MHz."
        + ("" if celsius is None else f" It is at {celsius:.0f}C.")
        + (f" The driver blames {' and '.join(reasons)}." if reasons else "")
        + " Restart the job on another node, and check this one's cooling and power."
    )
    return Card(device, device.node, [(suspect.job, instance.pod)]).finding(
        THROTTLED.id,
        Severity.WARNING,
        f"GPU {device.label} throttled",
        message,
        clockMhz=round(clocks.mhz),
        peerClockMhz=round(clocks.peers_mhz),
        temperatureCelsius=celsius,
        reasons=reasons,
    )


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    if Metric.SM_CLOCK not in ctx.metrics.card_values:
        raise NotApplicableError("clocks are not exported")
    ctx.require_history(_WINDOW_SECONDS)
    for judgements in ctx.shared(judge_throttling).values():
        yield from judgements


THROTTLED: Rule = Rule(
    id="gpu-throttled",
    judge=_judge,
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(
        cards=frozenset({CardQuery(Metric.SM_CLOCK, seconds=_WINDOW_SECONDS, aggregation=Aggregation.MEAN)})
    ),
    reads_history=True,
    explains=frozenset({"job-straggler"}),
)
