"""Gives a job back the pods that Kubernetes has forgotten, as instances with the status `Deleted`."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.ledger import Hours, PodRecord
from kubectl_gputop.model.pods import UNKNOWN, Pod
from kubectl_gputop.model.units import HOUR, MINUTE

# The ledger and Kubernetes disagree by less than this about how long one pod held its GPUs.
_SLACK_SECONDS = 10 * MINUTE


def with_deleted_pods(job: Job, records: Iterable[PodRecord], start: float, end: float) -> Job:
    """The deleted pods follow those that exist, and the latest comes first."""
    present = {instance.pod.name: instance for instance in job.instances}
    next_start = {name: instance.pod.started_at or end for name, instance in present.items()}
    deleted: list[Instance] = []
    for record in sorted(_deleted_records(records, present, start, end), key=lambda record: -record.first_at):
        # The ledger's times are coarse, and two pods of one name never run at once.
        successor = next_start.get(record.name, end)
        last_at = min(record.last_at, successor) if successor > record.first_at else record.last_at
        next_start[record.name] = record.first_at
        pod = Pod(
            namespace=record.namespace,
            name=record.name,
            uid=record.uid or f"deleted-{len(deleted)}",
            node=record.node,
            phase="Unknown",
            status=Status.DELETED.value,
            started_at=record.first_at,
            ended_at=max(last_at, record.first_at + 1),
        )
        deleted.append(Instance(pod=pod, requested=UNKNOWN, recorded_hours=record.hours))
    return replace(job, instances=(*job.instances, *deleted))


def _deleted_records(
    records: Iterable[PodRecord], present: dict[str, Instance], start: float, end: float
) -> Iterator[PodRecord]:
    for record in records:
        instance = present.get(record.name)
        if instance is None or record.uid not in (None, instance.pod.uid):
            yield record
        # A bare pod has no controller that replaces it, so only a uid shows that it had a predecessor.
        elif record.uid is None and instance.pod.owner and (earlier := _before(instance, record, start, end)):
            yield earlier


def _before(instance: Instance, record: PodRecord, start: float, end: float) -> PodRecord | None:
    """Without a uid, one record may hold both the pod that exists and an earlier one of its name."""
    pod, amount = instance.pod, instance.requested
    if pod.started_at is None or record.last_at <= pod.started_at:
        return record
    if record.first_at >= pod.started_at - _SLACK_SECONDS:
        return None
    # A series that lingers after the pod's end is no earlier pod's time either.
    own_hours = max(0, min(end, record.last_at) - max(pod.started_at, start)) / HOUR
    held = max(0, record.hours.held - amount.gpus * own_hours)
    shares = max(0, record.hours.shares - amount.shares * own_hours)
    if not amount.known or held + shares <= (amount.gpus + amount.shares) * _SLACK_SECONDS / HOUR:
        return None
    return replace(record, last_at=pod.started_at, hours=Hours(held=held, shares=shares))
