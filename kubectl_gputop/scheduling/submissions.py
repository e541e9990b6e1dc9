"""Turns the objects of a manifest into the pods that they would create."""

import click
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import UNREADABLE, Json, Unstructured, dig, kind_of
from kubectl_gputop.discovery.demands import DemandReader
from kubectl_gputop.discovery.kinds import KINDS, pod_sets_of
from kubectl_gputop.discovery.pod_sets import concurrent, train_job
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.workloads import TRAINER
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.ownership import is_namespace_name
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KUEUE_LABEL
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.scheduling.manifests import ManifestError, read_manifests

_TRAIN_JOB = (TRAINER, "TrainJob")
_TRAIN_JOB_OVERRIDES = ("podSpecOverrides", "podTemplateOverrides", "runtimePatches")


class Submission(Struct, frozen=True, kw_only=True):
    """One workload that the user thinks of submitting."""

    name: str
    namespace: str | None = None
    queue: str | None = None
    """Its Kueue LocalQueue."""
    suspended: bool = False
    gang: tuple[PodSet, ...] | None = None
    """None if its pods cannot be told from its spec."""
    manifest: Json = {}
    runtime: Json | None = None
    """The spec of a TrainJob's runtime, if that is in the same file."""


def read_submission_file(path: str, namespace: str | None, resources: GpuResources) -> list[Submission]:
    """Read the file of `-f`, without asking a cluster. `namespace` is that of `-n`."""
    name = "stdin" if path == "-" else path
    try:
        with click.open_file(path, "rb") as stream:
            submissions = read_submissions(read_manifests(stream), DemandReader(resources))
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except ManifestError as error:
        raise UsageError(f"cannot use {name}: {error}") from None
    for submission in submissions:
        if submission.namespace and not is_namespace_name(submission.namespace):
            raise UsageError(f"cannot use {name}: {submission.namespace!r} is not a namespace name")
        if namespace and submission.namespace not in (None, namespace):
            raise UsageError(f"{submission.name} is in namespace {submission.namespace}, and -n says {namespace}")
    return submissions


def _as_submitted(manifest: Json) -> Json:
    """Return the Job that a CronJob starts, a ReplicaSet as a Deployment, and any other object as it is."""
    if kind_of(manifest) == ("batch", "CronJob"):
        template = dig(manifest, "spec", "jobTemplate", default={})
        metadata = manifest.get("metadata", {}) | {"labels": dig(template, "metadata", "labels", default={})}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template.get("spec")}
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
                submissions.append(_submission(name, manifest, reader, _runtime_in(manifests, manifest)))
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
    pod_sets = pod_sets_of(manifest, reader.pod_set)
    gang = None if pod_sets is None else tuple(concurrent(pod_sets))
    if kind_of(manifest)[0] in ("", "apps", "batch") and not all(pods.demand.is_complete for pods in gang or ()):
        raise ValueError("its pod has no containers")
    return Submission(
        name=name,
        namespace=msgspec.convert(dig(manifest, "metadata", "namespace", default=""), str) or None,
        queue=msgspec.convert(dig(manifest, "metadata", "labels", KUEUE_LABEL, default=""), str) or None,
        suspended=True in (dig(manifest, "spec", "suspend"), dig(manifest, "spec", "runPolicy", "suspend")),
        gang=None if kind_of(manifest) == _TRAIN_JOB else gang,
        manifest=manifest,
        runtime=runtime,
    )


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
        gang = concurrent(train_job(Unstructured(spec=manifest["spec"]), reader.pod_set, runtime)) if runtime else []
    except UNREADABLE:
        return submission
    return replace(submission, gang=tuple(gang) or None)
