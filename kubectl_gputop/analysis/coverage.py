"""Says why pods that should have samples have none."""

from collections.abc import Iterable, Sequence

from kubectl_gputop.analysis.samples import is_exporter_name
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.model.warnings import ReportWarning, WarningCode


def coverage_warnings(snapshot: Snapshot, instances: Iterable[Instance]) -> list[ReportWarning]:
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
    elif pods and snapshot.metrics.samples and not (warnings or snapshot.metrics.warnings):
        warnings.append(_pods_without_samples(snapshot, pods))
    return warnings


def _pods_without_samples(snapshot: Snapshot, pods: Sequence[Pod]) -> ReportWarning:
    subject = f"no samples for {pluralize(len(pods), 'running pod')} ({join_truncated(pod.name for pod in pods)})"
    named_pods = {sample.pod for sample in snapshot.metrics.samples if sample.pod}
    if any(pod in snapshot.gpu_pods or not is_exporter_name(pod[1]) for pod in named_pods):
        return ReportWarning(WarningCode.PODS_WITHOUT_SAMPLES, f"{subject}. Does the exporter run on their nodes?")
    cause = "the GPU series have no pod labels. Set DCGM_EXPORTER_KUBERNETES=true on the exporter."
    return ReportWarning(WarningCode.NO_POD_LABELS, f"{subject}: {cause}")
