"""Reads the history of GPUs that look idle: whether their exporters can be trusted, and since when they are idle."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import merge
from kubectl_gputop.model.devices import DeviceKey, Metric, PodKey
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import DAY, HOUR, MINUTE
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.subjects import AllocatedGpu, points_of

# Length and step. A week of every GPU is more than Prometheus will load, so each is asked only for what is left open.
_LOOKBACKS = ((2 * HOUR, 2 * MINUTE), (DAY, 10 * MINUTE), (7 * DAY, 30 * MINUTE))
_BRIDGED_GAP_SECONDS = 10 * MINUTE
# An idle card still draws tens of watts, and dcgm-exporter reads its energy counter every 30 s.
_FROZEN_SECONDS = 4 * MINUTE
_FROZEN_SHARE = 0.2
_MAX_ENERGY_POINTS = 60
_TIMES_THE_FLOOR = 2.5
_MIN_RISES = 2


class IdleSince(NamedTuple):
    time: float
    exact: bool
    """If false, the samples end there, and the GPU may have been idle for longer."""


IdleDates = dict[tuple[PodKey, DeviceKey], IdleSince]


def frozen_cards(ctx: RuleContext, gpus: Sequence[AllocatedGpu]) -> set[str]:
    """Return the cards whose energy counter stands still, or stood still for a good part of the rule's window."""
    seconds = max(ctx.options.idle_seconds, 3 * MAX_SCRAPE_SECONDS)
    step = max(MINUTE, seconds // _MAX_ENERGY_POINTS)
    whole = (gpu for gpu in gpus if gpu.device.mig_instance is None)
    by_device = points_of(ctx, whole, Metric.ENERGY, seconds, step, Aggregation.MAX)
    energy = {card: points for (card, _), points in by_device.items()}
    # The counter of a card with slices may be in a series that names no pod.
    sliced = {gpu.device.card for gpu in gpus if gpu.device.mig_instance is not None}
    for card, all_series in ctx.history.of_cards(sliced, Metric.ENERGY, seconds, step, Aggregation.MAX).items():
        energy[card] = merge(all_series)
    return {card for card, points in energy.items() if _is_frozen(points, seconds)}


def _is_frozen(energy: Sequence[Point], seconds: float) -> bool:
    # A card that does not count its energy reports 0.
    plateaus = [list(points) for value, points in groupby(energy, key=lambda point: point[1]) if value]
    lengths = [points[-1][0] - points[0][0] for points in plateaus]
    frozen_seconds = sum(length for length in lengths if length >= _FROZEN_SECONDS)
    return bool(lengths) and (lengths[-1] >= _FROZEN_SECONDS or frozen_seconds > _FROZEN_SHARE * seconds)


def restless_devices(ctx: RuleContext, gpus: Sequence[AllocatedGpu], step: float) -> set[DeviceKey]:
    """Return the cards whose power leaves its floor in each third of the window. Their bursts slip between samples."""
    seconds, restless = ctx.options.idle_seconds, set()
    whole = (gpu for gpu in gpus if gpu.device.mig_instance is None and not gpu.device.shared)
    for key, points in points_of(ctx, whole, Metric.POWER, seconds, step).items():
        floor = min((watts for _, watts in points), default=0)
        rises = Counter(
            int(3 * (ctx.now - time) / seconds) for time, watts in points if watts >= _TIMES_THE_FLOOR * floor
        )
        falls = {int(3 * (ctx.now - time) / seconds) for time, watts in points if watts < _TIMES_THE_FLOOR * floor}
        if all(rises[third] >= _MIN_RISES and third in falls for third in range(3)):
            restless.add(key)
    return restless


def duty_by_all_exporters(ctx: RuleContext, gpus: Sequence[AllocatedGpu], seconds: float, step: float) -> DevicePoints:
    """Return the highest duty that any exporter saw, for the GPUs that have one holder and several exporters."""
    devices = [gpu.device for gpu in gpus if ctx.snapshot.samples.has_second_exporter(gpu.device)]
    by_card = ctx.history.of_cards({device.card for device in devices}, Metric.DUTY, seconds, step, Aggregation.MEAN)
    return {
        device.key: merge([series for series in by_card.get(device.card, ()) if series.device.key == device.key])
        for device in devices
    }


def idle_since(ctx: RuleContext, gpus: Sequence[AllocatedGpu], for_days: bool) -> IdleDates:
    """Date the idleness of each GPU. It looks back two hours, or with `for_days` a week."""
    dates = {gpu.key: IdleSince(ctx.now, False) for gpu in gpus}
    for seconds, step in _LOOKBACKS if for_days else _LOOKBACKS[:1]:
        pods = (gpu.instance.pod for gpu in gpus)
        duty, undated = ctx.history.of_pods(pods, Metric.DUTY, seconds, step, Aggregation.SUSTAINED), []
        for gpu in gpus:
            pod, known = gpu.instance.pod, dates[gpu.key].time
            date = _walk_back(ctx, duty[pod.key].get(gpu.device.key, []), step, known, pod.started_at or 0)
            if not date.exact and date.time > ctx.now - seconds + 1:  # The samples begin somewhere in that step.
                date = IdleSince(min(known, date.time + step), False)
            if not date.exact and date.time <= ctx.now - seconds + 3 * step:
                undated.append(gpu)
            dates[gpu.key] = date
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
