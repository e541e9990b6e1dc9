"""Kubernetes Events."""

import math
from collections.abc import Iterable

from msgspec import Struct

from kubectl_gputop.model.jobs import Job


class Event(Struct, frozen=True, kw_only=True, gc=False):
    """What a controller or a kubelet has said about an object, its subject. The API server keeps it for an hour."""

    uid: str
    namespace: str
    subject_kind: str
    subject_name: str
    subject_uid: str
    is_warning: bool
    reason: str
    message: str
    time: float | None
    """When it last happened."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


def latest_refusal(job: Job, events: Iterable[Event]) -> Event | None:
    """Return the newest Event of the job's namespace that says that one of its pods could not be created.

    A refused pod never exists, so this Event on its controller is its only trace.
    """
    controllers = {(kind.kind, name) for kind, name in ((job.kind, job.name), *job.wraps)}
    # A refusal from before the newest pod has been overcome, and one from before the job is for another of its name.
    since = max((instance.pod.created_at or 0 for instance in job.instances), default=0)
    refusals = (
        event
        for event in events
        if event.reason in ("FailedCreate", "FailedCreatePod")
        and (event.subject_kind, event.subject_name) in controllers
        and (event.time or math.inf) >= (since if event.subject_uid == job.uid else max(since, job.created_at or 0))
    )
    return max(refusals, key=lambda event: event.time or 0, default=None)
