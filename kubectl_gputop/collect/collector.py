"""Asks Kubernetes and the metrics source at once, joins their answers, and applies the rules."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.collect.latest import BackgroundCache
from kubectl_gputop.metrics.source import MetricsRequest, MetricsSource, NoSource
from kubectl_gputop.model.devices import Metrics
from kubectl_gputop.model.errors import GputopError, ReportWarning
from kubectl_gputop.model.findings import CheckStatus
from kubectl_gputop.model.jobs import Job, Period
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.reports import Purpose, Report
from kubectl_gputop.report.answer import answer, touched
from kubectl_gputop.report.evidence import RuleContext
from kubectl_gputop.report.idleness import idle_report
from kubectl_gputop.report.join import Join
from kubectl_gputop.report.periods import periods, with_periods
from kubectl_gputop.report.rules import Outcome, apply, wanted_rules
from kubectl_gputop.report.samples import Samples
from kubectl_gputop.report.selection import only_instance
from kubectl_gputop.report.verdict import with_findings, with_verdict
from kubectl_gputop.threads import gather

_READS_PER_HISTORY = 3
# Someone is waiting for `check --wait`, so it looks more often than a view does.
_WAITING_SECONDS = 3


class Collector:
    def __init__(self, inventory: Inventory, source: MetricsSource) -> None:
        cluster, question = inventory.cluster, inventory.question
        self._inventory, self._cluster, self._question = inventory, cluster, question
        self._rules = wanted_rules(question.criteria) if question.criteria else []
        self._checking = question.purpose is Purpose.CHECK
        self._patient = self._checking or None
        unneeded = self._checking and not any(rule.reads_samples for rule in self._rules)
        self._source = NoSource() if unneeded else source
        self._samples: BackgroundCache[Samples] = BackgroundCache()
        self._slow_outcomes: BackgroundCache[list[Outcome]] = BackgroundCache()
        self._slow_answer: BackgroundCache[Report] = BackgroundCache()
        self._periods: tuple[object, BackgroundCache[dict[str | None, Period]]] = None, BackgroundCache()
        self._seen: RuleContext | None = None
        self.every_job: Sequence[Job] = ()
        self.now = cluster.transport.now

    @property
    def _read_seconds(self) -> float:
        return _WAITING_SECONDS if self._checking else self._source.refresh_seconds

    @property
    def _history_seconds(self) -> float:
        return 0 if self._checking else _READS_PER_HISTORY * self._read_seconds

    def report(self) -> Report:
        question = self._question
        seen = self._seen = self.evidence()
        if question.purpose is Purpose.IDLE:
            return self._idle(seen)
        report = seen.report
        if question.criteria:
            outcomes = self._outcomes(seen)
            report = with_findings(seen, outcomes)
            if self._checking:
                return with_verdict(report, outcomes, seen)
        if question.instance:
            report = replace(report, jobs=(only_instance(report.jobs[0], question.instance),))
        if question.since_seconds:
            try:
                report = replace(report, jobs=(self.with_history(report.jobs[0], question.since_seconds),))
            except GputopError as error:
                report = replace(report, warnings=(*report.warnings, ReportWarning("no-history", str(error))))
        return report

    def evidence(self) -> RuleContext:
        self._samples.start(self._read, self._read_seconds)
        world = self._inventory.world()
        samples = self._samples.get(self._read, self._read_seconds, self._patient)
        now, warnings = self.now(), (*world.warnings, *self._inventory.silence())
        if error := self._samples.error:
            if samples:
                warnings += (ReportWarning("metrics-stale", f"showing the last samples: {error}", stale=True),)
            else:
                samples = Samples(
                    Metrics(warnings=(ReportWarning("no-metrics", f"GPU usage is unknown: {error}"),)), now
                )
        assert samples
        self.every_job = world.jobs
        join = Join(samples, world.nodes or (), world.pods, self._seen.join if self._seen else None)
        report = answer(self._question, world.jobs, join, warnings, self._cluster.context, now)
        return RuleContext(self._question, report, join, self._source.history)

    def with_history(self, job: Job, seconds: float, wait: bool = True) -> Job:
        """The job with what it did in the last `seconds`; unchanged if that has yet to arrive."""
        seen = self._seen
        assert seen
        if not seen.metrics.history_seconds:
            raise GputopError(f"history needs Prometheus, and the source is {seen.metrics.source}.")
        subject = job.key, seconds, len(job.instances)
        if self._periods[0] != subject:
            self._periods = subject, BackgroundCache()
        latest = self._periods[1]
        found = latest.get(partial(periods, seen, job, seconds), self._history_seconds, None if wait else False)
        if latest.error and found is None:
            raise GputopError(f"the history is unknown: {latest.error}")
        return with_periods(job, found or {})

    def _outcomes(self, seen: RuleContext) -> list[Outcome]:
        def slow() -> list[Outcome]:
            return gather(partial(apply, seen), [rule for rule in self._rules if rule.reads_history])

        quick = [apply(seen, rule) for rule in self._rules if not rule.reads_history]
        known = self._slow_outcomes.value
        if self._samples.error and known and not self._checking:
            return quick + known  # The last findings stay beside the last samples.
        # Findings that could not be had are tried again with the next samples.
        failed = any(outcome.status is CheckStatus.UNKNOWN for outcome in known or ())
        every = min(self._history_seconds, self._read_seconds) if failed else self._history_seconds
        return quick + (self._slow_outcomes.get(slow, every, self._patient) or [])

    def _idle(self, seen: RuleContext) -> Report:
        found = self._slow_answer.get(partial(idle_report, seen), self._history_seconds)
        if found is None:
            raise GputopError(f"cannot tell which jobs are idle: {self._slow_answer.error}")
        warnings = {warning.code: warning for warning in (*found.warnings, *seen.report.warnings)}
        if error := self._slow_answer.error:
            warnings.setdefault(
                "metrics-stale", ReportWarning("metrics-stale", f"showing the last answer: {error}", stale=True)
            )
        return found.kept_until(seen.now, warnings.values())

    def _read(self) -> Samples:
        question = self._question
        scope = MetricsRequest(
            question.namespace,
            question.temperatures,
            question.power,
            health=question.criteria is not None and question.purpose is not Purpose.IDLE,
            means=question.criteria is not None,
            presence=self._checking,
            hardware=question.hardware,
            pods=self._gpu_pods,
            exporters=self._exporters,
        )
        return Samples(self._source.read(scope), self.now())

    def _gpu_pods(self) -> Sequence[Pod]:
        return touched(self._question, *self._jobs_and_nodes())[0]

    def _jobs_and_nodes(self) -> tuple[Sequence[Job], Sequence[Node]]:
        world = self._inventory.world()
        return world.jobs, world.nodes or ()

    def _exporters(self) -> Sequence[Pod]:
        nodes = touched(self._question, *self._jobs_and_nodes())[1]
        exporters = self._inventory.exporters() if nodes else []
        if nodes and not exporters:
            raise GputopError("no running pod looks like a GPU exporter.")
        return [pod for pod in exporters if pod.node in nodes]
