"""Finds out why a job has failed or keeps restarting, and which pod failed first."""

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.model.explanations import Explanation
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job


def explain_failure(snapshot: Snapshot, history: History, lookups: Lookups, job: Job) -> Explanation | None:
    """Returns None for a job that has not failed and is not restarting."""
    return None
