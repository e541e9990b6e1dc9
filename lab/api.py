"""Puts objects, with their status, into a real API server."""

import contextlib
import copy
import json
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import urllib3

from kubectl_gputop.demo.objects import plural
from lab.processes import wait_for

Json = dict[str, Any]
_CLUSTER_SCOPED = ("ResourceFlavor", "Cohort", "Topology", "AdmissionCheck", "WorkloadPriorityClass", "Queue")
_MERGE = "application/merge-patch+json"


class Api:
    def __init__(self, url: str, authority: Path, token: str) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(authority)
        self._pool = urllib3.connection_from_url(url, ssl_context=context, maxsize=8, timeout=60, retries=2)
        self._token = token
        self._resources: dict[tuple[str, str], Json] = {}
        self._namespaces = {"default"}
        self._uids: dict[str, str] = {}
        self._created: list[str] = []

    def call(self, method: str, path: str, body: Any = None, allow: Iterable[int] = ()) -> Json:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": _MERGE if method == "PATCH" else "application/json",
        }
        sent = None if body is None else json.dumps(body)
        reply = self._pool.urlopen(method, path, body=sent, headers=headers)
        if reply.status >= 300 and reply.status not in allow:
            raise RuntimeError(f"{method} {path}: {reply.status} {reply.data[:600]!r}")
        return json.loads(reply.data) if reply.data.startswith(b"{") else {}

    def ready(self) -> bool:
        with contextlib.suppress(RuntimeError, urllib3.exceptions.HTTPError):
            self.call("GET", "/readyz")
            return True
        return False

    def _resource(self, api_version: str, kind: str) -> Json | None:
        if (api_version, kind) not in self._resources:
            listed = self.call("GET", _root(api_version), allow=[404]).get("resources", [])
            self._resources |= {
                (api_version, resource["kind"]): resource for resource in listed if "/" not in resource["name"]
            }
        return self._resources.get((api_version, kind))

    def collection(self, manifest: Json) -> str:
        resource = wait_for(
            lambda: self._resource(manifest["apiVersion"], manifest["kind"]), f"the kind {manifest['kind']}", 20
        )
        scope = f"/namespaces/{manifest['metadata'].get('namespace', 'default')}" if resource["namespaced"] else ""
        return f"{_root(manifest['apiVersion'])}{scope}/{resource['name']}"

    def path(self, manifest: Json) -> str:
        return f"{self.collection(manifest)}/{manifest['metadata']['name']}"

    def create(self, *objects: Json, keep: bool = False) -> list[Json]:
        """Owners come before what they own. Unless kept, `clear` deletes them."""
        return [self._create(copy.deepcopy(manifest), keep) for manifest in objects]

    def _create(self, manifest: Json, keep: bool) -> Json:
        meta = manifest["metadata"]
        namespace = meta["name"] if manifest["kind"] == "Namespace" else meta.get("namespace", "default")
        if namespace not in self._namespaces:
            self.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}}, allow=[409])
            self._namespaces.add(namespace)
        if manifest["kind"] == "Namespace":
            return manifest
        original_uid = meta.pop("uid", None)
        for reference in (*meta.get("ownerReferences", ()), manifest.get("involvedObject", {})):
            if "uid" in reference:
                reference["uid"] = self._uids.get(reference["uid"], reference["uid"])
        created = self.call("POST", self.collection(manifest), manifest)
        self._uids[original_uid] = created["metadata"]["uid"]
        if not keep:
            self._created.append(self.path(created))
        if manifest.get("status") and manifest["status"] != created.get("status") and manifest["kind"] != "Node":
            created = self.set_status(created, manifest["status"])
        return created

    def set_status(self, manifest: Json, status: Json) -> Json:
        patched = self.call("PATCH", f"{self.path(manifest)}/status", {"status": status}, allow=[404])
        return (
            patched
            if "metadata" in patched and patched["kind"] != "Status"
            else self.patch(manifest, {"status": status})
        )

    def patch(self, manifest: Json, change: Json) -> Json:
        return self.call("PATCH", self.path(manifest), change)

    def delete(self, manifest: Json | str) -> None:
        path = manifest if isinstance(manifest, str) else self.path(manifest)
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        if self.call("DELETE", path, options, allow=[404]).get("metadata", {}).get("finalizers"):
            self.call("PATCH", path, {"metadata": {"finalizers": None}}, allow=[404])

    def clear(self) -> None:
        while self._created:
            self.delete(self._created.pop())

    def define(self, *kinds: tuple[str, str]) -> None:
        """CRDs without a schema, each given as its API version and kind."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for api_version, kind in kinds:
            group, version = api_version.split("/")
            spec = {
                "group": group,
                "scope": "Cluster" if kind.startswith("Cluster") or kind in _CLUSTER_SCOPED else "Namespaced",
                "names": {"kind": kind, "plural": plural(kind)},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            }
            definition = {"metadata": {"name": f"{plural(kind)}.{group}"}, "spec": spec}
            self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition, allow=[409])


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
