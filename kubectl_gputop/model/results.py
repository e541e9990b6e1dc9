"""What the results of all commands have in common."""

from collections.abc import Iterable
from typing import Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.warnings import ReportWarning


class Header(Struct, frozen=True, kw_only=True):
    """Where and when an answer comes from, and how far it can be trusted."""

    now: float
    context: str = ""
    namespace: str | None = None
    source: str = "none"
    sample_age_seconds: float | None = None
    warnings: tuple[ReportWarning, ...] = ()
    contexts: tuple[tuple[str, bool], ...] = ()
    """With `--contexts`, each name and whether its part is complete. `context` then lists those that answered."""

    @property
    def complete(self) -> bool:
        return not any(warning.partial for warning in self.warnings)

    @property
    def stale(self) -> bool:
        return any(warning.stale for warning in self.warnings)

    def with_warnings(self, *warnings: ReportWarning) -> "Header":
        return replace(self, warnings=(*self.warnings, *warnings))


class Result(Struct, frozen=True, kw_only=True):
    """The base of each command's result. Every other field has a default, so a header alone is an empty result."""

    header: Header

    def with_warnings(self, *warnings: ReportWarning) -> Self:
        return replace(self, header=self.header.with_warnings(*warnings))

    def shown_at(self, now: float, warnings: Iterable[ReportWarning]) -> Self:
        """Return the same answer at a later time, when its samples are that much older."""
        age = self.header.sample_age_seconds and self.header.sample_age_seconds + now - self.header.now
        return replace(self, header=replace(self.header, now=now, sample_age_seconds=age, warnings=tuple(warnings)))

    def emptied(self, now: float, warning: ReportWarning) -> Self:
        """Return the result that is left when what it showed no longer exists."""
        return type(self)(header=replace(self.header, now=now, sample_age_seconds=None, warnings=(warning,)))


R = TypeVar("R", bound=Result)
