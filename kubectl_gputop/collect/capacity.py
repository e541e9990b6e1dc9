"""Lists all nodes and all bound pods, once, for the commands that ask where a pod would fit."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.discovery.capacity import BoundPodReader, SchedulerNode, SchedulerPod, fill_nodes, read_empty_node
from kubectl_gputop.discovery.nodes import NodeObject
from kubectl_gputop.discovery.owner_annotations import with_owner_annotations
from kubectl_gputop.discovery.pods import PodObject
from kubectl_gputop.kube.api_discovery import NODES, PODS, Resource
from kubectl_gputop.kube.client import KubeClient, Listing
from kubectl_gputop.model.capacity import ClusterCapacity
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn

T = TypeVar("T")
R = TypeVar("R")

_BOUND_AND_UNENDED = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class CachingClient(KubeClient):
    """Answers the lists of all nodes and pods from memory, so that the search for idle jobs does not repeat them."""

    def __init__(self, client: KubeClient) -> None:
        super().__init__(client.transport, client.context, client.namespace)
        self.objects: dict[type, Any] = {}

    def list(
        self,
        resource: Resource,
        namespace: str | None,
        item_type: type[T],
        read: Callable[[T], R],
        metadata_only: bool = False,
        **filters: str,
    ) -> Listing[R]:
        if item_type in self.objects and not namespace and not any(filters.values()):
            return Listing([read(item) for item in self.objects[item_type]])
        return super().list(resource, namespace, item_type, read, metadata_only, **filters)


class CapacityReader:
    """Reads the cluster's capacity. Afterwards `client` has the nodes and pods at hand."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups, self.client = lookups, CachingClient(lookups.client)

    def read(self) -> ClusterCapacity | None:
        """Returns None if the nodes cannot be read."""
        resources = self._lookups.resources
        pod_type = with_owner_annotations(PodObject, self._lookups.owner_key)
        pending_pods = spawn(
            self._list, PODS, SchedulerPod, BoundPodReader().read, pod_type, fieldSelector=_BOUND_AND_UNENDED
        )
        nodes = self._list(NODES, SchedulerNode, lambda node: read_empty_node(resources, node), NodeObject)
        pods = pending_pods.result()
        if nodes is None:
            return None
        if pods is None:
            return ClusterCapacity(nodes=tuple(nodes), sees_pods=False)
        return fill_nodes(nodes, filter(None, pods))

    def _list(
        self, resource: Resource, api_type: type[T], read: Callable[[T], R], cached_type: type[Any], **filters: str
    ) -> list[R] | None:
        """A list with a malformed object counts as unread, since any sum over it would be wrong."""
        decoder, cached_decoder = msgspec.json.Decoder(api_type), msgspec.json.Decoder(cached_type)

        def read_both(raw: Raw) -> tuple[R, Any]:
            return read(decoder.decode(raw)), cached_decoder.decode(raw)

        listing = self._lookups.attempt(
            f"list {resource}{' in all namespaces' if resource.namespaced else ''}",
            lambda: self._lookups.client.list(resource, None, Raw, read_both, False, **filters),
        )
        if listing is None:
            return None
        if listing.malformed:
            message = f"some {resource} are malformed: {join_truncated(listing.malformed)}."
            self._lookups.warn(ReportWarning(WarningCode.MALFORMED, message))
            return None
        self.client.objects[cached_type] = [cached for _, cached in listing.items]
        return [item for item, _ in listing.items]
