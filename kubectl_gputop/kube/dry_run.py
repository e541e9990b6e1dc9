"""Sends an object through the API server's admission with `dryRun=All`, which stores nothing."""

import json
from typing import Any

from kubectl_gputop.http.transport import Transport, decode_reply
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.lookups import DryRun
from kubectl_gputop.model.masking import first_line

# kubectl asks for strict validation too, so an unknown field is refused.
_PARAMS = {"dryRun": "All", "fieldValidation": "Strict"}
_NOT_ABOUT_THE_OBJECT = ("cannot create resource", "cannot impersonate", "does not support dry run")


def create_dry(transport: Transport, resource: Resource, namespace: str, manifest: dict[str, Any]) -> DryRun:
    headers, body = {"Content-Type": "application/json"}, json.dumps(manifest, default=str).encode()
    try:
        content = transport.request(resource.path(namespace), _PARAMS, headers, body=body)
        return DryRun(stored=decode_reply(transport, content, dict[str, Any], "a Kubernetes object"))
    except GputopError as error:
        words = first_line(str(error).partition(f"{transport.address} answered ")[2].partition(": ")[2] or str(error))
        is_verdict = has_status(error, 400, 403, 404, 409, 413, 422) or "denied the request" in words
        if is_verdict and not any(text in words for text in _NOT_ABOUT_THE_OBJECT):
            return DryRun(refusal=words)
        lacks_right = "cannot create resource" in words
        return DryRun(failure=f"you may not create {resource} in namespace {namespace}" if lacks_right else words)
