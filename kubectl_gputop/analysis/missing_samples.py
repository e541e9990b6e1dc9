"""Finds out, node by node, why a number is missing, and which setting brings it back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cached_property
from itertools import islice

from msgspec import Struct

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.exporter_pods import exporter_port, is_exporter_name
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import DeviceSample
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

_DCGM = "dcgm-exporter"
_MAX_CAUSES = 8


class Gap(Enum):
    """What is missing, with the code of its warning and its noun there."""

    SERIES = WarningCode.PODS_WITHOUT_SAMPLES, "samples"
    POD_LABELS = WarningCode.NO_POD_LABELS, "samples"
    DUTY = WarningCode.METRIC_ABSENT, "duty"
    MEMORY = WarningCode.METRIC_ABSENT, "memory"


class MissingCause(Struct, frozen=True):
    """Why numbers are missing on some nodes. `problem` has no full stop, and `fix` is whole sentences."""

    gap: Gap
    problem: str
    fix: str


class MissingSamples:
    """The causes of what one snapshot lacks. Its indexes are built only if something is missing."""

    def __init__(self, snapshot: Snapshot, whole_cluster: bool) -> None:
        self._snapshot, self._whole_cluster = snapshot, whole_cluster

    def of_instances(self, instances: Iterable[Instance]) -> dict[MissingCause, list[Pod]]:
        pods_by_cause = defaultdict(list)
        for instance in instances:
            if cause := self._of_instance(instance):
                pods_by_cause[cause].append(instance.pod)
        return pods_by_cause

    def of_silent_node(self, node: str) -> MissingCause:
        exporter = self._exporters_by_node.get(node)
        if exporter and exporter.status != "Running":
            fix = f"Look at `kubectl describe pod -n {exporter.namespace} {exporter.name}`."
            return MissingCause(Gap.SERIES, f"the exporter there is in {exporter.status}", fix)
        if exporter:
            fix = "See that its target is up in Prometheus, and read the exporter's log."
            return MissingCause(Gap.SERIES, "an exporter runs there, but none of its series arrive", fix)
        if self._whole_cluster and self._exporters_by_node:
            fix = "See that its DaemonSet selects the node, and tolerates its taints."
            return MissingCause(Gap.SERIES, "no exporter runs there", fix)
        fix = "Does the exporter run there, and is it scraped?"
        return MissingCause(Gap.SERIES, "no GPU series come from there", fix)

    def _of_instance(self, instance: Instance) -> MissingCause | None:
        if instance.devices:
            return self._absent_metric(instance)
        if not self._snapshot.lacks_samples(instance):
            return None
        samples = self._samples_by_node.get(instance.pod.node) or self._samples_of_unknown_nodes
        if not samples:
            return self.of_silent_node(instance.pod.node or "")
        fix = self._pod_label_fix(instance)
        if not any(map(self._names_a_holder, samples)):
            return MissingCause(Gap.POD_LABELS, "the GPU series there have no pod labels", fix)
        if instance.allocated.claims and all(sample.pod != instance.pod.key for sample in samples):
            return MissingCause(Gap.POD_LABELS, "the GPU series there name no pod of a claim", fix)
        fix = "If that lasts, restart the exporter there, and see that its NVIDIA_RESOURCE_NAMES has their resource."
        return MissingCause(Gap.SERIES, "the GPU series there name only other pods", fix)

    def _absent_metric(self, instance: Instance) -> MissingCause | None:
        if not instance.usage.reporting and self._snapshot.lacks_samples(instance):
            is_mig = any(device.mig_profile for device in instance.devices)
            field = "DCGM_FI_PROF_GR_ENGINE_ACTIVE" if is_mig else "DCGM_FI_DEV_GPU_UTIL"
            return self._lacks(Gap.DUTY, "duty cycle", field)
        if instance.usage.memory_used_bytes is None and not self._snapshot.is_sharing(instance):
            return self._lacks(Gap.MEMORY, "used memory", "DCGM_FI_DEV_FB_USED")
        return None

    def _lacks(self, gap: Gap, noun: str, dcgm_field: str) -> MissingCause:
        if not self._is_dcgm:
            fix = "See which metrics the exporter is set to give."
            return MissingCause(gap, f"the source has no valid {noun} there", fix)
        fix = "See that it is in the exporter's counters file, and that no relabelling drops it."
        return MissingCause(gap, f"{dcgm_field} is absent or blank there", fix)

    def _pod_label_fix(self, instance: Instance) -> str:
        node = self._snapshot.nodes.get(instance.pod.node or "")
        if "AMD" in self._snapshot.metrics.exporters:
            return "Mount /var/lib/kubelet/pod-resources into the exporter, and keep POD and NAMESPACE in its labels."
        if not self._is_dcgm:
            return "This exporter names no pods. Use dcgm-exporter, or --source exec."
        if instance.allocated.claims:
            return "For DRA claims, set KUBERNETES_ENABLE_DRA=true on the exporter."
        if node and any(label.startswith("cloud.google.com/gke-") for label in node.labels):
            return "On GKE, set DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name on the exporter."
        if node and any(label.startswith("kubernetes.azure.com/") for label in node.labels):
            return "On AKS, the managed scrape drops the pod labels. Scrape the exporter with a job of your own."
        return "Set DCGM_EXPORTER_KUBERNETES=true on the exporter, and mount /var/lib/kubelet/pod-resources into it."

    def _names_a_holder(self, sample: DeviceSample) -> bool:
        """Tell whether a series names a workload. Prometheus may label it with the exporter's own pod."""
        return sample.pod is not None and (sample.pod in self._snapshot.gpu_pods or not is_exporter_name(sample.pod[1]))

    @property
    def _is_dcgm(self) -> bool:
        return any(name.startswith(_DCGM) for name in self._snapshot.metrics.exporters)

    @cached_property
    def _samples_by_node(self) -> dict[str | None, list[DeviceSample]]:
        by_node = defaultdict(list)
        for sample in self._snapshot.metrics.samples:
            by_node[self._snapshot.node_names.resolve(sample.device.node, sample.exporter_pod)].append(sample)
        return dict(by_node)

    @cached_property
    def _samples_of_unknown_nodes(self) -> Sequence[DeviceSample]:
        """The samples whose node is unknown, if no series at all names a pod: then their node does not matter."""
        samples = self._snapshot.metrics.samples
        return () if any(map(self._names_a_holder, samples)) else self._samples_by_node.get(None, ())

    @cached_property
    def _exporters_by_node(self) -> dict[str | None, Pod]:
        pods = (pod for pod in self._snapshot.state.pods if exporter_port(pod) and not pod.finished)
        return {pod.node: pod for pod in sorted(pods, key=lambda pod: pod.status == "Running")}


def coverage_warnings(snapshot: Snapshot, instances: Sequence[Instance], whole_cluster: bool) -> list[ReportWarning]:
    """Say why instances that should have samples have none."""
    samples, warnings = snapshot.samples, []
    if len(samples.clusters) > 1:
        message = (
            f"Prometheus holds several clusters ({join_truncated(samples.clusters)}), and series that could be "
            f"""another's were left out. Narrow it, as in --prometheus-selector 'cluster="{samples.clusters[0]}"'."""
        )
        warnings.append(ReportWarning(WarningCode.SEVERAL_CLUSTERS, message))
    pods = [instance.pod for instance in instances if not instance.devices and snapshot.lacks_samples(instance)]
    keys = {pod.key for pod in pods}
    if expired := [sample for sample in samples.expired if sample.pod in keys or not samples.by_card]:
        age = snapshot.now - max(sample.device.sampled_at or 0 for sample in expired)
        message = (
            f"the newest GPU samples{' of some pods' if samples.by_card else ''} are {duration(age)} old, "
            "so they are not shown. Are the exporters being scraped?"
        )
        warnings.append(ReportWarning(WarningCode.METRICS_STALE, message, stale=True))
    elif snapshot.metrics.samples and not (warnings or snapshot.metrics.warnings):
        causes = MissingSamples(snapshot, whole_cluster).of_instances(instances)
        warnings += [_warning(cause, affected) for cause, affected in islice(causes.items(), _MAX_CAUSES)]
    return warnings


def _warning(cause: MissingCause, pods: Sequence[Pod]) -> ReportWarning:
    code, noun = cause.gap.value
    names, nodes = (pod.name for pod in pods), dict.fromkeys(pod.node or "" for pod in pods)
    subject = (
        f"no {noun} for {pluralize(len(pods), 'running pod')} ({join_truncated(names)}) on {join_truncated(nodes)}"
    )
    # No rule needs the memory, so its absence leaves a check whole.
    return ReportWarning(code, f"{subject}: {cause.problem}. {cause.fix}", partial=cause.gap is not Gap.MEMORY)
