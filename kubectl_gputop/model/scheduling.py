"""What a job asks of the cluster, and what stands between it and a node."""

from typing import Any

from msgspec import Struct

from kubectl_gputop.model.explanations import Explanation

Requests = dict[str, float]
"""Amounts by resource name: cores, bytes or devices."""


class Demand(Struct, frozen=True, kw_only=True):
    """Some equal pods that need nodes."""

    count: int
    requests: Requests
    """Of one pod, as the scheduler counts them."""
    spec: dict[str, Any]
    """The pod spec, as in a manifest."""
    metadata: dict[str, Any] = {}
    is_template: bool = True
    """A template lacks what admission adds to a pod, and a quota has not been charged for it yet."""
    is_complete: bool = True
    """False if the kind's operator builds the pod, so that only its GPUs are known."""


class Quota(Struct, frozen=True, kw_only=True):
    """One limit of a ResourceQuota or of a queue."""

    kind: str
    name: str
    resource: str
    used: float
    limit: float


class Admission(Struct, frozen=True, kw_only=True):
    """What a namespace's quotas and queues say to new pods."""

    quotas: tuple[Quota, ...] = ()
    obstacle: Explanation | None = None
    unchecked: tuple[str, ...] = ()
    """What could not be checked, as clauses. With any, the absence of an obstacle proves nothing."""


class NodeFit(Struct, frozen=True, kw_only=True):
    """What one GPU node can do for a demand."""

    node: str
    model: str | None
    free_gpus: int | None
    pods: int | None
    obstacle: str | None


class Placement(Struct, frozen=True, kw_only=True):
    """What the nodes say to new pods."""

    pods_placed: int | None = None
    nodes: tuple[NodeFit, ...] = ()
    obstacle: Explanation | None = None
    unchecked: tuple[str, ...] = ()
    """What could not be seen or is not modelled, as clauses. With any, the absence of an obstacle proves nothing."""
