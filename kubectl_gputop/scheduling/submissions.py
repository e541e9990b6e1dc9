"""Turns the objects of a manifest into the pods that they would create."""

from collections.abc import Sequence

import click
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import UNREADABLE, Json, Unstructured, dig, kind_of
from kubectl_gputop.discovery.demands import DemandReader
from kubectl_gputop.discovery.kinds import KINDS, pod_sets_of
from kubectl_gputop.discovery.pod_sets import train_job
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.workloads import TRAINER
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.ownership import is_namespace_name
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KAI, KUEUE, VOLCANO
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.scheduling.manifests import ManifestError, read_manifests
from kubectl_gputop.scheduling.slips import Proofreader

_TRAIN_JOB = (TRAINER, "TrainJob")
_TRAIN_JOB_OVERRIDES = ("podSpecOverrides", "podTemplateOverrides", "runtimePatches")


class Submission(Struct, frozen=True, kw_only=True):
    """One workload that the user thinks of submitting."""

    name: str
    namespace: str | None = None
    pod_sets: tuple[PodSet, ...] | None = None
    """Of all its stages. None if its pods cannot be told from its spec."""
    source: Json = {}
    manifest: Json = {}
    """The `source` from the file, or the Job that it starts if that is a CronJob."""
    runtime: Json | None = None
    """The spec of a TrainJob's runtime, if that is in the same file."""
    slips: tuple[str, ...] = ()
    unknown_fields: tuple[str, ...] = ()

    @property
    def kind(self) -> tuple[str, str]:
        return kind_of(self.manifest)

    @property
    def is_suspended(self) -> bool:
        return True in (dig(self.manifest, "spec", "suspend"), dig(self.manifest, "spec", "runPolicy", "suspend"))

    @property
    def is_paused(self) -> bool:
        """Whether it is a Deployment or a CronJob that makes nothing, which no queue changes."""
        key = "suspend" if self.source.get("kind") == "CronJob" else "paused"
        return dig(self.source, "spec", key) is True

    def own(self, section: str) -> dict[str, str]:
        """Return the object's `labels` or `annotations`."""
        return _metadata(self.manifest, section)

    def of_pods(self, section: str) -> dict[str, str]:
        """Return the `labels` or `annotations` of all its pod templates together."""
        return {key: value for pods in self.pod_sets or () for key, value in _metadata(pods.template, section).items()}


class SubmissionFile(Struct, frozen=True):
    """The workloads of a file, and all of its objects."""

    submissions: Sequence[Submission] = ()
    manifests: Sequence[Json] = ()

    @property
    def changes_queues(self) -> bool:
        kinds = map(kind_of, self.manifests)
        return any(group in (KUEUE, VOLCANO, KAI) or kind in ("ResourceQuota", "LimitRange") for group, kind in kinds)

    def names(self, kind: str) -> set[str]:
        """Return the names of the objects of this kind that the file itself would create."""
        return {str(dig(manifest, "metadata", "name")) for manifest in self.manifests if manifest.get("kind") == kind}


def _metadata(manifest: Json | None, section: str) -> dict[str, str]:
    return {key: str(value) for key, value in dig(manifest, "metadata", section, default={}).items()}


def read_submission_file(
    path: str, namespace: str | None, resources: GpuResources, refuse_slips: bool
) -> SubmissionFile:
    """Read the file of `-f`, without asking a cluster. `namespace` is that of `-n`."""
    name = "stdin" if path == "-" else path
    try:
        with click.open_file(path, "rb") as stream:
            manifests = read_manifests(stream)
        submissions = read_submissions(manifests, DemandReader(resources))
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except ManifestError as error:
        raise UsageError(f"cannot use {name}: {error}") from None
    for submission in submissions:
        if submission.namespace and not is_namespace_name(submission.namespace):
            raise UsageError(f"cannot use {name}: {submission.namespace!r} is not a namespace name")
        if namespace and submission.namespace not in (None, namespace):
            raise UsageError(f"{submission.name} is in namespace {submission.namespace}, and -n says {namespace}")
        if submission.slips and refuse_slips:
            raise UsageError(f"the API server would refuse {submission.name}: {'; '.join(submission.slips[:3])}")
    return SubmissionFile(submissions, manifests)


def _as_submitted(manifest: Json) -> Json:
    """Return the Job that a CronJob starts, a ReplicaSet as a Deployment, and any other object as it is."""
    if kind_of(manifest) == ("batch", "CronJob"):
        template = dig(manifest, "spec", "jobTemplate", default={})
        metadata = manifest.get("metadata", {}) | {"labels": dig(template, "metadata", "labels", default={})}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template.get("spec", {})}
    return manifest | {"kind": "Deployment"} if kind_of(manifest) == ("apps", "ReplicaSet") else manifest


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_has_containers, value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))


def read_submissions(manifests: list[Json], reader: DemandReader) -> list[Submission]:
    """Return the workloads. Raise ManifestError if there is none, or a malformed one."""
    submissions = []
    for original in manifests:
        name = f"{original.get('kind')} {dig(original, 'metadata', 'name', default='')}".strip()[:300]
        try:
            manifest = _as_submitted(original)
            kind = kind_of(manifest)
            is_runtime = kind[0] == TRAINER and kind != _TRAIN_JOB
            if kind in KINDS or kind == ("", "Pod") or (_has_containers(manifest.get("spec")) and not is_runtime):
                submission = _submission(name, manifest, reader, _runtime_in(manifests, manifest))
                submissions.append(replace(submission, source=original))
        except (*UNREADABLE, RecursionError) as error:
            raise ManifestError(f"{name} is malformed: {str(error)[:200]}") from None
    if not submissions:
        kinds = join_truncated(
            dict.fromkeys(str(manifest["kind"])[:60] for manifest in manifests if "kind" in manifest)
        )
        raise ManifestError(f"it has no workload, only {kinds}" if kinds else "it has no workload")
    return submissions


def _submission(name: str, manifest: Json, reader: DemandReader, runtime: Json | None) -> Submission:
    if not isinstance(manifest.get("spec"), dict):
        raise ValueError("it has no spec")
    proofreader = Proofreader()

    def read(role: str, count: int, template: Json | None) -> PodSet:
        proofreader.read_template(template or {})
        try:
            return reader.pod_set(role, count, template)
        except UNREADABLE as error:  # A slip names the field better than the decoder does.
            raise ValueError(next(iter(proofreader.slips), error)) from None

    pod_sets = pod_sets_of(manifest, read)
    proofreader.read_object(manifest)
    if dig(manifest, "spec", "volumeClaimTemplates"):
        proofreader.unknown_fields.append("persistent volumes are not modelled")
    is_built_in = kind_of(manifest)[0] in ("", "apps", "batch")
    if is_built_in and not proofreader.slips and not all(pods.demand.is_complete for pods in pod_sets or ()):
        raise ValueError("its pod has no containers")
    return Submission(
        name=name,
        namespace=msgspec.convert(dig(manifest, "metadata", "namespace", default=""), str) or None,
        pod_sets=None if pod_sets is None or kind_of(manifest) == _TRAIN_JOB else _with_pods(pod_sets),
        manifest=manifest,
        runtime=runtime,
        slips=tuple(dict.fromkeys(proofreader.slips)),
        unknown_fields=tuple(dict.fromkeys(proofreader.unknown_fields)),
    )


def _with_pods(pod_sets: Sequence[PodSet]) -> tuple[PodSet, ...]:
    return tuple(pods for pods in pod_sets if pods.count)


def _runtime_name(train_job: Json) -> tuple[str, str]:
    reference = dig(train_job, "spec", "runtimeRef")
    return str(dig(reference, "kind", default="ClusterTrainingRuntime")), str(dig(reference, "name"))


def _runtime_in(manifests: list[Json], train_job: Json) -> Json | None:
    kind, name = _runtime_name(train_job)
    named = (manifest for manifest in manifests if dig(manifest, "metadata", "name") == name)
    return next((manifest.get("spec") for manifest in named if kind_of(manifest) == (TRAINER, kind)), None)


def with_runtime(submission: Submission, lookups: Lookups, reader: DemandReader) -> Submission:
    """Give a TrainJob the pods of its runtime, which is in the same file or in the cluster."""
    manifest = submission.manifest
    if kind_of(manifest) != _TRAIN_JOB or any(dig(manifest, "spec", key) for key in _TRAIN_JOB_OVERRIDES):
        return submission
    runtime = submission.runtime or lookups.training_runtime(submission.namespace, *_runtime_name(manifest))
    try:
        pod_sets = train_job(Unstructured(spec=manifest["spec"]), reader.pod_set, runtime) if runtime else []
    except UNREADABLE:
        return submission
    return replace(submission, pod_sets=_with_pods(pod_sets) or None)
