"""Kubernetes Events."""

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
    # An older refusal belongs to an earlier job of this name, or has been overcome.
    since = max([job.created_at or 0, *(instance.pod.created_at or 0 for instance in job.instances)])
    refusals = (
        event
        for event in events
        if event.reason in ("FailedCreate", "FailedCreatePod")
        and (event.subject_kind, event.subject_name) in controllers
        and (event.time or since) >= since
    )
    return max(refusals, key=lambda event: event.time or 0, default=None)
