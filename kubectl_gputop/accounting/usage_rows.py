"""Adds up a ledger by job or by group, with owners, models and costs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from kubectl_gputop.accounting.attribution import PastJob, attribute
from kubectl_gputop.accounting.prices import Prices
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.gpu_models import model_name
from kubectl_gputop.model.grouping import Grouping, UsageRow, Waster
from kubectl_gputop.model.ledger import Bucket, Interval, Ledger, PodRecord, total_hours
from kubectl_gputop.model.ownership import Namespace, find_label, find_owner

K = TypeVar("K")


class PodUsage(NamedTuple):
    """One pod's record, with what it is grouped and priced by."""

    job: PastJob
    record: PodRecord
    namespace: Namespace | None
    owner: str | None
    model: str | None
    price: float | None
    deleted: bool | None
    """None if Kubernetes could not be read."""


def describe_pods(
    ledger: Ledger, state: ClusterState | None, owner_key: str | None, prices: Prices
) -> Iterator[PodUsage]:
    namespaces = {name: Namespace(name, labels=labels) for name, labels in ledger.namespace_labels.items()}
    namespaces |= state.namespaces if state else {}
    models = _ModelNames(ledger.pods, {node.name: node.model for node in state.nodes} if state else {})
    for past in attribute(ledger.pods, state):
        namespace, deleted = namespaces.get(past.namespace), past.job is None if state else None
        for record, owner in zip(past.pods, _owners(past, namespace, owner_key), strict=True):
            model = models.of(record)
            yield PodUsage(past, record, namespace, owner, model, prices.of(models.exported(record), model), deleted)


class _ModelNames:
    """Names GPUs as `job --by model` does. Those of a deleted node are named like the same model on the others."""

    def __init__(self, records: Iterable[PodRecord], node_labels: Mapping[str, str | None]) -> None:
        self._node_labels = node_labels
        self._exported = {record.node: record.model for record in records if record.node and record.model}
        pairs = sorted((model, label) for node, model in self._exported.items() if (label := node_labels.get(node)))
        # Where nodes disagree, the first label in order is the one without a suffix such as -SHARED.
        self._labels = dict(reversed(pairs))

    def exported(self, record: PodRecord) -> str | None:
        return record.model or self._exported.get(record.node or "")

    def of(self, record: PodRecord) -> str | None:
        exported = self.exported(record)
        return model_name(self._node_labels.get(record.node or "", self._labels.get(exported or "")), exported)


def _owners(past: PastJob, namespace: Namespace | None, owner_key: str | None) -> Iterator[str | None]:
    """Yield the owner of each pod. A deleted job's name may have been used by several people in turn."""
    declared = find_owner(past.pods, namespace, owner_key)
    job_owner = (past.job and past.job.owner) or (declared.name if declared else None)
    for record in past.pods:
        pod_owner = None if past.job else find_owner([record], None, owner_key)
        yield pod_owner.name if pod_owner else job_owner


def usage_rows(pods: Iterable[PodUsage], grouping: Grouping, namespace: str | None, prices: Prices) -> list[UsageRow]:
    """Return a row for each job or group, those that held most first."""
    if grouping.field == "job":
        rows = [_job_row(members, prices) for members in _grouped(pods, lambda pod: pod.job.key).values()]
    else:
        rows = [
            group_row(name, members, grouping, namespace, prices)
            for name, members in _grouped(pods, lambda pod: _group_name(pod, grouping)).items()
        ]
    return sorted(rows, key=lambda row: (-row.hours.held, -row.hours.shares, row.namespace or "", row.name or ""))


def _grouped(pods: Iterable[PodUsage], key: Callable[[PodUsage], K]) -> dict[K, list[PodUsage]]:
    groups = defaultdict(list)
    for pod in pods:
        groups[key(pod)].append(pod)
    return groups


def _group_name(pod: PodUsage, grouping: Grouping) -> str | None:
    if grouping.label:
        job = pod.job.job
        existing_pods = [instance.pod for instance in job.instances] if job else []
        return find_label(grouping.label, [job, pod.record, *existing_pods, *pod.job.pods, pod.namespace])
    return {"namespace": pod.record.namespace, "owner": pod.owner, "model": pod.model}[grouping.field]


def _job_row(pods: Sequence[PodUsage], prices: Prices) -> UsageRow:
    job = pods[0].job
    return UsageRow(
        name=job.name,
        namespace=job.namespace,
        kind=job.kind,
        owner=pods[0].owner,
        deleted=pods[0].deleted,
        inferred=job.inferred,
        hours=total_hours(pod.record.hours for pod in pods),
        cost=_cost(pods) if prices else None,
        buckets=_buckets(pods),
    )


def group_row(
    name: str | None, pods: Sequence[PodUsage], grouping: Grouping, namespace: str | None, prices: Prices
) -> UsageRow:
    # A pod's own series name its namespace and model, but its owner or label may be that of a job that was guessed.
    rests_on_jobs = grouping.field not in ("namespace", "model")
    return UsageRow(
        name=name,
        namespace=name if name and grouping.field == "namespace" else namespace,
        inferred=rests_on_jobs and any(pod.job.inferred for pod in pods),
        hours=total_hours(pod.record.hours for pod in pods),
        cost=_cost(pods) if prices else None,
        top_waster=next(iter(find_wasters(pods)), None),
        buckets=_buckets(pods),
    )


def find_wasters(pods: Iterable[PodUsage]) -> list[Waster]:
    """Return the jobs that have idle hours, most first."""
    wasters = [
        Waster(
            namespace=members[0].job.namespace,
            name=members[0].job.name,
            owner=members[0].owner,
            deleted=members[0].deleted,
            hours=total_hours(pod.record.hours for pod in members),
        )
        for members in _grouped(pods, lambda pod: pod.job.key).values()
        if any(pod.record.hours.idle for pod in members)
    ]
    return sorted(wasters, key=lambda waster: (-waster.hours.idle, waster.namespace, waster.name))


def unpriced_models(pods: Iterable[PodUsage]) -> set[str | None]:
    return {pod.model for pod in pods if pod.record.hours.held and pod.price is None}


def _cost(pods: Sequence[PodUsage]) -> float | None:
    """Return None unless every GPU-hour has a price, since a part would be taken for the whole."""
    return None if unpriced_models(pods) else math.fsum(pod.record.hours.held * (pod.price or 0) for pod in pods)


def _buckets(pods: Iterable[PodUsage]) -> tuple[Bucket, ...]:
    sums: dict[Interval, tuple[float, float, float]] = defaultdict(lambda: (0, 0, 0))
    for bucket in (bucket for pod in pods for bucket in pod.record.buckets):
        held, sampled, busy = sums[bucket.start, bucket.end]
        sums[bucket.start, bucket.end] = held + bucket.held, sampled + bucket.sampled, busy + bucket.busy
    return tuple(Bucket(*interval, *hours) for interval, hours in sorted(sums.items()))
