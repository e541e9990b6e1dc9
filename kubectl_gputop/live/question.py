"""A command in the one form in which it can be run once, followed or waited for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.results import R
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.rules.evaluation import Evaluator, evaluate_rules

if TYPE_CHECKING:
    from kubectl_gputop.accounting.periods import JobPeriods

Query = TypeVar("Query")


class Question(Struct, Generic[R], frozen=True, kw_only=True):
    """The snapshot that a command needs, and the function that makes the result from it."""

    request: SnapshotRequest
    function: Callable[[Snapshot, Collector, Evaluator], R]
    rests_on_history: bool = False
    """The whole result is slow to make, so a live view keeps it between frames."""
    keep_seconds: float = 0
    """The least time for which it is kept."""
    periods: Callable[[Snapshot, MetricsSource, Job], "JobPeriods"] | None = None
    """A live view adds this to the one job of the result, once it has arrived."""

    def answer(self, snapshot: Snapshot, collector: Collector) -> R:
        return self.function(snapshot, collector, evaluate_rules)

    def showing(self, needs: MetricNeeds) -> "Question[R]":
        """Return the question with the metrics that the output shows added to those that the command reads."""
        if self.request.needs is None:
            return self
        return replace(self, request=replace(self.request, needs=self.request.needs | needs))

    def then(self, change: Callable[[R], R]) -> "Question[R]":
        return replace(self, function=lambda *inputs: change(self.function(*inputs)))


def with_rules(
    request: SnapshotRequest, function: Callable[[Snapshot, History, Query, Evaluator], R], query: Query
) -> Question[R]:
    """Make the question of a command that lets its caller evaluate the rules, so that the slow ones can be cached."""
    return Question(
        request=request,
        function=lambda snapshot, collector, evaluate: function(snapshot, collector.history, query, evaluate),
    )


def on_history(
    request: SnapshotRequest, function: Callable[[Snapshot, History, Query], R], query: Query
) -> Question[R]:
    """Make the question of a command that reads history throughout."""
    return Question(
        request=request,
        function=lambda snapshot, collector, _: function(snapshot, collector.history, query),
        rests_on_history=True,
    )
