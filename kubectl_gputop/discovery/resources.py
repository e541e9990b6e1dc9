"""Counts the GPUs in a node's resources and in a pod's requests."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from kubectl_gputop.discovery.api_types import Annotations, Container, Json, PodSpec, Quantities, dig
from kubectl_gputop.discovery.card_register import allocated_cards
from kubectl_gputop.model import resource_names
from kubectl_gputop.model.pods import ClaimRef, GpuCount, GpuRequest
from kubectl_gputop.model.resource_names import ResourceType

_SUFFIXES = {
    **{suffix: 1000.0**power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([A-Za-z]{0,2})")
_NO_REQUEST = GpuRequest()


@lru_cache(maxsize=256)
def parse_quantity(text: str | float) -> float:
    match = _QUANTITY.fullmatch(str(text).strip())
    if not match or match[2] not in _SUFFIXES:
        raise ValueError(f"{text!r} is not a quantity")
    return round(float(match[1]) * _SUFFIXES[match[2]], 9)


class GpuResources:
    """Recognises GPU resources by name, and counts them in pod specs. `extra` has the names of --gpu-resource."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        self._extra = frozenset(extra)
        self._resource_types: dict[str, ResourceType | None] = {}

    def resource_type(self, name: str) -> ResourceType | None:
        if name not in self._resource_types:
            declared = ResourceType.GPU if name in self._extra else None
            self._resource_types[name] = resource_names.known_type(name) or declared or resource_names.model_type(name)
        return self._resource_types[name]

    def amounts(self, quantities: Quantities) -> dict[str, float]:
        """Return the GPU resources among these quantities, without zeros."""
        return {
            name: amount
            for name, text in quantities.items()
            if "/" in name and self.resource_type(name) and (amount := parse_quantity(text))
        }

    def uncounted(self, quantities: Quantities) -> list[str]:
        """Return the names of the resources that look like GPUs or parts of them, and that we do not count."""
        return [
            name
            for name, text in quantities.items()
            if "/" in name and resource_names.resembles_gpu(name) and not self.resource_type(name) and str(text) != "0"
        ]

    def request_of_template(self, template: Json | None) -> GpuRequest:
        spec = msgspec.convert(dig(template, "spec", default={}), PodSpec)
        return self.request_of_spec(
            spec, msgspec.convert(dig(template, "metadata", "annotations", default={}), Annotations)
        )

    def request_of_spec(self, spec: PodSpec, annotations: Annotations) -> GpuRequest:
        """Count as the scheduler does: all containers that run together, or the largest init container if more."""
        containers = [
            (container, requests)
            for container in spec.containers or ()
            if (requests := self._container_requests(container))
        ]
        init_containers = [
            (container, requests)
            for container in spec.init_containers or ()
            if (requests := self._container_requests(container))
        ]
        fraction = annotations.gpu_fraction or annotations.gpu_memory
        # A pod must have a limit for each extended resource.
        uncounted = tuple(
            name
            for container in spec.containers or ()
            if container.resources and container.resources.limits
            for name in self.uncounted(container.resources.limits)
        )
        if not (containers or init_containers or fraction or spec.resource_claims):
            return GpuRequest(uncounted_resources=uncounted) if uncounted else _NO_REQUEST
        running: Counter[tuple[str, str]] = Counter()
        peak: Counter[tuple[str, str]] = Counter()
        for container, requests in init_containers:
            if container.restart_policy == "Always":
                running.update(requests)
                containers.append((container, {}))
            else:
                peak |= running + Counter(requests)
        for _, requests in containers:
            running.update(requests)
        sums = {"gpus": 0.0, "shares": 0.0, "slots": 0.0}
        for (unit, _), amount in (running | peak if peak else running).items():
            sums[unit] += amount
        if fraction:
            # `gpu-memory` is an unknown part of each device, so it counts as one share of it.
            part = parse_quantity(annotations.gpu_fraction or 1)
            sums["shares"] += part * parse_quantity(annotations.fraction_devices)
        return GpuRequest(
            GpuCount(int(sums["gpus"]), round(sums["shares"], 6)),
            tuple(
                ClaimRef(claim.resource_claim_name, claim.resource_claim_template_name)
                for claim in spec.resource_claims or ()
            ),
            int(sums["slots"]),
            tuple(container.name for container, _ in containers)
            or tuple(container.name for container in spec.containers or ()),
            cards=allocated_cards(annotations),
            uncounted_resources=uncounted,
        )

    def _container_requests(self, container: Container) -> dict[tuple[str, str], float]:
        resources = container.resources
        if resources is None:
            return {}
        # In a template, requests are not defaulted from limits, nor are limits required.
        amounts = self.amounts({**(resources.requests or {}), **(resources.limits or {})})
        if not amounts:
            return {}
        sized = any(self._resource_types[name] is ResourceType.SIZE for name in amounts)
        requests: dict[tuple[str, str], float] = {}
        for name, amount in amounts.items():
            match self._resource_types[name]:
                case ResourceType.GPU if sized:
                    requests["shares", name] = requests["slots", name] = amount
                case ResourceType.GPU if amount.is_integer():
                    requests["gpus", name] = amount
                case ResourceType.GPU | ResourceType.SHARE:
                    requests["shares", name] = amount
                case ResourceType.PERCENT:
                    requests["shares", name] = amount / 100
        return requests or {("shares", "implied"): 1}
