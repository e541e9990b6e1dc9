"""What a live view keeps between frames, so that a frame costs little and never waits for a slow server."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from kubectl_gputop.analysis.samples import SampleIndex
from kubectl_gputop.analysis.snapshot import Snapshot, build_snapshot
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.job_cache import JobCache
from kubectl_gputop.collect.list_errors import stale_warning
from kubectl_gputop.live.background import GRACE_SECONDS, BackgroundCache
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.evaluation import RuleResult, evaluate_rules
from kubectl_gputop.rules.rule import Rule
from kubectl_gputop.threads import spawn

T = TypeVar("T")
Subject = TypeVar("Subject", Job, Node)
_READS_PER_HISTORY = 3
_HISTORY_STALL_SECONDS = 30
# How long a frame waits for a new list, and how much longer for a large cluster's jobs to be built.
_LIST_GRACE_SECONDS = 1.0
_BUILD_GRACE_SECONDS = 4.0


class StateCache:
    """Gives the cluster's current state. If the API server holds that up, it gives the last one and says why."""

    def __init__(self, collector: Collector) -> None:
        self._inventory, self._factory = collector.inventory, collector.factory
        self._jobs = JobCache()
        self._revision = -1
        self._builds: BackgroundCache[ClusterState] = BackgroundCache(math.inf, "building the jobs")

    def stale_cause(self) -> GputopError | None:
        if not self._builds.is_fetching:
            return self._builds.error or self._factory.stale_cause()
        awaited = self._factory.awaited_resource()
        request = f"the list of {awaited}" if awaited else "an answer"
        return GputopError(f"still waiting for {request} from {self._factory.client.transport.address}.")

    def current(self) -> ClusterState:
        """Return the newest state. Only the first waits for as long as the API server takes, and can fail."""
        builds = self._builds
        if builds.value is None:
            builds.value = self._rebuild()
            return builds.value
        # A build that was held up has read the pods long ago, so its end is only the signal to build again.
        builds.get_within(0)
        if builds.refresh(self._rebuild, max_age=0):
            builds.get_within(_LIST_GRACE_SECONDS)
            builds.get_within(0 if self._factory.awaited_resource() else _BUILD_GRACE_SECONDS)
        return builds.value

    def _rebuild(self) -> ClusterState:
        revision, state = self._inventory.revision(), self._builds.value
        if state is None or revision != self._revision:
            state, self._revision = self._inventory.state(self._jobs), revision
        return state


class SnapshotCache:
    """Gives the current snapshot. It rebuilds only the jobs that changed, and reads samples in the background."""

    def __init__(self, collector: Collector, read_seconds: float | None = None) -> None:
        self._collector, self._read_seconds = collector, read_seconds
        self.latest: Snapshot | None = None
        self._states = StateCache(collector)
        self._samples: BackgroundCache[SampleIndex] = BackgroundCache()

    @property
    def read_seconds(self) -> float:
        return self._read_seconds or self._collector.source.refresh_seconds

    @property
    def history_seconds(self) -> float:
        """How long an answer from history is kept."""
        return _READS_PER_HISTORY * self.read_seconds

    @property
    def source_is_failing(self) -> bool:
        return self._samples.error is not None

    def current(self, block: bool = False) -> Snapshot:
        """Return the newest snapshot. With `block`, wait for a read of samples that is under way."""
        pending_state = spawn(self._states.current)
        self._samples.refresh(partial(self._collector.read_samples, pending_state), self.read_seconds)
        state, warnings = pending_state.result(), []
        samples = self._samples.get(block)
        if error := self._states.stale_cause():
            warnings.append(stale_warning(error))
        if error := self._samples.error:
            if samples:
                message = f"showing the last samples: {error}"
                warnings.append(ReportWarning(WarningCode.METRICS_STALE, message, stale=True))
            else:
                samples = self._collector.no_samples(error)
        assert samples
        self.latest = build_snapshot(state, samples, self._collector.now(), warnings, self.latest)
        return self.latest


class RuleCache:
    """Evaluates the rules that read history in the background, and the others for every frame."""

    def __init__(self, snapshots: SnapshotCache) -> None:
        self._snapshots = snapshots
        self._results: BackgroundCache[list[RuleResult]] = BackgroundCache(_HISTORY_STALL_SECONDS)
        self._judged_samples: SampleIndex | None = None

    @property
    def error(self) -> GputopError | None:
        """Why the findings from history are out of date, if they are."""
        return self._results.error

    def evaluate(self, ctx: RuleContext, rules: Sequence[Rule]) -> list[RuleResult]:
        snapshots, cache = self._snapshots, self._results
        slow = [rule for rule in rules if rule.reads_history]
        results = evaluate_rules(ctx, [rule for rule in rules if not rule.reads_history])
        if snapshots.source_is_failing and cache.value:
            return results + cache.value  # The last findings stay beside the last samples.
        # A rule that could not be applied is tried again as soon as there are new samples.
        samples = ctx.view.snapshot.samples
        retry = samples is not self._judged_samples and any(result.blind_because for result in cache.value or ())
        if cache.refresh(partial(evaluate_rules, ctx, slow), 0 if retry else snapshots.history_seconds):
            self._judged_samples = samples
        return results + (cache.get() or [])


def _identity(subject: Job | Node) -> object:
    if isinstance(subject, Node):
        return subject.name
    return subject.key, [instance.pod.uid for instance in subject.instances]


class FocusCache(Generic[Subject, T]):
    """Keeps what is read of the one job or node that is being looked at."""

    def __init__(self, snapshots: SnapshotCache, read: Callable[[Snapshot, Subject], T]) -> None:
        self._snapshots = snapshots
        self._read: Callable[[Snapshot, Subject], T] = read
        self._subject: object = None
        self._cache: BackgroundCache[T] = BackgroundCache()

    @property
    def error(self) -> GputopError | None:
        """Why the value that `get` returned is out of date, if it is."""
        return self._cache.error

    def get(self, snapshot: Snapshot, subject: Subject, block: bool) -> T | None:
        """Return None while the first answer is on its way, and raise GputopError if there is none to be had."""
        if (identity := _identity(subject)) != self._subject:
            self._subject, self._cache = identity, BackgroundCache(_HISTORY_STALL_SECONDS)
        cache = self._cache
        cache.refresh(partial(self._read, snapshot, subject), self._snapshots.history_seconds)
        value = cache.get_within(None if block else GRACE_SECONDS)
        if value is None and cache.error:
            raise cache.error
        return value
