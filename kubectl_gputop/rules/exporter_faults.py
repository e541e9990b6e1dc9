"""Finds exporters that make a busy GPU look idle: one that has frozen, or one that another contradicts."""

from collections.abc import Sequence
from itertools import groupby

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import merge
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.subjects import AllocatedGpu, points_of

# An idle card still draws tens of watts, and dcgm-exporter reads its energy counter every 30 s.
_FROZEN_SECONDS = 4 * MINUTE
_FROZEN_SHARE = 0.2
_MAX_ENERGY_POINTS = 60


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


def duty_by_all_exporters(ctx: RuleContext, gpus: Sequence[AllocatedGpu], seconds: float, step: float) -> DevicePoints:
    """Return the highest duty that any exporter saw, for the GPUs that have one holder and several exporters."""
    devices = [gpu.device for gpu in gpus if ctx.snapshot.samples.has_second_opinion(gpu.device)]
    by_card = ctx.history.of_cards({device.card for device in devices}, Metric.DUTY, seconds, step, Aggregation.MEAN)
    return {
        device.key: merge([series for series in by_card.get(device.card, ()) if series.device.key == device.key])
        for device in devices
    }
