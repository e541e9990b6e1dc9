"""Declares the fields that we read from Kubernetes objects. The decoder skips all others unparsed."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, TypeVar

from msgspec import Struct, defstruct, field
from msgspec.structs import astuple

from kubectl_gputop.model.masking import first_line
from kubectl_gputop.model.ownership import owner_keys
from kubectl_gputop.model.pods import OwnerRef, StopReason
from kubectl_gputop.model.selectors import Requirement, Selector

T = TypeVar("T")
Json = dict[str, Any]
Quantities = dict[str, str | int | float]
UNREADABLE = (AttributeError, IndexError, KeyError, TypeError, ValueError, ArithmeticError)
"""What reading a spec of the wrong shape raises. CRDs without a schema accept anything."""
_NOTHING_IGNORED: frozenset[str] = frozenset()


class ApiStruct(Struct, rename="camel", gc=False, frozen=True):
    """The base of all API types. Their fields are spelled in camel case on the wire."""


class Annotations(ApiStruct, frozen=True):
    """The annotations that we read. Others can be large, so they are never decoded."""

    ignore: str = field(default="", name="gputop/ignore")
    gpu_fraction: str | float = field(default="", name="gpu-fraction")
    gpu_memory: str | float = field(default="", name="gpu-memory")
    fraction_devices: str | int = field(default="1", name="gpu-fraction-num-devices")
    completion_index: str = field(default="", name="batch.kubernetes.io/job-completion-index")
    volcano_group: str = field(default="", name="scheduling.k8s.io/group-name")
    kai_group: str = field(default="", name="pod-group-name")
    placeholder: str = field(default="", name="yunikorn.apache.org/placeholder")
    internal_placeholder: str = field(default="", name="internal.yunikorn.apache.org/placeholder")
    scale_down_disabled: str | None = field(default=None, name="cluster-autoscaler.kubernetes.io/scale-down-disabled")
    stopped: str | None = field(default=None, name="kubeflow-resource-stopped")
    hami_devices: str | None = field(default=None, name="hami.io/node-nvidia-register")
    hami_allocation: str = field(default="", name="hami.io/vgpu-devices-allocated")
    volcano_devices: str | None = field(default=None, name="volcano.sh/node-vgpu-register")
    networks: str = field(default="", name="k8s.v1.cni.cncf.io/networks")
    gke_interfaces: str = field(default="", name="networking.gke.io/interfaces")
    volcano_allocation: str = field(default="", name="volcano.sh/vgpu-ids-new")
    owner_keys: ClassVar[tuple[str, ...]] = ()
    """A subclass from `with_owner_annotations` has these keys as its last fields."""

    def of_owners(self) -> dict[str, str]:
        values = astuple(self)[-len(self.owner_keys) :] if self.owner_keys else ()
        return {key: value for key, value in zip(self.owner_keys, values, strict=True) if value} if any(values) else {}


class OwnerReference(ApiStruct, frozen=True):
    kind: str
    name: str
    api_version: str = ""
    uid: str = ""
    controller: bool | None = None


class ObjectMeta(ApiStruct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: Annotations = Annotations()
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    def controller(self) -> OwnerRef | None:
        for owner in self.owner_references:
            if owner.controller:
                return OwnerRef(owner.api_version.rpartition("/")[0], owner.kind, owner.name, owner.uid)
        return None

    def ignored(self) -> frozenset[str]:
        annotation = self.annotations.ignore
        return frozenset(annotation.replace(",", " ").split()) if annotation else _NOTHING_IGNORED


class Condition(ApiStruct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    last_transition_time: datetime | None = None

    def as_stop_reason(self, subject: ObjectMeta) -> StopReason:
        time = seconds(self.last_transition_time or subject.creation_timestamp) or 0
        message = first_line(self.message or "")
        return StopReason(condition=self.type, reason=self.reason or "", message=message, time=time)


class SelectorTerm(ApiStruct, frozen=True):
    match_expressions: tuple[Requirement, ...] | None = None
    match_fields: tuple[Requirement, ...] | None = None
    match_labels: dict[str, str] | None = None

    def of_labels(self) -> Selector:
        equalities = (Requirement(key, "In", (value,)) for key, value in (self.match_labels or {}).items())
        return Selector((*equalities, *(self.match_expressions or ())))


class Resources(ApiStruct, frozen=True):
    limits: Quantities | None = None
    requests: Quantities | None = None


class ContainerPort(ApiStruct, frozen=True):
    container_port: int = 0
    host_port: int = 0
    name: str = ""


class SecurityContext(ApiStruct, frozen=True):
    privileged: bool | None = None


class Container(ApiStruct, frozen=True):
    name: str = ""
    security_context: SecurityContext | None = None
    resources: Resources | None = None
    restart_policy: str | None = None
    ports: tuple[ContainerPort, ...] | None = None

    @property
    def is_sidecar(self) -> bool:
        return self.restart_policy == "Always"


class PodClaim(ApiStruct, frozen=True):
    """A pod's reference to a DRA claim, in its spec or its status."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class SchedulingGroup(ApiStruct, frozen=True):
    pod_group_name: str | None = None


class PodSpec(ApiStruct, frozen=True):
    scheduling_group: SchedulingGroup | None = None
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] | None = None
    resource_claims: tuple[PodClaim, ...] | None = None
    node_name: str | None = None
    resources: Resources | None = None
    host_network: bool | None = None


class Unstructured(ApiStruct, frozen=True):
    """An object of any kind, whose spec and status the kind's adapter interprets."""

    metadata: ObjectMeta = ObjectMeta()
    spec: Json = {}
    status: Json | None = None


class PartialObjectMetadata(ApiStruct, frozen=True):
    metadata: ObjectMeta


@cache
def _metadata_type(site_key: str | None) -> Any:
    keys = tuple(key for key in owner_keys(site_key) if key not in Annotations.__struct_encode_fields__)
    fields = [(f"owner{position}", str, field(default="", name=key)) for position, key in enumerate(keys)]
    annotations = defstruct("Annotations", fields, bases=(Annotations,), namespace={"owner_keys": keys})
    return defstruct("ObjectMeta", [("annotations", annotations, annotations())], bases=(ObjectMeta,))


@cache
def with_owner_annotations(api_type: type[T], site_key: str | None) -> Any:
    """Return the API type with metadata whose `annotations.of_owners()` has those keys."""
    return defstruct(api_type.__name__, [("metadata", _metadata_type(site_key))], bases=(api_type,))


def strictly(read: Callable[[Any], T]) -> Callable[[Any], T]:
    """Return a reader that raises ValueError for a spec of the wrong shape, so that its object counts as malformed."""

    def read_strictly(api_object: Any) -> T:
        try:
            return read(api_object)
        except UNREADABLE as error:
            raise ValueError(error) from error

    return read_strictly


def kind_of(manifest: Json) -> tuple[str, str]:
    """Return an object's API group and kind."""
    return str(manifest.get("apiVersion", "")).rpartition("/")[0], str(manifest.get("kind"))


def seconds(timestamp: datetime | None) -> float | None:
    return timestamp.timestamp() if timestamp else None


def dig(value: Any, *path: str, default: Any = None) -> Any:
    for key in path:
        if not isinstance(value, dict):
            return default
        value = value.get(key)
    return default if value is None else value
