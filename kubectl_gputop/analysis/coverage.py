"""Says why pods that should have samples have none."""

from collections.abc import Sequence
from itertools import islice

from kubectl_gputop.analysis.missing_samples import Diagnosis, Gap, MissingCause
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

_MAX_CAUSES = 8
_WARNINGS = {
    Gap.SERIES: (WarningCode.PODS_WITHOUT_SAMPLES, "samples"),
    Gap.POD_LABELS: (WarningCode.NO_POD_LABELS, "samples"),
    Gap.DUTY: (WarningCode.METRIC_ABSENT, "duty"),
    Gap.MEMORY: (WarningCode.METRIC_ABSENT, "memory"),
}


def coverage_warnings(snapshot: Snapshot, instances: Sequence[Instance], whole_cluster: bool) -> list[ReportWarning]:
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
        causes = Diagnosis(snapshot, whole_cluster).of_instances(instances)
        warnings += [_warning(cause, affected) for cause, affected in islice(causes.items(), _MAX_CAUSES)]
    return warnings


def _warning(cause: MissingCause, pods: Sequence[Pod]) -> ReportWarning:
    code, noun = _WARNINGS[cause.gap]
    names, nodes = (pod.name for pod in pods), dict.fromkeys(pod.node or "" for pod in pods)
    subject = (
        f"no {noun} for {pluralize(len(pods), 'running pod')} ({join_truncated(names)}) on {join_truncated(nodes)}"
    )
    # No rule needs the memory, so its absence leaves a check whole.
    return ReportWarning(code, f"{subject}: {cause.problem}. {cause.fix}", partial=cause.gap is not Gap.MEMORY)
