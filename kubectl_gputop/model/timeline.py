"""What happened to jobs, nodes and cards, and when."""

import math
from enum import StrEnum

from msgspec import Struct

from kubectl_gputop.model.devices import Device, PodKey
from kubectl_gputop.model.units import MINUTE

BOOT_SECONDS = 15 * MINUTE
"""A new node may take this long to become Ready."""


class EventType(StrEnum):
    """The values of `type` in `events`, which are public. Within one second, this is their order."""

    XID = "xid"
    NODE_NOT_READY = "node-not-ready"
    NODE_UNHEALTHY = "node-unhealthy"
    NODE_CORDONED = "node-cordoned"
    NODE_READY = "node-ready"
    NODE_UNCORDONED = "node-uncordoned"
    JOB_STARTED = "job-started"
    JOB_IDLE = "job-idle"
    JOB_HUNG = "job-hung"
    JOB_RESTARTED = "job-restarted"
    JOB_FAILED = "job-failed"
    JOB_SUCCEEDED = "job-succeeded"


class Change(Struct, frozen=True, kw_only=True):
    """A step in a series: of a node's state, a card's XID or a container's count of restarts."""

    time: float
    """It is before the period for a state that a node was already in."""
    type: EventType
    node: str | None = None
    pod: PodKey | None = None
    until: float = math.inf
    """When the series ends, as that of a node does when it is deleted."""
    detail: str = ""
    xid: int | None = None
    device: Device | None = None
    driver: str | None = None


class TimelineEntry(Struct, frozen=True, kw_only=True):
    """One line of `events`."""

    time: float
    type: EventType
    text: str
    namespace: str | None = None
    job: str | None = None
    pod: str | None = None
    node: str | None = None
    """For a job, only if one node stands out."""
    until: float = math.inf
    job_nodes: frozenset[str] = frozenset()
    is_incident: bool = False
    """It counts against its node."""
    fault: "TimelineEntry | None" = None
    """For a failure, what happened to one of the job's nodes just before it."""
    xid: int | None = None
    device: Device | None = None
    driver: str | None = None
    context: str | None = None


class NodeIncidents(Struct, frozen=True, kw_only=True):
    """One row of `events --by node`."""

    name: str
    incidents: int
    failed_jobs: int
    xids: int | None
    down_seconds: float | None
    """These two are None if no series could tell."""
    last: TimelineEntry | None
    context: str | None = None
