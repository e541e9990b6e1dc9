"""Starts informers for the kinds that the server has, and stops them together."""

import threading
from concurrent.futures import Future

from kubectl_gputop.collect.informer import Informer, ListSpec, T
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
_HEARTBEAT_SECONDS = 5


class InformerFactory:
    """The informers of one command. With `watch`, they stay current until `close`."""

    def __init__(self, client: KubeClient, watch: bool = False) -> None:
        self.client, self.watch = client, watch
        self.api_discovery: ApiDiscovery | None = None
        self.discovery_error: GputopError | None = None
        self.heartbeat_error: GputopError | None = None
        """Why the server did not answer the last heartbeat. A stalled server's watches look like a quiet cluster's."""
        self._pending_discovery: Future[ApiDiscovery] | None = None
        self._closed = threading.Event()

    def start(self) -> None:
        self._pending_discovery = spawn(ApiDiscovery, self.client.transport)
        if self.watch:
            spawn(self._send_heartbeats)

    def close(self) -> None:
        self._closed.set()

    def informer(self, spec: ListSpec[T], namespace: str | None) -> Informer[T]:
        return Informer(self.client, spec, namespace).start(self._closed if self.watch else None)

    def finish_discovery(self) -> None:
        """Waits for API discovery. After a failure, a live view tries again."""
        if pending := self._pending_discovery:
            try:
                self.api_discovery, self.discovery_error, self._pending_discovery = pending.result(), None, None
            except GputopError as error:
                self.discovery_error = error
                self._pending_discovery = spawn(ApiDiscovery, self.client.transport) if self.watch else None

    def resource_of(self, kind: KindKey) -> Resource | None:
        """Returns None for a kind that is not served, or not known to be."""
        try:
            return BUILT_IN_OWNERS.get(kind) or (self.api_discovery.find(*kind) if self.api_discovery else None)
        except GputopError as error:
            self.discovery_error = error
            return None

    def _send_heartbeats(self) -> None:
        transport = self.client.transport
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            try:
                transport.request("/version", timeout=min(_HEARTBEAT_SECONDS, transport.timeout))
                self.heartbeat_error = None
            except GputopError as error:
                self.heartbeat_error = None if has_status(error, 403, 404) else error
