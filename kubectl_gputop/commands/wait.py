"""`check --wait`: checks again and again, until more waiting could not change the answer."""

import time
from collections.abc import Iterator

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.commands.check import CheckQuery, CheckResult, run_check
from kubectl_gputop.commands.live_cache import SnapshotCache
from kubectl_gputop.model.errors import NotFoundError
from kubectl_gputop.model.findings import CheckStatus, Verdict
from kubectl_gputop.rules.catalog import RULES
from kubectl_gputop.rules.gate import LOW_DUTY

_POLL_SECONDS = 2
# Someone is waiting, so samples are read more often than in a live view.
_READ_SECONDS = 3

Attempt = CheckResult | NotFoundError
"""The outcome of one look. The job may not have been created yet."""


def check_until_final(collector: Collector, query: CheckQuery, seconds: float) -> Iterator[tuple[Attempt, bool]]:
    """Yields each attempt, and whether it is the last."""
    snapshots, deadline = SnapshotCache(collector, _READ_SECONDS), time.monotonic() + seconds
    while True:
        attempt: Attempt
        try:
            attempt = run_check(snapshots.current(block=True), collector.history, query)
        except NotFoundError as error:
            attempt = error
        remaining = deadline - time.monotonic()
        is_last = remaining <= 0 or (isinstance(attempt, CheckResult) and _is_final(attempt, query))
        yield attempt, is_last
        if is_last:
            return
        time.sleep(min(_POLL_SECONDS, remaining))


def _is_final(result: CheckResult, query: CheckQuery) -> bool:
    lasting = {rule.id for rule in RULES if rule.lasting}
    if result.verdict is Verdict.PASSED:
        return True
    if any(finding.id in lasting and finding.severity in result.failing for finding in result.findings):
        return True
    if query.options.min_duty_percent is None or result.header.stale:
        return False
    has_trained = any(check.id == LOW_DUTY.id and check.status is CheckStatus.PASSED for check in result.checks)
    # A check that could not see everything may yet do so.
    return (has_trained and result.verdict is Verdict.FAILED) or all(
        job.finished or not job.uses_gpus for job in result.jobs
    )
