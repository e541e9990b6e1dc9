"""Who submitted a job. Kubernetes records no creator, so this is whatever its labels and annotations declare."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

PLATFORM_KEYS = (
    "notebooks.kubeflow.org/creator",
    "notebooks.kubeflow.org/created-by",
    "hub.jupyter.org/username",
    "opendatahub.io/username",
    "opendatahub.io/user",
    "arena.kubeflow.org/username",
    "skypilot-user",
    "workflows.argoproj.io/creator-preferred-username",
    "workflows.argoproj.io/creator-email",
    "metaflow/user",
    "metaflow/owner",
    "workflows.argoproj.io/creator",
    "execution-identity",
    "com.coder.user.username",
)
"""Each may be an annotation or a label. The first that a job has counts."""
PLAIN_KEYS = ("owner", "user")
_NOT_PEOPLE = frozenset({"argo-workflows"})


class HasLabels(Protocol):
    """A job, a pod of the present or the past, or a namespace."""

    @property
    def labels(self) -> Mapping[str, str]: ...


class Labelled(HasLabels, Protocol):
    """An object that also has those of its annotations that may name an owner."""

    @property
    def annotations(self) -> Mapping[str, str]: ...


class Namespace(Struct, frozen=True):
    """A namespace's labels, and those of its annotations that may name an owner."""

    name: str
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


def is_namespace_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", text))


class Owner(Struct, frozen=True):
    name: str
    key: str
    """The label or annotation that named them."""


def find_label(key: str, objects: Iterable[HasLabels | None]) -> str | None:
    """Return the first value of a label among a job, then its pods, then its namespace."""
    return next((item.labels[key] for item in objects if item and item.labels.get(key)), None)


def owner_keys(site_key: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (site_key, *PLATFORM_KEYS, *PLAIN_KEYS))))


def find_owner(objects: Sequence[Labelled], namespace: Labelled | None, site_key: str | None) -> Owner | None:
    """Find the owner on a job and then its pods. A namespace speaks only where they do not, or with the site's key."""
    namespaces = [namespace] if namespace else []
    return (
        (_declared([*objects, *namespaces], [site_key]) if site_key else None)
        or _declared(objects, PLATFORM_KEYS)
        or _declared(objects, PLAIN_KEYS)
        or _declared(namespaces, PLAIN_KEYS)
    )


def _declared(objects: Iterable[Labelled], keys: Sequence[str]) -> Owner | None:
    for labelled in objects:
        if not labelled.annotations and labelled.labels.keys().isdisjoint(keys):
            continue
        for key in keys:
            # A label's value may have been mangled to fit, so an annotation counts first.
            if (name := labelled.annotations.get(key) or labelled.labels.get(key)) and name not in _NOT_PEOPLE:
                return Owner(name.replace(".at.", "@") if key.endswith("/creator-email") else name, key)
    return None
