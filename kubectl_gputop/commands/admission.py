"""Asks a namespace's quotas and queues whether they would admit some pods."""

from collections.abc import Sequence

from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.model.scheduling import Admission, Demand


def admit(lookups: Lookups, namespace: str, demands: Sequence[Demand], queue: str | None = None) -> Admission:
    raise NotImplementedError
