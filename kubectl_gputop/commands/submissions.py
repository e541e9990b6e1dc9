"""Turns the objects of a manifest into the pods that they would create."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.discovery.api_types import Json, Unstructured, dig
from kubectl_gputop.discovery.constraints import read_equal_pods
from kubectl_gputop.discovery.demands import demands_of
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.manifests import ManifestError
from kubectl_gputop.discovery.queues import KUEUE_LABEL
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.workloads import UNREADABLE, read_runtime
from kubectl_gputop.model.scheduling import Demand
from kubectl_gputop.model.units import join_truncated

_TRAINER = "trainer.kubeflow.org"
_TRAIN_JOB_OVERRIDES = ("podSpecOverrides", "podTemplateOverrides", "runtimePatches")


class Submission(Struct, frozen=True, kw_only=True):
    """One workload that the user thinks of submitting."""

    name: str
    namespace: str | None = None
    queue: str | None = None
    """Its Kueue LocalQueue."""
    suspended: bool = False
    demands: tuple[Demand, ...] | None = None
    """None if its pods cannot be told from its spec."""
    manifest: Json = {}


def _kind(manifest: Json) -> tuple[str, str]:
    return str(manifest.get("apiVersion", "")).rpartition("/")[0], str(manifest.get("kind"))


def _as_submitted(manifest: Json) -> Json:
    """A CronJob stands for the Job that it starts, and a ReplicaSet reads as a Deployment. A status is ignored."""
    if _kind(manifest) == ("batch", "CronJob"):
        template = dig(manifest, "spec", "jobTemplate", default={})
        metadata = manifest.get("metadata", {}) | {"labels": dig(template, "metadata", "labels", default={})}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template.get("spec")}
    return manifest | {"status": None} | ({"kind": "Deployment"} if _kind(manifest) == ("apps", "ReplicaSet") else {})


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_has_containers, value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))


def read_submissions(manifests: list[Json], resources: GpuResources) -> list[Submission]:
    """Needs no cluster. Raises ManifestError if there is no workload, or a malformed one."""
    submissions = []
    for original in manifests:
        name = f"{original.get('kind')} {dig(original, 'metadata', 'name', default='')}".strip()[:300]
        try:
            manifest = _as_submitted(original)
            kind = _kind(manifest)
            is_runtime = kind[0] == _TRAINER and kind[1] != "TrainJob"
            if kind in KINDS or kind == ("", "Pod") or (_has_containers(manifest.get("spec")) and not is_runtime):
                submissions.append(_submission(name, manifest, resources))
        except (*UNREADABLE, RecursionError) as error:
            raise ManifestError(f"{name} is malformed: {str(error)[:200]}") from None
    if not submissions:
        kinds = join_truncated(
            dict.fromkeys(str(manifest["kind"])[:60] for manifest in manifests if "kind" in manifest)
        )
        raise ManifestError(f"it has no workload, only {kinds}" if kinds else "it has no workload")
    return submissions


def _submission(name: str, manifest: Json, resources: GpuResources, runtime: Json | None = None) -> Submission:
    demands = demands_of(manifest, resources, runtime)
    if _kind(manifest) == (_TRAINER, "TrainJob") and not runtime:
        demands = None
    elif not isinstance(manifest.get("spec"), dict):
        raise ValueError("it has no spec")
    is_overridden = any(dig(manifest, "spec", key) for key in _TRAIN_JOB_OVERRIDES)
    for demand in (demands or {}).values():
        read_equal_pods(resources, demand)
        if not demand.spec.get("containers") and _kind(manifest)[0] in ("", "apps", "batch"):
            raise ValueError("its pod has no containers")
    return Submission(
        name=name,
        namespace=msgspec.convert(dig(manifest, "metadata", "namespace", default=""), str) or None,
        queue=msgspec.convert(dig(manifest, "metadata", "labels", KUEUE_LABEL, default=""), str) or None,
        suspended=True in (dig(manifest, "spec", "suspend"), dig(manifest, "spec", "runPolicy", "suspend")),
        demands=None if demands is None or is_overridden else tuple(demands.values()),
        manifest=manifest,
    )


def with_runtime(submission: Submission, manifests: Iterable[Json], lookups: Lookups) -> Submission:
    """A TrainJob's pods come from its runtime, which is in the same file or in the cluster."""
    manifest = submission.manifest
    if _kind(manifest) != (_TRAINER, "TrainJob"):
        return submission
    name = dig(manifest, "spec", "runtimeRef", "name")
    kind = _TRAINER, str(dig(manifest, "spec", "runtimeRef", "kind", default="ClusterTrainingRuntime"))
    specs = [
        other.get("spec") for other in manifests if _kind(other) == kind and dig(other, "metadata", "name") == name
    ]
    if not specs and (resource := lookups.resource_of(kind)):
        namespace = submission.namespace if resource.namespaced else None
        runtimes = lookups.objects(resource, namespace, Unstructured, read_runtime)
        specs = [runtime.spec for runtime in runtimes or () if runtime.name == name]
    try:
        demands = _submission(submission.name, manifest, lookups.resources, specs[0]).demands if specs else None
    except UNREADABLE:
        return submission
    return replace(submission, demands=demands or None)
