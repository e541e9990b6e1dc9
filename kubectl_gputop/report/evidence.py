"""What a rule is given, and the words that all rules use."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from kubectl_gputop.model.devices import Aggregation, Device, HistoryQuery, Metric, TimeSeries
from kubectl_gputop.model.findings import Finding, JobRef, RuleOptions, Severity
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.reports import Question, Report
from kubectl_gputop.model.units import duration
from kubectl_gputop.report.join import Join
from kubectl_gputop.report.traces import PodTraces, by_card

History = Callable[[HistoryQuery], list[TimeSeries]]
# They may hold a GPU, and still have nothing to compute.
_SUPPORT_ROLES = frozenset(
    {"launcher", "ps", "pserver", "server", "scheduler", "head", "driver", "evaluator", "mpimaster", "coordinator"}
)


class NotApplicableError(Exception):
    """The rule cannot be applied here. The message says why."""


class AllocatedGpu(NamedTuple):
    instance: Instance
    device: Device

    def __str__(self) -> str:
        return f"GPU {self.device.label} of {self.instance.pod.name} on {self.device.node}"

    def evidence(self, **more: object) -> dict[str, object]:
        device = self.device
        return {"pod": self.instance.pod.name, "node": device.node, "index": device.index, "uuid": device.uuid, **more}


class RuleContext:
    def __init__(self, question: Question, report: Report, join: Join, history: History) -> None:
        self.report, self.now, self.join = report, report.now, join
        self.criteria, self.node_selector = question.criteria or RuleOptions(), question.node_selector
        self.metrics = join.samples.metrics
        self.whole_cluster = question.hardware
        """Every pod and node is in view, and the report has the nodes' devices."""
        self._history = history

    @cached_property
    def jobs_by_node(self) -> dict[str | None, list[Job]]:
        found = defaultdict(list)
        for job in self.report.jobs:
            for node in {instance.pod.node for instance in job.instances if instance.allocated}:
                found[node].append(job)
        return dict(found)

    def need_history(self, seconds: float) -> None:
        if not self.metrics.history_seconds:
            raise NotApplicableError(f"there is no history (the source is {self.metrics.source})")
        if self.metrics.history_seconds < seconds:
            raise NotApplicableError(f"it needs {duration(seconds)} of samples, and fewer have been seen")

    def pod_traces(
        self,
        pods: Iterable[Pod],
        quantity: Metric,
        seconds: float,
        step: float,
        reducer: Aggregation = Aggregation.MEAN,
        end: float | None = None,
    ) -> PodTraces:
        keys = frozenset(pod.key for pod in pods)
        query = HistoryQuery(quantity, seconds, step, reducer, keys, end=end or self.now)
        return PodTraces(self._history(query) if keys else (), self.join)

    def card_traces(
        self, cards: Iterable[str], quantity: Metric, seconds: float, step: float, reducer: Aggregation
    ) -> dict[str, list[TimeSeries]]:
        query = HistoryQuery(quantity, seconds, step, reducer, cards=frozenset(cards), end=self.now)
        return by_card(self._history(query) if query.cards else ())

    def has_lived(self, instance: Instance, seconds: float) -> bool:
        started = instance.pod.started_at
        return started is not None and started <= self.now - seconds


def held_by(instances: Iterable[Instance]) -> Iterator[AllocatedGpu]:
    return (AllocatedGpu(instance, device) for instance in instances for device in instance.devices)


def workers(job: Job) -> list[Instance]:
    """The instances with GPUs that are there to compute."""
    with_gpus = [instance for instance in job.instances if instance.requested]
    return [one for one in with_gpus if (one.role or "").lower() not in _SUPPORT_ROLES] or with_gpus


def refs(jobs: Iterable[Job]) -> tuple[JobRef, ...]:
    return tuple(JobRef(job.namespace, job.name, job.kind.kind, job.key) for job in jobs)


def job_finding(
    rule_id: str,
    job: Job,
    note: str,
    message: str,
    since: float | None = None,
    culprit: AllocatedGpu | Instance | None = None,
    severity: Severity = Severity.WARNING,
    concerned: Iterable[Instance] = (),
    **evidence: object,
) -> Finding:
    instance, device = culprit if isinstance(culprit, AllocatedGpu) else (culprit, None)
    return Finding(
        rule_id,
        severity,
        note,
        f"{job.namespace}/{job.name} {message}",
        since,
        evidence,
        refs([job]),
        instance.pod.name if instance else None,
        instance.pod.node if instance else None,
        device.uuid if device else None,
        concerned=frozenset(one.pod.name for one in concerned),
    )
