"""The answers of several clusters to one question."""

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.errors import GputopError, NotFoundError
from kubectl_gputop.model.results import Header, R
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

Row = TypeVar("Row", bound=Struct)


class Answers(Generic[R]):
    """The results by context, and the errors of the others. To lack what the user named is no failure."""

    def __init__(self, outcomes: Mapping[str, R | GputopError]) -> None:
        self._names = list(outcomes)
        self.results = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, GputopError)}
        errors = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, GputopError)}
        self.failures = {name: error for name, error in errors.items() if not isinstance(error, NotFoundError)}
        if not self.results:
            message = " ".join(f"{name}: {str(error).rstrip('.')}." for name, error in errors.items())
            raise GputopError(message) if self.failures else NotFoundError(message)
        self.first = next(iter(self.results.values()))

    def rows(self, rows_of: Callable[[R], Iterable[Row]]) -> tuple[Row, ...]:
        """Return the rows of all results, each with its context."""
        return tuple(replace(row, context=name) for name, result in self.results.items() for row in rows_of(result))

    def reasons(self, reasons_of: Callable[[R], Iterable[str]]) -> tuple[str, ...]:
        """Return why the whole is in doubt: the failures, and the reasons of each result."""
        own = (f"{name}: {reason}" for name, result in self.results.items() for reason in reasons_of(result))
        return *(f"{name}: {error}" for name, error in self.failures.items()), *own

    def header(self) -> Header:
        headers = {name: result.header for name, result in self.results.items()}
        warnings = [ReportWarning(WarningCode.CONTEXT_FAILED, reason) for reason in self.reasons(lambda result: ())]
        for name, header in headers.items():
            warnings += (replace(warning, message=f"{name}: {warning.message}") for warning in header.warnings)
        namespaces = {header.namespace for header in headers.values()}
        ages = (header.sample_age_seconds for header in headers.values())
        return Header(
            now=max(header.now for header in headers.values()),
            context=", ".join(self.results),
            namespace=namespaces.pop() if len(namespaces) == 1 else None,
            source=next((header.source for header in headers.values() if header.source != "none"), "none"),
            sample_age_seconds=max((age for age in ages if age is not None), default=None),
            warnings=tuple(warnings),
            contexts=tuple(
                (name, headers[name].complete if name in headers else name not in self.failures) for name in self._names
            ),
        )
