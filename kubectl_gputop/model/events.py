"""Kubernetes Events."""

from msgspec import Struct


class Event(Struct, frozen=True, kw_only=True, gc=False):
    """What a controller or a kubelet has said about an object. The API server keeps it for an hour."""

    kind: str
    name: str
    uid: str
    """This, the kind and the name are those of the object."""
    is_warning: bool
    reason: str
    message: str
    time: float | None
    """When it last happened."""
