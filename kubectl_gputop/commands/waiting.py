"""Follows a waiting job through its queue, quota, gates, the nodes and the kubelet, to the first obstacle."""

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.explanations import Explanation
from kubectl_gputop.model.jobs import Job


def explain_wait(snapshot: Snapshot, source: MetricsSource, lookups: Lookups, job: Job) -> Explanation | None:
    """Returns None for a job that waits for nothing."""
    return None
