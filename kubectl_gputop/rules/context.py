"""What a rule is given to judge."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct

from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.analysis.view import ClusterView
from kubectl_gputop.model.devices import IDLE_PERCENT
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.units import MINUTE, duration
from kubectl_gputop.threads import spawn

T = TypeVar("T")


class RuleOptions(Struct, frozen=True, kw_only=True):
    """The thresholds that the user may set. All others are constants beside their rule."""

    idle_seconds: float = 30 * MINUTE
    idle_below_percent: float = IDLE_PERCENT
    min_gpus: int | None = None
    min_schedulable_gpus: int | None = None
    min_duty_percent: float | None = None
    hold_seconds: float | None = None
    failure_is_error: bool = False
    """A failed job is an error only for someone who asked about that job."""
    is_gate: bool = False
    """Someone waits for the job to pass, so what rules that out is an error."""


class NotApplicableError(Exception):
    """The rule fits no subject here. The message says why."""


class RuleContext:
    """The selected jobs and nodes of one snapshot, their history, and the user's thresholds."""

    def __init__(self, view: ClusterView, history: History, options: RuleOptions | None = None) -> None:
        self.view, self.snapshot, self.options = view, view.snapshot, options or RuleOptions()
        self.now, self.metrics = view.snapshot.now, view.snapshot.metrics
        self.jobs, self.nodes = view.jobs, view.nodes
        self.whole_cluster = view.selection.with_nodes
        """Whether every pod and node is in view, and `nodes` has their devices."""
        self.allocated_jobs = [job for job in view.jobs if job.allocated]
        self.source = history
        self.history = HistoryReader(history, view.snapshot)
        self._shared: dict[object, Future[Any]] = {}
        self._lock = threading.Lock()

    @cached_property
    def jobs_by_node(self) -> dict[str | None, list[Job]]:
        by_node = defaultdict(list)
        for job in self.allocated_jobs:
            for node_name in {pod.node for pod in job.allocated_pods()}:
                by_node[node_name].append(job)
        return dict(by_node)

    def shared(self, analyse: Callable[["RuleContext"], T]) -> T:
        """Run an analysis once, however many rules ask for it."""
        with self._lock:
            if analyse not in self._shared:
                self._shared[analyse] = spawn(analyse, self)
        result: T = self._shared[analyse].result()
        return result

    def require_history(self, seconds: float) -> None:
        if not self.metrics.history_seconds:
            raise NotApplicableError(f"there is no history (the source is {self.metrics.source})")
        if self.metrics.history_seconds < seconds:
            raise NotApplicableError(f"it needs {duration(seconds)} of samples, and fewer have been seen")

    def has_run_for(self, instance: Instance, seconds: float) -> bool:
        started_at = instance.pod.started_at
        return started_at is not None and started_at <= self.now - seconds
