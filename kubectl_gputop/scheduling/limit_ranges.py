"""Works out what the API server's LimitRanger would add to a pod, and whether it would refuse it."""

import copy
import math
from collections.abc import Iterator, Sequence

from kubectl_gputop.discovery.api_types import Json, dig
from kubectl_gputop.discovery.resources import parse_amounts
from kubectl_gputop.model.amounts import Amounts, amount_text
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import LimitRange


def _containers(template: Json | None) -> list[Json]:
    return [*dig(template, "spec", "initContainers", default=()), *dig(template, "spec", "containers", default=())]


def with_defaults(template: Json, limit_ranges: Sequence[LimitRange]) -> Json:
    template = copy.deepcopy(template)
    for container in _containers(template):
        limits = dig(container, "resources", "limits", default={})
        # A limit has been taken for a missing request before the defaults apply.
        requests = limits | dig(container, "resources", "requests", default={})
        for limit_range in limit_ranges:
            limits, requests = limit_range.default_limits | limits, limit_range.default_requests | requests
        container["resources"] = {"limits": limits, "requests": requests}
    return template


def violations(pods: PodSet, limit_ranges: Sequence[LimitRange]) -> Iterator[str]:
    """Yield a sentence for each bound that the pods break. They must have their defaults."""
    containers = [
        [parse_amounts(dig(container, "resources", section)) for section in ("requests", "limits")]
        for container in _containers(pods.template)
    ]
    for bounds in limit_ranges:
        subject = "pod" if bounds.is_for_pod else "container"
        for requests, limits in [[pods.demand.requests, pods.demand.limits]] if bounds.is_for_pod else containers:
            for problem in (*_problems(bounds, requests, limits), *_low_defaults(bounds, requests, limits)):
                yield f"LimitRange {bounds.name} {problem} for each {subject}."


def _problems(bounds: LimitRange, requests: Amounts, limits: Amounts) -> Iterator[str]:
    for name, most in bounds.maximum.items():
        if limits.get(name, math.inf) > most:
            yield f"wants a limit of at most {amount_text(name, most)} {name}"
    for name, least in bounds.minimum.items():
        if requests.get(name, -1) < least:
            yield f"wants a request of at least {amount_text(name, least)} {name}"
    for name, ratio in bounds.max_ratio.items():
        if limits.get(name, math.inf) > ratio * requests.get(name, 0):
            yield f"wants a limit of at most {ratio:g} times the request for {name}"


def _low_defaults(bounds: LimitRange, requests: Amounts, limits: Amounts) -> Iterator[str]:
    for name, limit in bounds.default_limits.items():
        if requests.get(name, 0) > limits.get(name, math.inf):
            yield f"sets a limit of {amount_text(name, limit)} {name}, below the request,"
