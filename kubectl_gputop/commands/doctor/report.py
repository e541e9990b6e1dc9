"""The result of `doctor`."""

from msgspec import Struct

from kubectl_gputop.model.results import Result


class Step(Struct, frozen=True):
    """One thing that `doctor` tried."""

    step: str
    ok: bool | None
    """None for a step that was not reached, or for something optional that is missing."""
    detail: str
    fix: str | None = None


class DoctorReport(Result, frozen=True, kw_only=True):
    """The steps in the order in which they were tried."""

    steps: tuple[Step, ...] = ()
