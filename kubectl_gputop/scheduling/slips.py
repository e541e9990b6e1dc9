"""Finds the slips in a manifest for which the API server would certainly refuse it or its pods."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from kubectl_gputop.discovery.api_types import Json, dig, kind_of
from kubectl_gputop.discovery.resources import parse_amounts
from kubectl_gputop.model.ownership import is_namespace_name

_FIELDS = {
    "the object": "apiVersion kind metadata spec status",
    "metadata": """name generateName namespace labels annotations ownerReferences finalizers uid resourceVersion
        generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds managedFields selfLink""",
    "a Job's spec": """template parallelism completions completionMode suspend selector manualSelector backoffLimit
        backoffLimitPerIndex maxFailedIndexes activeDeadlineSeconds ttlSecondsAfterFinished podFailurePolicy
        podReplacementPolicy successPolicy managedBy""",
    "a Deployment's spec": """template replicas selector strategy minReadySeconds revisionHistoryLimit paused
        progressDeadlineSeconds""",
    "a pod template": "metadata spec",
    "a pod's spec": """containers initContainers ephemeralContainers volumes resources resourceClaims overhead os
        nodeName nodeSelector affinity tolerations topologySpreadConstraints schedulerName schedulingGates
        schedulingGroup priority priorityClassName preemptionPolicy runtimeClassName restartPolicy readinessGates
        activeDeadlineSeconds terminationGracePeriodSeconds serviceAccount serviceAccountName securityContext
        automountServiceAccountToken imagePullSecrets enableServiceLinks shareProcessNamespace hostNetwork hostPID
        hostIPC hostUsers hostAliases hostname hostnameOverride subdomain setHostnameAsFQDN dnsPolicy dnsConfig""",
    "a container": """name image imagePullPolicy command args workingDir env envFrom ports resources resizePolicy
        restartPolicy restartPolicyRules volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle
        terminationMessagePath terminationMessagePolicy securityContext stdin stdinOnce tty""",
    "resources": "limits requests claims",
}
_KNOWN = {place: names.split() for place, names in _FIELDS.items()}
_SPECS = {("batch", "Job"): "a Job's spec", ("apps", "Deployment"): "a Deployment's spec"}
_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_LABEL_VALUE = r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?"
_LISTS = ("command", "args", "env", "envFrom", "ports", "volumeMounts")


class Proofreader:
    """Collects the slips of one workload, and the fields that may only be newer than we are."""

    def __init__(self) -> None:
        self.slips: list[str] = []
        self.unknown_fields: list[str] = []

    def read_object(self, manifest: Json) -> None:
        meta, spec, kind = manifest.get("metadata", {}), manifest["spec"], kind_of(manifest)
        self._read_fields("the object", manifest)
        self._read_fields("metadata", meta)
        name = meta.get("name") or (meta.get("generateName") and f"{meta['generateName']}x")
        if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
            self.slips.append("it needs a name of lower-case letters, digits, dashes and dots")
        self.slips += _metadata_slips(meta)
        if kind in _SPECS:
            self._read_fields(_SPECS[kind], spec)
        if kind[0] in ("", "apps", "batch"):
            self.slips += _controller_slips(kind, manifest)
            self.slips += _built_in_slips(kind, spec, manifest if kind == ("", "Pod") else spec.get("template", {}))

    def read_template(self, template: Json) -> None:
        spec = template.get("spec", {})
        if "kind" not in template:
            self._read_fields("a pod template", template)
        self._read_fields("a pod's spec", spec)
        if any("/" in name for amounts in spec.get("resources", {}).values() for name in amounts):
            self.slips.append("a GPU belongs in a container's resources, not in the pod's")
        self.slips += (*_metadata_slips(template.get("metadata", {})), *_pod_slips(spec))
        for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
            if lists := [name for name in _LISTS if not isinstance(container.get(name, []), list)]:
                self.slips.append(f"a container's {lists[0]} must be a list")
                continue
            resources = container.get("resources") or {}
            self._read_fields("a container", container)
            self._read_fields("resources", resources)
            self.slips += _quantity_slips(resources)
            values = [variable["value"] for variable in container.get("env", ()) if "value" in variable]
            self.slips += _not_strings("env", values)
            self.slips += _not_strings("command or args", [*container.get("command", ()), *container.get("args", ())])

    def _read_fields(self, place: str, fields: Json) -> None:
        for name in (name[:80] for name in fields if name not in _KNOWN[place]):
            home = next((other for other, known in _KNOWN.items() if name in known), None)
            if home or "/" in name or name in ("cpu", "memory"):
                self.slips.append(
                    f"{name} is not a field of {place}, but belongs in {home or 'limits'}: check the indentation"
                )
            elif near := get_close_matches(name, _KNOWN[place], 1, 0.85):
                self.slips.append(f"{name} is not a field of {place}; did you mean {near[0]}?")
            else:
                self.unknown_fields.append(f"the field {name} of {place} is not known")


def _not_strings(place: str, values: list[object]) -> Iterator[str]:
    return (
        f"the value {str(value)[:40]} in {place} needs quotes" for value in values if isinstance(value, int | float)
    )


def _metadata_slips(meta: Json) -> Iterator[str]:
    labels = meta.get("labels", {})
    yield from _not_strings("metadata", [*labels.values(), *meta.get("annotations", {}).values()])
    invalid = (key for key, value in labels.items() if not re.fullmatch(_LABEL_VALUE, str(value)))
    yield from (
        f"the label {key[:80]} may have only 63 letters, digits, dashes, underscores and dots" for key in invalid
    )


def _pod_slips(spec: Json) -> Iterator[str]:
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    names = [str(container["name"]) for container in containers if "name" in container]
    if len(set(names)) < len(names) or not all(is_namespace_name(name) and len(name) < 64 for name in names):
        yield "each container needs a name of its own, of lower-case letters, digits and dashes"
    if any(
        container.get("imagePullPolicy", "Never") not in ("Always", "IfNotPresent", "Never") for container in containers
    ):
        yield "imagePullPolicy must be Always, IfNotPresent or Never"
    if any(entry.get("operator") == "Exists" and entry.get("value") for entry in spec.get("tolerations", ())):
        yield "a toleration with the operator Exists takes no value"


def _controller_slips(kind: tuple[str, str], manifest: Json) -> Iterator[str]:
    spec = manifest["spec"]
    if not str(manifest.get("apiVersion")).endswith("v1"):
        yield "its apiVersion must be v1, apps/v1 or batch/v1"
    if kind[0] == "apps" and dig(spec, "template", "spec", "restartPolicy", default="Always") != "Always":
        yield "its pods need the restartPolicy Always"
    if kind != ("batch", "Job"):
        return
    if len(str(dig(manifest, "metadata", "name"))) > 63:
        yield "a Job's name may have at most 63 characters"
    if spec.get("completionMode") == "Indexed" and "parallelism" in spec and "completions" not in spec:
        yield "an Indexed Job needs completions"
    if "selector" in spec and not spec.get("manualSelector"):
        yield "it has the selector and labels of an earlier Job, which must be removed"


def _quantity_slips(resources: Json) -> Iterator[str]:
    requests, limits = (parse_amounts(resources.get(section)) for section in ("requests", "limits"))
    for name, amount in (limits | requests).items():
        if "/" not in name:
            if amount > limits.get(name, amount):
                yield f"the request for {name} is above its limit"
        elif name not in limits:
            yield f"{name} is under requests only, and must be under limits"
        elif amount != limits[name]:
            yield f"the request and the limit for {name} must be equal"
        elif amount % 1:
            yield f"{name} must be a whole number, not {amount:g}"


def _built_in_slips(kind: tuple[str, str], spec: Json, template: Json) -> Iterator[str]:
    """Yield what an operator would fill in for its own kinds, and Kubernetes does not."""
    if kind == ("batch", "Job") and dig(template, "spec", "restartPolicy") not in ("Never", "OnFailure"):
        yield "a Job's pods need the restartPolicy Never or OnFailure"
    labels, selector = dig(template, "metadata", "labels", default={}), spec.get("selector")
    if kind[0] == "apps" and not (selector and selector.get("matchLabels", {}).items() <= labels.items()):
        yield "its selector must match the labels of its pod template"
    volumes = {volume.get("name") for volume in dig(template, "spec", "volumes", default=())}
    volumes |= {dig(claim, "metadata", "name") for claim in spec.get("volumeClaimTemplates", ())}
    for container in dig(template, "spec", "containers", default=()):
        if not (container.get("name") and container.get("image")):
            yield "each container needs a name and an image"
        mounts = (mount.get("name") for mount in container.get("volumeMounts", ()))
        yield from (
            f"the volume {str(name)[:80]} is mounted, but not defined" for name in mounts if name not in volumes
        )
