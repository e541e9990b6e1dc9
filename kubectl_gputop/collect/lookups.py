"""Reads that only `why` and `fit` need. One that fails costs its part of the answer, and leaves a warning."""

from collections.abc import Callable
from typing import TypeVar

from kubectl_gputop.collect.informer_factory import InformerFactory, KindKey
from kubectl_gputop.discovery.events import EVENTS, EventObject, read_event
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

T = TypeVar("T")
R = TypeVar("R")


class Lookups:
    """One command's extra reads of the API server. Any thread may use it."""

    def __init__(self, factory: InformerFactory, resources: GpuResources, owner_key: str | None = None) -> None:
        self._factory = factory
        self.client, self.resources, self.owner_key = factory.client, resources, owner_key
        self._warnings: dict[str, ReportWarning] = {}

    @property
    def warnings(self) -> tuple[ReportWarning, ...]:
        return tuple(self._warnings.values())

    def warn(self, warning: ReportWarning) -> None:
        self._warnings[warning.message] = warning

    def resource_of(self, kind: KindKey) -> Resource | None:
        """Returns None for a kind that is not installed."""
        self._factory.finish_discovery()
        return self._factory.resource_of(kind)

    def attempt(self, permission: str, read: Callable[[], R]) -> R | None:
        """Returns None if the read fails. `permission` is worded as in `list events in namespace a`."""
        try:
            return read()
        except GputopError as error:
            if has_status(error, 403):
                message = f"you may not {permission}, so the answer may lack what they tell."
                self.warn(ReportWarning(WarningCode.FORBIDDEN, message))
            else:
                # The same read may fail for each of many pods, and one such warning is enough.
                failure = ReportWarning(WarningCode.LIST_FAILED, f"cannot {permission}: {error}")
                self._warnings.setdefault(permission, failure)
            return None

    def objects(
        self, resource: Resource, namespace: str | None, api_type: type[T], read: Callable[[T], R], **filters: str
    ) -> list[R] | None:
        """Lists objects. The filters are the API's, such as `fieldSelector`."""
        where = "" if not resource.namespaced else f" in namespace {namespace}" if namespace else " in all namespaces"
        listing = self.attempt(
            f"list {resource}{where}", lambda: self.client.list(resource, namespace, api_type, read, False, **filters)
        )
        if listing and listing.malformed:
            self.warn(ReportWarning(WarningCode.MALFORMED, f"some {resource} are malformed, and were left out."))
        return listing.items if listing else None

    def events(self, namespace: str, **filters: str) -> list[Event] | None:
        """A namespace's Events, the newest first."""
        events = self.objects(EVENTS, namespace, EventObject, read_event, **filters)
        return events and sorted(events, key=lambda event: -(event.time or 0))
