"""Finds out since when idle GPUs have been idle."""

from collections.abc import Sequence
from typing import NamedTuple

from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.units import DAY, HOUR, MINUTE
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.subjects import AllocatedGpu, AllocationKey

# Length and step. A week of every GPU is more than Prometheus will load, so each is asked only for what is left open.
_LOOKBACKS = ((2 * HOUR, 2 * MINUTE), (DAY, 10 * MINUTE), (7 * DAY, 30 * MINUTE))
_BRIDGED_GAP_SECONDS = 10 * MINUTE


class IdleSince(NamedTuple):
    """The time at which a GPU became idle."""

    time: float
    exact: bool
    """If false, the samples end there, and the GPU may have been idle for longer."""


def idle_since(ctx: RuleContext, gpus: Sequence[AllocatedGpu], for_days: bool) -> dict[AllocationKey, IdleSince]:
    """Date the idleness of each GPU. It looks back two hours, or with `for_days` a week."""
    dates = {gpu.allocation_key: IdleSince(ctx.now, False) for gpu in gpus}
    for seconds, step in _LOOKBACKS if for_days else _LOOKBACKS[:1]:
        pods = (gpu.instance.pod for gpu in gpus)
        duty, undated = ctx.history.of_pods(pods, Metric.DUTY, seconds, step, Aggregation.SUSTAINED), []
        for gpu in gpus:
            pod, known = gpu.instance.pod, dates[gpu.allocation_key].time
            date = _walk_back(ctx, duty[pod.key].get(gpu.device.key, []), step, known, pod.started_at or 0)
            if not date.exact and date.time > ctx.now - seconds + 1:  # The samples begin somewhere in that step.
                date = IdleSince(min(known, date.time + step), False)
            if not date.exact and date.time <= ctx.now - seconds + 3 * step:
                undated.append(gpu)
            dates[gpu.allocation_key] = date
        gpus = undated
    # The rule's own window has been judged already, gaps and all.
    judged = ctx.now - ctx.options.idle_seconds
    return {key: date if date.exact else IdleSince(min(date.time, judged), False) for key, date in dates.items()}


def _walk_back(ctx: RuleContext, points: Sequence[Point], step: float, since: float, started_at: float) -> IdleSince:
    """Extend the idleness that began at `since` into the past, as far as the points go without a gap."""
    longest_gap = max(2 * step, _BRIDGED_GAP_SECONDS) + 1
    for time, duty in reversed(points):
        if time - step >= since:
            continue
        if since - time > longest_gap:
            break
        if duty > ctx.options.idle_below_percent:
            return IdleSince(min(time, since), True)
        since = time - step
    reaches_start = since - started_at <= step + ctx.metrics.fresh_seconds
    return IdleSince(started_at, True) if reaches_start else IdleSince(since, False)
