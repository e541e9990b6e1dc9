"""Finds out which kinds a server serves. It uses API discovery, which every user may read."""

import threading
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from kubectl_gputop.http.transport import Transport, decode_reply
from kubectl_gputop.model.errors import HttpError
from kubectl_gputop.model.jobs import POD, GroupKind

_DISCOVERY_LIST = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_AGGREGATED = f"{_DISCOVERY_LIST.format('v2')},{_DISCOVERY_LIST.format('v2beta1')},application/json"


def segment(name: str) -> str:
    """Escape a name, so that it stays one segment of a URL path."""
    return quote(name, safe=":") if name.strip(".") else name.replace(".", "%252E")


class Resource(Struct, frozen=True):
    """A kind in one API version, which is enough to build its URL."""

    name: GroupKind
    version: str = "v1"
    namespaced: bool = True

    def __str__(self) -> str:
        return f"{self.name.plural}.{self.name.group}".rstrip(".")

    def path(self, namespace: str | None) -> str:
        root = f"/apis/{segment(self.name.group)}" if self.name.group else "/api"
        scope = f"/namespaces/{segment(namespace)}" if namespace and self.namespaced else ""
        return f"{root}/{segment(self.version)}{scope}/{segment(self.name.plural)}"


PODS = Resource(POD)
NODES = Resource(GroupKind("", "Node", "nodes", ("no",)), namespaced=False)
SERVICES = Resource(GroupKind("", "Service", "services", ("svc",)))
NAMESPACES = Resource(GroupKind("", "Namespace", "namespaces", ("ns",)), namespaced=False)


class _NameAndKind(Struct):
    name: str = ""
    kind: str = ""


class _ApiResource(Struct, rename="camel"):
    """A resource in either format: aggregated (`resource`, `scope`), or that of servers before 1.27."""

    resource: str = ""
    response_kind: _NameAndKind | None = None
    scope: str = ""
    name: str = ""
    kind: str = ""
    namespaced: bool = False
    short_names: list[str] | None = None

    def to_resource(self, group: str, version: str) -> Resource:
        kind = self.response_kind.kind if self.response_kind else self.kind
        name = GroupKind(group, kind, self.resource or self.name, tuple(self.short_names or ()))
        return Resource(name, version, self.namespaced or self.scope == "Namespaced")


class _ApiVersion(Struct):
    version: str = ""
    resources: list[_ApiResource] | None = None


class _ApiGroup(Struct):
    versions: list[_ApiVersion] = []
    name: str = ""
    metadata: _NameAndKind | None = None


class _ApiGroups(Struct):
    # Without this check, any JSON object would pass for a server without kinds.
    kind: Literal["APIGroupDiscoveryList", "APIGroupList"]
    items: list[_ApiGroup] = []
    groups: list[_ApiGroup] = []


class ApiDiscovery:
    """The groups and resources that one server serves. The constructor fetches the list of groups."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        content = transport.request("/apis", headers={"Accept": _AGGREGATED})
        reply = decode_reply(transport, content, _ApiGroups, "a list of Kubernetes APIs")
        self._aggregated = bool(reply.items)
        self._versions = {
            group.metadata.name if group.metadata else group.name: group.versions
            for group in reply.items or reply.groups
        }

    def has_group(self, group: str) -> bool:
        return group in self._versions

    def find(self, group: str, kind: str) -> Resource | None:
        """Return the kind in the most preferred version that serves it."""
        return next((resource for resource in self._resources(group) if resource.name.kind == kind), None)

    def knows(self, spelling: str) -> bool:
        """Tell whether any kind is spelled so. Old servers would need a request for each group, and are not asked."""
        resources = (resource for group in self._versions for resource in self._resources(group))
        return self._aggregated and any(resource.name.matches(spelling) for resource in resources)

    def _resources(self, group: str) -> list[Resource]:
        return [
            entry.to_resource(group, version.version)
            for version in self._versions.get(group, ())
            for entry in self._entries(group, version)
            if "/" not in entry.name
        ]

    def _entries(self, group: str, version: _ApiVersion) -> list[_ApiResource]:
        with self._lock:
            if version.resources is None and not self._aggregated:
                try:
                    content = self._transport.request(f"/apis/{segment(group)}/{segment(version.version)}")
                    reply = decode_reply(self._transport, content, _ApiVersion, "a list of resources")
                    version.resources = reply.resources or []
                except HttpError as error:
                    if error.status != 404:
                        raise
                    version.resources = []
            return version.resources or []
