"""Starts informers for the kinds that the server has, and stops them together."""

import threading
from concurrent.futures import Future
from typing import Any

from kubectl_gputop.collect.informer import Informer, ListSpec, T
from kubectl_gputop.collect.thread_errors import as_cause
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.kube.api_discovery import ApiDiscovery, Resource
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.jobs import GroupKind
from kubectl_gputop.threads import spawn

KindKey = tuple[str, str]
"""An API group and a kind."""

# Every server has these, so their lists need not wait for API discovery.
BUILT_IN_OWNERS = {
    **{key: Resource(adapter.name) for key, adapter in KINDS.items() if key[0] in ("apps", "batch")},
    ("apps", "ReplicaSet"): Resource(GroupKind("apps", "ReplicaSet", "replicasets", ("rs",))),
    ("", "ReplicationController"): Resource(GroupKind("", "ReplicationController", "replicationcontrollers", ("rc",))),
}
_HEARTBEAT_SECONDS = 5.0
_REDISCOVERY_SECONDS = 20.0
_REDISCOVERY_RETRY_SECONDS = 4.0


class InformerFactory:
    """The informers of one command. With `watch`, they and API discovery stay current until `close`.

    Several views can share a factory that watches: whoever asks for the same list again gets the same informer.
    """

    def __init__(self, client: KubeClient, watch: bool = False) -> None:
        self.client, self.watch = client, watch
        self.api_discovery: ApiDiscovery | None = None
        self.discovery_error: GputopError | None = None
        """Why some kinds are not known at all."""
        self.discovery_revision = 0
        """Grows with each API discovery."""
        self._informers: list[Informer[Any]] = []
        self._watching: dict[object, Informer[Any]] = {}
        self._lock = threading.Lock()
        self._wanted_kinds: set[KindKey] = set()
        self._first_discovery: Future[None] | None = None
        self._rediscovery_error: GputopError | None = None
        self._heartbeat_error: GputopError | None = None
        self._closed = threading.Event()

    def start(self) -> None:
        with self._lock:
            if self._first_discovery:
                return
            self._first_discovery = spawn(self._discover)
        if self.watch:
            spawn(self._rediscover)
            spawn(self._send_heartbeats)

    def close(self) -> None:
        self._closed.set()

    def informer(self, spec: ListSpec[T], namespace: str | None) -> Informer[T]:
        key = spec.resource.name, namespace, spec.api_type, spec.label_selector, spec.field_selector
        with self._lock:
            if key in self._watching:
                return self._watching[key]
            informer = Informer(self.client, spec, namespace)
            if self.watch:
                self._watching[key] = informer
                informer.list_and_watch(self._closed, self._locate)
            else:
                informer.list_once()
            self._informers.append(informer)
        return informer

    def finish_discovery(self) -> None:
        """Wait for the first API discovery. Later ones run in the background."""
        if self._first_discovery:
            self._first_discovery.result()

    def resource_of(self, kind: KindKey) -> Resource | None:
        """Return the resource of a kind, or None if it is not served or not known to be."""
        self._wanted_kinds.add(kind)
        try:
            return BUILT_IN_OWNERS.get(kind) or (self.api_discovery.find(*kind) if self.api_discovery else None)
        except GputopError as error:
            self.discovery_error = error
            return None

    def stale_cause(self) -> GputopError | None:
        """Return why what the informers hold may be out of date, if it may."""
        causes = (informer.stale_cause() for informer in self._informers)
        return self._heartbeat_error or next(filter(None, causes), self._rediscovery_error)

    def awaited_resource(self) -> Resource | None:
        """Return a resource whose first list is still under way."""
        return next((informer.resource for informer in self._informers if informer.awaits_first_list), None)

    def _discover(self) -> None:
        try:
            api_discovery = ApiDiscovery(self.client.transport)
            if self.api_discovery:
                # A server before 1.27 needs a request for each group. Made here, those hold up no frame.
                for kind in self._wanted_kinds - BUILT_IN_OWNERS.keys():
                    api_discovery.find(*kind)
        except Exception as error:
            cause = as_cause(error, "API discovery")
            if self.api_discovery:
                self._rediscovery_error = cause
            else:
                self.discovery_error = cause
        else:
            self.api_discovery, self.discovery_error, self._rediscovery_error = api_discovery, None, None
        self.discovery_revision += 1

    def _rediscover(self) -> None:
        self.finish_discovery()
        while True:
            failed = self.discovery_error or self._rediscovery_error
            if self._closed.wait(_REDISCOVERY_RETRY_SECONDS if failed else _REDISCOVERY_SECONDS):
                return
            self._discover()

    def _locate(self, resource: Resource) -> Resource | None:
        """Return where a kind is served now, or None if API discovery works and lacks it. Gateways answer 404 too."""
        if not resource.name.group:
            return resource
        try:
            return ApiDiscovery(self.client.transport).find(resource.name.group, resource.name.kind)
        except Exception:
            return resource

    def _send_heartbeats(self) -> None:
        """Notice a stalled server sooner than its watches can, which look like those of a quiet cluster."""
        transport = self.client.transport
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            try:
                transport.request("/version", timeout=min(_HEARTBEAT_SECONDS, transport.timeout))
                self._heartbeat_error = None
            except Exception as error:
                # Some gateways do not pass this path on. If they refuse everything, the watches say so.
                self._heartbeat_error = None if has_status(error, 403, 404) else as_cause(error, "the heartbeat")
