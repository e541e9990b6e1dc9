"""Counts the GPUs in a node's resources and in a pod's requests."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import Annotations, Container, Json, PodSpec, Quantities, dig
from kubectl_gputop.discovery.card_register import allocated_cards
from kubectl_gputop.model import resource_names
from kubectl_gputop.model.amounts import Amounts, count_gpus
from kubectl_gputop.model.containers import Limits
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import ClaimRef, GpuCount, GpuRequest, Pod, PodSet
from kubectl_gputop.model.resource_names import ResourceType, is_measure
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

_SUFFIXES = {
    **{suffix: 1000.0**power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([A-Za-z]{0,2})")
_MAX_REMEMBERED = 4096


@lru_cache(maxsize=256)
def parse_quantity(text: str | float) -> float:
    match = _QUANTITY.fullmatch(str(text).strip())
    if not match or match[2] not in _SUFFIXES:
        raise ValueError(f"{text!r} is not a quantity")
    return round(float(match[1]) * _SUFFIXES[match[2]], 9)


def parse_amounts(quantities: Quantities | None) -> Amounts:
    return {name: parse_quantity(text) for name, text in (quantities or {}).items()}


class GpuResources:
    """Recognises GPU resources by name, and counts them in pod specs. `extra` has the names of --gpu-resource."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        self._extra = frozenset(extra)
        self._resource_types: dict[str, ResourceType | None] = {}
        self._requests: dict[bytes, GpuRequest] = {}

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

    def pod_set(self, role: str, count: int, template: Json | None) -> PodSet:
        """Read only the GPUs of a pod template."""
        spec = msgspec.convert(dig(template, "spec", default={}), PodSpec)
        annotations = msgspec.convert(dig(template, "metadata", "annotations", default={}), Annotations)
        return PodSet(role, count, self.request_of_spec(spec, annotations))

    def request_of_spec(self, spec: PodSpec, annotations: Annotations) -> GpuRequest:
        """Count the GPUs, shares and claims that one pod asks for. Most pods ask for the same as some other."""
        fraction, cards = _fraction(annotations), allocated_cards(annotations)
        has_network = bool(spec.host_network or annotations.networks or annotations.gke_interfaces)
        key = msgspec.msgpack.encode(
            (spec.containers, spec.init_containers, spec.resource_claims, spec.resources, fraction, cards, has_network)
        )
        if (request := self._requests.get(key)) is None:
            if len(self._requests) > _MAX_REMEMBERED:
                self._requests.clear()
            request = self._request(spec, fraction, cards)
            if request:
                request = replace(
                    request, limits=tuple(_limits(spec)), may_use_fabric=has_network or _asks_for_fabric(spec)
                )
            self._requests[key] = request
        return request

    def _request(self, spec: PodSpec, fraction: float, cards: tuple[str, ...]) -> GpuRequest:
        containers, init_containers = self._with_gpus(spec.containers), self._with_gpus(spec.init_containers)
        uncounted = self._uncounted_limits(spec)
        if not (containers or init_containers or fraction or spec.resource_claims):
            return GpuRequest(uncounted_resources=uncounted)
        units = count_gpus(
            (amounts for _, amounts in containers),
            ((amounts, container.is_sidecar) for container, amounts in init_containers),
            self.resource_type,
        )
        holders = [container for container, _ in containers]
        holders += [container for container, _ in init_containers if container.is_sidecar]
        claims = spec.resource_claims or ()
        return GpuRequest(
            amount=GpuCount(units.gpus, round(units.shares + fraction, 6)),
            claims=tuple(ClaimRef(claim.resource_claim_name, claim.resource_claim_template_name) for claim in claims),
            slots=units.slots,
            containers=tuple(container.name for container in holders or spec.containers or ()),
            cards=cards,
            uncounted_resources=uncounted,
        )

    def _with_gpus(self, containers: Iterable[Container] | None) -> list[tuple[Container, Amounts]]:
        """Return the containers that ask for GPUs, each with its amounts. A template may have limits or requests."""
        return [
            (container, amounts)
            for container in containers or ()
            if (resources := container.resources)
            and (amounts := self.amounts({**(resources.requests or {}), **(resources.limits or {})}))
        ]

    def _uncounted_limits(self, spec: PodSpec) -> tuple[str, ...]:
        """Return the pod's `uncounted` resources. A pod must have a limit for each extended resource."""
        return tuple(
            name
            for container in spec.containers or ()
            if container.resources and container.resources.limits
            for name in self.uncounted(container.resources.limits)
        )


def _limits(spec: PodSpec) -> Iterator[Limits]:
    containers = (*(spec.containers or ()), *(spec.init_containers or ()))
    for name, resources in (("", spec.resources), *((container.name, container.resources) for container in containers)):
        limits = (resources.limits or {}) if resources else {}
        with contextlib.suppress(ValueError):  # A template may have a slip that says nothing about its GPUs.
            cpu, memory = (parse_quantity(limits.get(resource, 0)) or None for resource in ("cpu", "memory"))
            yield Limits(name, cpu, memory)


def _asks_for_fabric(spec: PodSpec) -> bool:
    return bool(spec.resource_claims) or any(
        (container.security_context and container.security_context.privileged)
        or (container.resources and any(map(resource_names.is_fabric, container.resources.limits or ())))
        for container in spec.containers or ()
    )


def _fraction(annotations: Annotations) -> float:
    """Return the shares that KAI's annotations ask for. `gpu-memory` is an unknown part, and counts as one share."""
    if not (annotations.gpu_fraction or annotations.gpu_memory):
        return 0
    return parse_quantity(annotations.gpu_fraction or 1) * parse_quantity(annotations.fraction_devices)


def uncounted_resource_warnings(nodes: Sequence[Node], pods: Sequence[Pod]) -> Iterator[ReportWarning]:
    """Warn of what looks like GPUs. The answer is partial only if a pod or node has no GPUs that we do count."""
    users = [(node.uncounted_resources, node.advertises_gpus) for node in nodes if node.uncounted_resources]
    users += [
        (pod.gpu_request.uncounted_resources, bool(pod.gpu_request))
        for pod in pods
        if pod.gpu_request.uncounted_resources and not pod.finished
    ]
    uses = {(name, is_counted) for names, is_counted in users for name in names if not is_measure(name)}
    if names := sorted({name for name, _ in uses}):
        message = (
            f"resources that look like GPUs are not counted: {join_truncated(names)}. "
            f"To count one, add --gpu-resource {names[0]}."
        )
        yield ReportWarning(WarningCode.UNKNOWN_RESOURCE, message, partial=not all(counted for _, counted in uses))
