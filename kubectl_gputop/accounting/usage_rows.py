"""Adds up a ledger by job or by group, with owners, models and costs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from kubectl_gputop.accounting.attribution import PastJob, attribute
from kubectl_gputop.accounting.prices import Price, Prices
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.gpu_models import model_name
from kubectl_gputop.model.grouping import Grouping, UsageRow
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.ledger import Bucket, Hours, Interval, Ledger, PodRecord, total_hours
from kubectl_gputop.model.ownership import Namespace, find_label, find_owner
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import join_truncated

K = TypeVar("K")


class DescribedPod(NamedTuple):
    """One pod's record, with what it is grouped and priced by."""

    job: PastJob
    record: PodRecord
    described_by: Callable[[], Iterator[Pod | PodRecord]]
    namespace: Namespace | None
    owner: str | None
    model: str | None
    price: Price | None
    deleted: bool | None
    """None if Kubernetes could not be read."""


def describe_pods(
    ledger: Ledger, state: ClusterState | None, owner_key: str | None, prices: Prices
) -> Iterator[DescribedPod]:
    namespaces = {name: Namespace(name, labels=labels) for name, labels in ledger.namespace_labels.items()}
    namespaces |= state.namespaces if state else {}
    models = _ModelNames(ledger.pods, {node.name: node.model for node in state.nodes} if state else {})
    for past in attribute(ledger.pods, state):
        namespace, deleted = namespaces.get(past.namespace), past.job is None if state else None
        began_at = past.job.began_at if past.job else math.inf
        labelled = [record for record in past.pods if record.labels or record.annotations]
        for record in past.pods:
            job, model = past.job if record.last_at >= began_at else None, models.of(record)
            labels = partial(_described_by, job, record, labelled)
            owner = (job and job.owner) or _owner_of(labels(), namespace, owner_key)
            price = prices.of(models.exported(record), model)
            yield DescribedPod(past, record, labels, namespace, owner, model, price, deleted)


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


def _described_by(job: Job | None, record: PodRecord, labelled: Sequence[PodRecord]) -> Iterator[Pod | PodRecord]:
    """Yield what may carry a pod's owner or label, the best first: its job, itself, and the pods that ran beside it."""
    yield replace(record, labels=job.labels if job else record.job_labels, annotations={})
    yield record
    yield from (instance.pod for instance in job.instances) if job else ()
    yield from (other for other in labelled if other.first_at < record.last_at and record.first_at < other.last_at)


def _owner_of(sources: Iterator[Pod | PodRecord], namespace: Namespace | None, owner_key: str | None) -> str | None:
    own = [next(sources), next(sources)]
    owner = find_owner(own, None, owner_key) or find_owner(list(sources), namespace, owner_key)
    return owner.name if owner else None


def job_rows(pods: Iterable[DescribedPod]) -> list[UsageRow]:
    return [_job_row(members) for members in _grouped(pods, lambda pod: pod.job.key).values()]


def group_rows(pods: Iterable[DescribedPod], grouping: Grouping, header: Header) -> list[UsageRow]:
    groups = _grouped(pods, lambda pod: header.context if grouping.field == "context" else _group_name(pod, grouping))
    return [group_row(name, members, grouping, header.namespace) for name, members in groups.items()]


def sorted_rows(rows: Iterable[UsageRow]) -> tuple[UsageRow, ...]:
    return tuple(
        sorted(rows, key=lambda row: (-row.hours.held, -row.hours.shares, row.namespace or "", row.name or ""))
    )


def _grouped(pods: Iterable[DescribedPod], key: Callable[[DescribedPod], K]) -> dict[K, list[DescribedPod]]:
    groups = defaultdict(list)
    for pod in pods:
        groups[key(pod)].append(pod)
    return groups


def _group_name(pod: DescribedPod, grouping: Grouping) -> str | None:
    if grouping.label:
        return find_label(grouping.label, chain(pod.described_by(), [pod.namespace]))
    return {"namespace": pod.record.namespace, "owner": pod.owner, "model": pod.model}[grouping.field]


def _job_row(pods: Sequence[DescribedPod]) -> UsageRow:
    job = pods[0].job
    return UsageRow(
        name=job.name,
        namespace=job.namespace,
        kind=job.kind,
        owner=join_truncated(dict.fromkeys(filter(None, (pod.owner for pod in pods)))) or None,
        deleted=pods[0].deleted,
        inferred=job.inferred,
        hours=total_hours(pod.record.hours for pod in pods),
        cost=_cost(pods),
        waste_cost=_priced(pods, lambda hours: hours.wasted),
        buckets=_buckets(pods),
    )


def group_row(name: str | None, pods: Sequence[DescribedPod], grouping: Grouping, namespace: str | None) -> UsageRow:
    # A pod's own series name its namespace and model, but its owner or label may be that of a job that was guessed.
    rests_on_jobs = grouping.field not in ("namespace", "model", "context")
    return UsageRow(
        name=name,
        namespace=name if name and grouping.field == "namespace" else namespace,
        inferred=rests_on_jobs and any(pod.job.inferred for pod in pods),
        hours=total_hours(pod.record.hours for pod in pods),
        cost=_cost(pods),
        waste_cost=_priced(pods, lambda hours: hours.wasted),
        top_waster=next(iter(find_wasters(pods)), None),
        buckets=_buckets(pods),
    )


def find_wasters(pods: Iterable[DescribedPod]) -> list[UsageRow]:
    """Return the rows of the jobs that have idle hours, most first."""
    wasters = [row for row in job_rows(pods) if row.hours.idle]
    return sorted(wasters, key=lambda row: (-row.hours.idle, row.namespace, row.name))


def unpriced_models(pods: Iterable[DescribedPod]) -> set[str | None]:
    return {pod.model for pod in pods if pod.price is None}


def has_unknown_fraction(pod: DescribedPod) -> bool:
    return bool(pod.record.hours.shares and not pod.record.hours.share_cards)


def _cost(pods: Sequence[DescribedPod]) -> float | None:
    return None if any(map(has_unknown_fraction, pods)) else _priced(pods, lambda hours: hours.held + hours.share_cards)


def _priced(pods: Sequence[DescribedPod], hours_of: Callable[[Hours], float]) -> float | None:
    """Return None unless all of these hours have a price, since a part would be taken for the whole."""
    charges = [(hours, pod.price) for pod in pods if (hours := hours_of(pod.record.hours))]
    return (
        math.fsum(hours * price.amount for hours, price in charges if price)
        if all(price for _, price in charges)
        else None
    )


def _buckets(pods: Iterable[DescribedPod]) -> tuple[Bucket, ...]:
    return add_buckets(bucket for pod in pods for bucket in pod.record.buckets)


def add_buckets(buckets: Iterable[Bucket]) -> tuple[Bucket, ...]:
    sums: dict[Interval, tuple[float, float, float]] = defaultdict(lambda: (0, 0, 0))
    for bucket in buckets:
        held, sampled, busy = sums[bucket.start, bucket.end]
        sums[bucket.start, bucket.end] = held + bucket.held, sampled + bucket.sampled, busy + bucket.busy
    return tuple(Bucket(*interval, *hours) for interval, hours in sorted(sums.items()))
