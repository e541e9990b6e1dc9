"""Simulates an API server in memory, which the real client lists and watches."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from kubectl_gputop.demo.containers import simulated_exec
from kubectl_gputop.demo.objects import plural
from kubectl_gputop.demo.scenario import Scenario
from kubectl_gputop.discovery.api_types import Json
from kubectl_gputop.http.transport import MAX_REPLY_BYTES, Pairs, Peek
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.errors import HttpError
from kubectl_gputop.model.lookups import ExecResult


class SimulatedApi:
    """A `Transport` that answers from the objects that a function returns."""

    address = "simulated"
    timeout = 30.0

    def __init__(self, objects: Callable[[], Sequence[Json]], logs: Mapping[PodKey, str] | None = None) -> None:
        self._objects, self._logs = objects, logs or {}

    def now(self) -> float:
        return time.time()

    def request(
        self,
        path: str,
        params: Pairs | None = None,
        headers: Pairs | None = None,
        *,
        body: bytes | None = None,
        timeout: float | None = None,
        max_bytes: int = MAX_REPLY_BYTES,
        peek: Peek | None = None,
    ) -> bytes:
        if log := re.fullmatch(r"/api/v1/namespaces/([^/]+)/pods/([^/]+)/log", path):
            return self._logs.get((log[1], log[2]), "").encode()
        if body and "dryRun" in (params or ()):
            return body
        if path == "/apis":
            reply = self._discovery()
        elif path == "/version":
            reply = {"gitVersion": "(simulated)"}
        elif body is not None:
            reply = {"status": {"allowed": True}}
        elif "/proxy" in path:
            raise HttpError(404, "nothing listens in a simulated cluster")
        elif re.fullmatch(r"/api/v1/namespaces/[^/]+", path):
            reply = {"metadata": {"name": path.rpartition("/")[2]}}
        else:
            reply = {"metadata": {"resourceVersion": "1"}, "items": self._matching(path)}
        return json.dumps(reply).encode()

    def lines(self, path: str, params: Pairs, headers: Pairs, silence_seconds: float) -> Iterator[bytes]:
        known: dict[str, Json] = {}
        yield b""
        while True:
            current = {resource["metadata"]["uid"]: resource for resource in self._matching(path)}
            events = [("MODIFIED", resource) for uid, resource in current.items() if known.get(uid) != resource]
            events += [("DELETED", resource) for uid, resource in known.items() if uid not in current]
            for kind, resource in events:
                yield json.dumps({"type": kind, "object": resource}).encode()
            known = current
            time.sleep(1)
            yield b'{"type": "BOOKMARK", "object": {}}'

    def _matching(self, path: str) -> list[Json]:
        root, _, scoped = path.partition("/namespaces/")
        prefix, _, collection = path.rpartition("/")
        version = (root if scoped else prefix).split("/", 2)[2]
        return [
            resource
            for resource in self._objects()
            if (resource["apiVersion"], plural(resource["kind"])) == (version, collection)
            and (not scoped or resource["metadata"].get("namespace") == scoped.partition("/")[0])
        ]

    def _discovery(self) -> Json:
        groups: dict[str, dict[str, dict[str, Json]]] = {}
        for resource in self._objects():
            group, _, version = resource["apiVersion"].rpartition("/")
            scope = "Namespaced" if "namespace" in resource["metadata"] else "Cluster"
            entry = {"resource": plural(resource["kind"]), "responseKind": {"kind": resource["kind"]}, "scope": scope}
            groups.setdefault(group, {}).setdefault(version, {})[resource["kind"]] = entry
        items = [
            {
                "metadata": {"name": group},
                "versions": [{"version": name, "resources": list(kinds.values())} for name, kinds in versions.items()],
            }
            for group, versions in groups.items()
        ]
        return {"kind": "APIGroupDiscoveryList", "items": items}


class _DemoClient(KubeClient):
    def execute(self, pod: PodKey, container: str | None, command: Sequence[str]) -> ExecResult:
        return simulated_exec(Scenario.at(int(time.time())), pod, command)


def demo_cluster() -> KubeClient:
    api = SimulatedApi(lambda: Scenario.at(int(time.time())).objects, Scenario.at(int(time.time())).logs)
    return _DemoClient(api, "demo", "default")
