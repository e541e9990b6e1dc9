"""Annotations can be large, so the decoder skips all but those that it is told of. This adds the owners' keys."""

from functools import cache
from typing import Any, TypeVar

from msgspec import defstruct, field

from kubectl_gputop.discovery.api_types import Annotations, ObjectMeta, PartialObjectMetadata
from kubectl_gputop.model.ownership import Namespace, owner_keys

T = TypeVar("T")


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


def read_namespace(namespace: PartialObjectMetadata) -> Namespace:
    meta = namespace.metadata
    return Namespace(meta.name, meta.uid, meta.labels or {}, meta.annotations.of_owners())
