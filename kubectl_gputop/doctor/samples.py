"""doctor's steps on the samples: whether they exist, cover every node and pod, and are fresh."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubectl_gputop.analysis.missing_samples import Gap, MissingCause, MissingSamples
from kubectl_gputop.analysis.view import ClusterView
from kubectl_gputop.doctor.prometheus import SCRAPE_FIX
from kubectl_gputop.doctor.steps import Step
from kubectl_gputop.metrics.source import SourceProblem, problem_of
from kubectl_gputop.model.samples import FRESH_SECONDS, MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import MINUTE, duration, join_truncated, pluralize
from kubectl_gputop.model.warnings import WarningCode

_SERIES = "gpu series"
_PARTIAL_SOURCE_CODES = (
    WarningCode.SEVERAL_CLUSTERS,
    WarningCode.METRICS_PARTIAL,
    WarningCode.EXPORTERS_FAILED,
    WarningCode.EXEC_FAILED,
)


def sample_steps(view: ClusterView, prometheus_failed: bool) -> Iterator[Step]:
    metrics = view.snapshot.metrics
    messages = {warning.code: warning.message for warning in view.header.warnings}
    if failure := messages.get(WarningCode.NO_METRICS) or messages.get(WarningCode.NO_GPU_SERIES):
        unscraped = metrics.error is None or problem_of(metrics.error) is SourceProblem.NO_GPU_SERIES
        fix = SCRAPE_FIX if unscraped else "Check the address and credentials, or try --source exec."
        yield Step(_SERIES, None, "not reached") if prometheus_failed else Step(_SERIES, False, failure, fix)
        return
    if metrics.source == "none":
        yield Step(_SERIES, None, "not asked for (--source none)")
        return
    labels = f"pods in label {join_truncated(metrics.pod_labels)}" if metrics.pod_labels else "no pod labels"
    exporters = f"{join_truncated(metrics.exporters)}, {labels}" if metrics.exporters else "none in this scope"
    yield Step(_SERIES, True, f"{exporters}; from {metrics.address}")
    for code in filter(messages.__contains__, _PARTIAL_SOURCE_CODES):
        yield Step(_SERIES, False, messages[code], "Narrow or fix the source, as that line says.")
    causes = MissingSamples(view.snapshot, whole_cluster=not view.selection.namespace)
    if view.selection.with_nodes and metrics.covers_free_gpus:
        yield _node_coverage(view, causes)
    yield _pod_coverage(view, causes)
    if any(sample.device.sampled_at for sample in metrics.samples):
        yield _sample_age(view, fresh=WarningCode.METRICS_STALE not in messages)
    if abs(offset := metrics.clock_offset_seconds) > MINUTE:
        difference = f"{duration(round(abs(offset) / MINUTE) * MINUTE)} {'ahead of' if offset > 0 else 'behind'}"
        detail = f"Prometheus's clock is about {difference} the API server's. gputop allows for it; check NTP on both."
        yield Step("clocks", True, detail)


def _sample_age(view: ClusterView, fresh: bool) -> Step:
    samples = view.snapshot.metrics.samples
    ages = [(view.header.now - at, sample.fresh_seconds) for sample in samples if (at := sample.device.sampled_at)]
    oldest, fresh_seconds = max([(age, limit) for age, limit in ages if age <= limit or not fresh] or ages)
    detail = f"the oldest is {duration(oldest)} old"
    if fresh_seconds > FRESH_SECONDS:
        detail += f", and its exporter is scraped every {duration(fresh_seconds / 2)}"
    fix = f"See that the exporters' targets are up, and are scraped at least every {duration(MAX_SCRAPE_SECONDS)}."
    return Step("sample age", fresh, detail, None if fresh else fix)


def _coverage(step: str, noun: str, covered: int, expected: int, missing: Mapping[MissingCause, Sequence[str]]) -> Step:
    detail = f"{covered} of {pluralize(expected, noun)} have samples"
    if not missing:
        return Step(step, True, detail)
    problems = [f"{join_truncated(names)}: {cause.problem}" for cause, names in missing.items()]
    fix = "\n".join(f"{problem}. {cause.fix}" for problem, cause in zip(problems, missing, strict=True))
    is_minor = all(cause.gap is Gap.MEMORY for cause in missing)
    return Step(step, None if is_minor else False, "; ".join([detail, *problems[:3]]), fix)


def _node_coverage(view: ClusterView, causes: MissingSamples) -> Step:
    nodes, missing = [node for node in view.nodes if node.expects_samples], defaultdict(list)
    for node in nodes:
        if not any(device.sampled_at for device in node.devices):
            missing[causes.of_silent_node(node.name)].append(node.name)
    return _coverage("nodes covered", "GPU node", len(nodes) - sum(map(len, missing.values())), len(nodes), missing)


def _pod_coverage(view: ClusterView, causes: MissingSamples) -> Step:
    instances = [instance for job in view.jobs for instance in job.instances if instance.allocated]
    missing = {
        cause: [f"{pod.name} on {pod.node}" for pod in pods] for cause, pods in causes.of_instances(instances).items()
    }
    covered = sum(bool(instance.usage.reporting) for instance in instances)
    return _coverage("pods covered", "GPU pod", covered, len(instances), missing)
