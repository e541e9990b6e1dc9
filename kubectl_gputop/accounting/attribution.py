"""Ties the pods of the past to their jobs. Many of both have been deleted since."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from kubectl_gputop.discovery.kinds import NOT_JOBS
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.ledger import PodRecord
from kubectl_gputop.model.pod_names import JobName, deployment_name, guess_jobs, job_set_name, possible_job_names
from kubectl_gputop.model.pods import RANDOM_SUFFIX

_NOT_JOBS = {kind for _, kind in NOT_JOBS}


class PastJob(Struct, frozen=True, kw_only=True):
    """A job with its pods of a past period."""

    namespace: str
    name: str
    kind: str | None
    """None if only its pods' names are known, and do not tell."""
    job: Job | None
    """None if it has been deleted."""
    inferred: bool
    """Some of its pods are tied to it only by their names."""
    pods: tuple[PodRecord, ...]

    @property
    def key(self) -> tuple[str, str, str | None]:
        return self.namespace, self.name, self.kind


class _Identity(Struct, frozen=True):
    name: str
    kind: str | None
    job: Job | None = None
    inferred: bool = False


class _PresentJobs:
    """Finds the jobs that still exist, by their pods and by the names of their objects."""

    def __init__(self, jobs: Iterable[Job], records: Iterable[PodRecord]) -> None:
        controllers = ((record.namespace, record.owners[0]) for record in records if record.owners)
        self.stateful_sets = {(namespace, name) for namespace, (kind, name) in controllers if kind == "StatefulSet"}
        self.by_pod: dict[tuple[str, str], tuple[Job, str]] = {}
        self._by_name: dict[tuple[str, str], list[tuple[str, Job]]] = defaultdict(list)
        for job in jobs:
            self.by_pod |= {instance.pod.key: (job, instance.pod.uid) for instance in job.instances}
            for kind, name in ((job.kind, job.name), *job.wraps):
                self._by_name[job.namespace, name].append((kind.kind, job))

    def named(self, namespace: str, name: str, kind: str | None = None) -> Job | None:
        jobs = [job for job_kind, job in self._by_name.get((namespace, name), ()) if kind in (None, job_kind)]
        return jobs[0] if len({job.key for job in jobs}) == 1 else None


def attribute(records: Sequence[PodRecord], state: ClusterState | None) -> list[PastJob]:
    """Group the records by job. Jobs of one namespace, kind and name count as one."""
    present = _PresentJobs(state.jobs if state else (), records)
    grouped: dict[tuple[str, str, str | None], list[tuple[_Identity, PodRecord]]] = defaultdict(list)
    identified = [(_identify(record, present), record) for record in records]
    # Pods whose kind is unknown join the deleted job of that name whose kind is known.
    kinds = {(record.namespace, identity.name): identity.kind for identity, record in identified if identity.kind}
    groups = {
        (record.namespace, identity.name) for identity, record in identified if identity.kind == "LeaderWorkerSet"
    }
    for identity, record in identified:
        kind = identity.kind or kinds.get((record.namespace, identity.name))
        # The leaders of a LeaderWorkerSet are in a StatefulSet of its name.
        kind = "LeaderWorkerSet" if kind == "StatefulSet" and (record.namespace, identity.name) in groups else kind
        grouped[record.namespace, identity.name, kind].append((identity, record))
    return [
        PastJob(
            namespace=namespace,
            name=name,
            kind=kind,
            job=next((identity.job for identity, _ in members if identity.job), None),
            inferred=any(identity.inferred for identity, _ in members),
            pods=tuple(record for _, record in members),
        )
        for (namespace, name, kind), members in grouped.items()
    ]


def _of(job: Job, inferred: bool = False) -> _Identity:
    return _Identity(job.name, job.kind.kind, job, inferred)


def _identify(record: PodRecord, present: _PresentJobs) -> _Identity:
    job, uid = present.by_pod.get((record.namespace, record.name), (None, None))
    if job and record.uid in (None, uid):
        return _of(job)
    if record.owners is None:
        return _of(job, inferred=True) if job else _by_name(record, present)
    chain = [(kind, name) for kind, name in record.owners if kind not in _NOT_JOBS] or [("Pod", record.name)]
    for kind, name in reversed(chain):
        if job := present.named(record.namespace, name, kind):
            return _of(job)
    kind, name = chain[-1]
    if not (guess := _guess_controller(kind, name, record)):
        return _Identity(name, kind)
    if job := present.named(record.namespace, guess.name, guess.kind):
        return _of(job, inferred=True)
    is_likely = guess.kind in ("Deployment", "RayJob") or (guess.kind == "JobSet" and not record.has_all_owners)
    is_likely = is_likely or (
        guess.kind == "LeaderWorkerSet" and (record.namespace, guess.name) in present.stateful_sets
    )
    return _Identity(guess.name, guess.kind, inferred=True) if is_likely else _Identity(name, kind)


def _guess_controller(kind: str, name: str, record: PodRecord) -> JobName | None:
    """Return the job that would have named a pod's controller so. kube-state-metrics has no series for these links."""
    is_indexed = re.fullmatch(rf"{re.escape(name)}-\d+-{RANDOM_SUFFIX}", record.name)
    stems = {
        "ReplicaSet": (deployment_name(name), "Deployment"),
        "Job": (job_set_name(name) if is_indexed or record.has_all_owners else None, "JobSet"),
        "RayCluster": (re.sub(f"(-raycluster)?-{RANDOM_SUFFIX}$", "", name), "RayJob"),
        "StatefulSet": (re.sub(r"-\d+$", "", name), "LeaderWorkerSet"),
    }
    stem, controller = stems.get(kind, (None, None))
    return JobName(stem, controller) if stem and stem != name else None


def _by_name(record: PodRecord, present: _PresentJobs) -> _Identity:
    """Guess a pod's job from its name. A job that exists comes before a likelier one that does not."""
    for name in possible_job_names(record.name):
        if (job := present.named(record.namespace, name)) and (name == record.name) == (job.kind.kind == "Pod"):
            return _of(job, inferred=True)
    name, kind = next(iter(guess_jobs(record.name)), (record.name, None))
    return _Identity(name, kind, inferred=True)
