"""Asks the nodes whether some pods would fit."""

from collections.abc import Sequence

from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.scheduling import Demand, Placement


def place(lookups: Lookups, source: MetricsSource, demands: Sequence[Demand]) -> Placement:
    raise NotImplementedError
