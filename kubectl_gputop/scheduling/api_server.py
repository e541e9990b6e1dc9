"""What the API server's admission would say to a workload: by our model of it, or in a dry run."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import Json, dig
from kubectl_gputop.discovery.demands import DemandReader
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.control_plane_messages import refusing_quota
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.lookups import DryRun, Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KUEUE
from kubectl_gputop.model.scheduling import Admission, combine
from kubectl_gputop.scheduling.limit_ranges import violations, with_defaults
from kubectl_gputop.scheduling.submissions import Submission, SubmissionFile

_BUILT_IN_GROUPS = ("", "apps", "batch")
_HINT = "--dry-run=server asks the API server"
# The baseline standard allows a pod that has none of the first, and only the second in its security contexts.
_HOST_FIELDS = ("hostNetwork", "hostPID", "hostIPC", "hostPath", "hostPort", "host")
_HARMLESS_SECURITY = {
    *("runAsUser", "runAsGroup", "runAsNonRoot", "fsGroup", "fsGroupChangePolicy", "supplementalGroups"),
    *("readOnlyRootFilesystem", "allowPrivilegeEscalation"),
}


class ApiServer(Struct, frozen=True):
    """Each method returns the submission with the pods that admission would leave, and the verdict."""

    lookups: Lookups
    cluster: ClusterState
    reader: DemandReader
    file: SubmissionFile

    def predict(self, submission: Submission) -> tuple[Submission, Admission]:
        namespace = submission.namespace or ""
        limit_ranges = self.lookups.limit_ranges(namespace)
        if limit_ranges and submission.pod_sets:
            pod_sets = (
                self.reader.with_template(pods, with_defaults(pods.template or {}, limit_ranges))
                for pods in submission.pod_sets
            )
            submission = replace(submission, pod_sets=tuple(pod_sets))
        complete = [pods for pods in submission.pod_sets or () if pods.demand.is_complete]
        refusals = [
            *self._missing(submission),
            *(text for pods in complete for text in violations(pods, limit_ranges or ())),
        ]
        unchecked = [*submission.slips, *submission.unknown_fields, *self._doubts(submission)]
        unchecked += ["the namespace's LimitRanges could not be read"] if limit_ranges is None else []
        obstacle = Explanation(cause=Cause.REFUSED, summary=refusals[0]) if refusals else None
        return submission, Admission(obstacle=obstacle, unchecked=tuple(unchecked))

    def _missing(self, submission: Submission) -> Iterator[str]:
        (group, kind), namespaces = submission.kind, self.cluster.namespaces.keys()
        is_defined = group in _BUILT_IN_GROUPS or self.file.names("CustomResourceDefinition")
        if not is_defined and self.lookups.is_served(group, kind) is False:
            yield f"The cluster has no kind {kind} in {group}."
        # Every cluster has a namespace called default, so without that one the list is not whole.
        if "default" in namespaces and submission.namespace not in namespaces | self.file.names("Namespace"):
            yield f"Namespace {submission.namespace} does not exist."

    def _doubts(self, submission: Submission) -> Iterator[str]:
        name = submission.namespace or ""
        if name in self.file.names("Namespace"):
            return
        if not (namespace := self.cluster.namespaces.get(name) or self.lookups.namespace(name)):
            yield f"namespace {name}, which may enforce Pod Security, could not be read ({_HINT})"
            return
        level = namespace.labels.get("pod-security.kubernetes.io/enforce", "privileged")
        is_plain = not any(_may_break_baseline(dig(pods.template, "spec")) for pods in submission.pod_sets or ())
        if level != "privileged" and not (level == "baseline" and is_plain):
            yield f"the namespace enforces the Pod Security level {level} ({_HINT})"

    def ask(self, submission: Submission) -> tuple[Submission, Admission]:
        """Send the object, and a pod of each template. What cannot be sent is predicted."""
        namespace, metadata = submission.namespace or "", submission.manifest.get("metadata", {})
        reply = self._send(submission.source, namespace)
        if reply.stored is None:
            return self._without_answer(submission, reply)
        stored = {section: dig(reply.stored, "metadata", section, default={}) for section in ("labels", "annotations")}
        if submission.source is submission.manifest:  # Kueue's webhook may have given it a queue.
            submission = replace(submission, manifest=submission.manifest | {"metadata": metadata | stored})
        admitted = []
        for pods in submission.pod_sets or ():
            reply = self._send(_pod_of(pods), namespace) if pods.demand.is_complete else DryRun(pods.template or {})
            if reply.stored is None:
                return self._without_answer(submission, reply)
            admitted.append(self.reader.with_template(pods, _as_template(pods, reply.stored), is_admitted=True))
        return replace(submission, pod_sets=submission.pod_sets and tuple(admitted)), Admission()

    def _send(self, manifest: Json, namespace: str) -> DryRun:
        reply = self.lookups.dry_run(manifest, namespace)
        # A dry run stores nothing, so it does not find a Namespace or a ServiceAccount of the same file.
        names = (dig(other, "metadata", "name") for other in self.file.manifests if other is not manifest)
        if reply.refusal and any(
            f'{name}" not found' in reply.refusal or f"name {name} was" in reply.refusal for name in names
        ):
            return DryRun(failure=f"it needs another object of the file: {reply.refusal}")
        return reply

    def _without_answer(self, submission: Submission, reply: DryRun) -> tuple[Submission, Admission]:
        if reply.refusal:
            cause = Cause.QUOTA if refusing_quota(reply.refusal) else Cause.REFUSED
            summary = f"The API server refuses {submission.name}: {reply.refusal.rstrip('.')}."
            return submission, Admission(obstacle=Explanation(cause=cause, summary=summary))
        submission, predicted = self.predict(submission)
        return submission, combine([Admission(unchecked=(f"the dry run had no answer: {reply.failure}",)), predicted])


def _may_break_baseline(value: object) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, list) and any(map(_may_break_baseline, value))
    uses_host = any(value.get(name) for name in _HOST_FIELDS)
    is_unusual = dig(value, "securityContext", default={}).keys() - _HARMLESS_SECURITY
    return bool(uses_host or is_unusual) or any(map(_may_break_baseline, value.values()))


def _pod_of(pods: PodSet) -> Json:
    """Return a pod as a controller would make it, with a stand-in for each volume that the controller adds."""
    spec = dig(pods.template, "spec", default={})
    volumes = list(spec.get("volumes", ()))
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    mounted = {mount.get("name") for container in containers for mount in container.get("volumeMounts", ())}
    volumes += [{"name": name, "emptyDir": {}} for name in mounted - {volume.get("name") for volume in volumes}]
    metadata = {section: dig(pods.template, "metadata", section, default={}) for section in ("labels", "annotations")}
    metadata["generateName"] = "gputop-dry-run-"
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | {"volumes": volumes}}


def _as_template(pods: PodSet, stored: Json) -> Json:
    """Return the admitted spec under the template's own metadata, without the gates that Kueue gives a lone pod."""
    gates = [gate for gate in dig(stored, "spec", "schedulingGates", default=()) if not gate["name"].startswith(KUEUE)]
    metadata = dig(pods.template, "metadata", default={})
    return {"metadata": metadata, "spec": dig(stored, "spec", default={}) | {"schedulingGates": gates}}
