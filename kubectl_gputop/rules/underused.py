"""`job-underused`: advice for a job that works, but leaves most of its GPUs' time unused."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from kubectl_gputop.analysis.device_sums import summarize
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, Window, latest_window, works_in_bursts
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.model.units import MINUTE, duration
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.idle import judge_idleness
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import AllocatedGpu, all_workers, job_finding, points_of

_WINDOW_SECONDS = 30 * MINUTE
_LOOKBACK_SECONDS = 40 * MINUTE
_UNDERUSED_PERCENT = 40
_FITS_SMALLER_CARD_PERCENT = 50


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    """Judge each job. Advice never fails a check, so it does not apply to a job that it cannot see."""
    ctx.require_history(_WINDOW_SECONDS)
    suspects = []
    idle = {outcome.job.key for outcome in ctx.shared(judge_idleness) if outcome.finding or outcome.is_undecided}
    for workers in ctx.shared(all_workers):
        job, gpus = workers.job, [gpu for gpu in workers.gpus if ctx.has_run_for(gpu.instance, _WINDOW_SECONDS)]
        if not gpus or len(gpus) < sum(instance.usage.expected for instance in workers.instances):
            yield NotApplicable(job.path, "some of its GPUs are new, shared or without samples")
        elif job.key in idle:
            yield NotApplicable(job.path, "it may be idle")
        elif fmean(gpu.recent_duty_percent for gpu in gpus) < _UNDERUSED_PERCENT:
            suspects.append((job, gpus))
        else:
            yield Fine(job.path)
    duty = points_of(ctx, (gpu for _, gpus in suspects for gpu in gpus), Metric.DUTY, _LOOKBACK_SECONDS)
    for job, gpus in suspects:
        windows = [latest_window(duty[gpu.device.key], FINE_STEP_SECONDS, _WINDOW_SECONDS) for gpu in gpus]
        yield _judge_suspect(ctx, job, gpus, windows)


def _judge_suspect(ctx: RuleContext, job: Job, gpus: Sequence[AllocatedGpu], windows: Sequence[Window]) -> Judgement:
    if not all(window.complete for window in windows):
        return NotApplicable(job.path, "it has too few samples")
    duties = [window.values for window in windows]
    mean = fmean(map(fmean, duties))
    below = ctx.options.idle_below_percent
    if mean >= _UNDERUSED_PERCENT or _has_started_or_stopped(list(map(fmean, zip(*duties, strict=False))), below):
        return Fine(job.path)
    in_bursts = 2 * sum(works_in_bursts(values, below) for values in duties) >= len(duties)
    memory = summarize(gpu.device for gpu in gpus).memory_percent
    if in_bursts:
        advice = "It works in bursts, so it waits for something: its data, its CPU, or rollouts and requests."
    elif memory is not None and memory >= _FITS_SMALLER_CARD_PERCENT:
        advice = f"The load is small and steady, but a smaller card would have to hold its {memory:.0f}% of the memory."
    else:
        advice = "The load is small and steady, and would fit a smaller card or a slice."
    return job_finding(
        UNDERUSED.id,
        job,
        f"underused: {mean:.0f}% {'in bursts' if in_bursts else 'steadily'}",
        f"averaged {mean:.0f}% duty over {duration(_WINDOW_SECONDS)}. {advice}",
        severity=Severity.INFO,
        meanDutyCyclePercent=round(mean, 1),
        pattern="bursts" if in_bursts else "steady",
    )


def _has_started_or_stopped(duties: Sequence[float], below: float) -> bool:
    """Tell whether the mean is low only because one stretch of real work lies at an end of the window."""
    working = [index for index, duty in enumerate(duties) if duty > below]
    stretch = duties[working[0] : working[-1] + 1] if working else ()
    return len(stretch) > 1 and fmean(stretch) >= _UNDERUSED_PERCENT and max(duties[0], duties[-1]) > below


UNDERUSED: Rule = Rule(
    id="job-underused",
    judge=_judge,
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(recent_duty=True),
    reads_history=True,
    advisory=True,
)
