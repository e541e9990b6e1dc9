"""Links KAI's fractional pods to the reservation pods that hold their cards, and that the exporters name."""

from collections.abc import Collection
from functools import cached_property

from kubectl_gputop.model.pods import RESERVATION_NAMESPACES, Pod


class Reservations:
    """Finds reservation pods by node and GPU group. A cluster without fractions never builds the index."""

    def __init__(self, pods: Collection[Pod]) -> None:
        self._pods = pods

    @cached_property
    def _by_group(self) -> dict[tuple[str | None, str], Pod]:
        reservations = (pod for pod in self._pods if pod.namespace in RESERVATION_NAMESPACES and pod.is_allocated)
        return {(pod.node, group): pod for pod in reservations for group in pod.gpu_groups}

    def of(self, pod: Pod) -> list[Pod]:
        if not pod.gpu_request.amount.shares:
            return []
        return [reservation for group in pod.gpu_groups if (reservation := self._by_group.get((pod.node, group)))]
