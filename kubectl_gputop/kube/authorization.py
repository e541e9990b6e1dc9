"""Asks the server who we are and what we may do, as `kubectl auth` does. Neither request stores anything."""

import json
from typing import Any

from msgspec import Struct

from kubectl_gputop.http.transport import Transport, decode_reply
from kubectl_gputop.model.errors import HttpError


class Permission(Struct, frozen=True):
    """A verb on a resource, as RBAC grants it."""

    verb: str
    resource: str
    """With any subresource, as in `services/proxy`."""
    namespace: str | None = None
    group: str = ""
    name: str = ""

    @property
    def qualified(self) -> str:
        return f"{self.resource}.{self.group}".rstrip(".")


def get_json(transport: Transport, path: str, body: object = None) -> dict[str, Any]:
    encoded_body = None if body is None else json.dumps(body).encode()
    content = transport.request(path, headers={"Content-Type": "application/json"}, body=encoded_body)
    return decode_reply(transport, content, dict[str, Any], "a Kubernetes reply")


def is_allowed(transport: Transport, permission: Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = {
        "verb": permission.verb,
        "group": permission.group,
        "resource": resource,
        "subresource": subresource,
        "namespace": permission.namespace or "",
        "name": permission.name,
    }
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = get_json(transport, path, {"spec": {"resourceAttributes": attributes}})
    return bool(review.get("status", {}).get("allowed"))


def user_name(transport: Transport) -> str | None:
    """Return the name that the server knows us by. Servers before 1.28 cannot tell, which gives None."""
    try:
        review = get_json(transport, "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    except HttpError as error:
        if error.status not in (403, 404):
            raise
        return None
    name: str | None = review.get("status", {}).get("userInfo", {}).get("username")
    return name
