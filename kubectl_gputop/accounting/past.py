"""What the commands on the past have in common: they can do without the cluster, and say what the store lacks."""

from collections.abc import Callable, Iterable, Iterator

from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.ledger import Interval, Ledger
from kubectl_gputop.model.units import join_truncated, utc_minute
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn


class PendingCluster:
    """The cluster's state, which is read beside the ledger."""

    def __init__(self, read: Callable[[], ClusterState]) -> None:
        self._state = spawn(read)

    def state(self) -> ClusterState | None:
        try:
            return self._state.result()
        except UsageError:
            raise
        except GputopError:
            return None

    def warnings(self) -> tuple[ReportWarning, ...]:
        if state := self.state():
            return state.warnings
        return (
            ReportWarning(WarningCode.LIST_FAILED, f"cannot tell which jobs still exist: {self._state.exception()}"),
        )


def ledger_warnings(ledger: Ledger) -> Iterator[ReportWarning]:
    yield from ledger.warnings
    if ledger.missing:
        yield ReportWarning(
            WarningCode.HISTORY_FAILED, f"this leaves out what could not be read: {in_words(ledger.missing)}."
        )
    if ledger.holes:
        yield ReportWarning(
            WarningCode.NO_HISTORY,
            f"Prometheus has no data for part of the period: {in_words(ledger.holes)}.",
        )


def in_words(intervals: Iterable[Interval]) -> str:
    return join_truncated((f"{utc_minute(start)} to {utc_minute(end)} UTC" for start, end in intervals), 5)
