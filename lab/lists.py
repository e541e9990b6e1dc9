"""Loads objects that were saved from another cluster into an API server that runs no controllers."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lab.api import Api, Json

_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TIME = re.compile(r'"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?Z"')
_SET_BY_THE_SERVER = ("resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_LAST_KINDS = ("Pod", "Workload", "Event")


def load_file(api: Api, path: Path) -> None:
    """Load a List whose annotation `capturedAt` says when it was saved."""
    saved = json.loads(path.read_text())
    captured_at = datetime.fromisoformat(saved["metadata"]["annotations"]["capturedAt"])
    load_objects(api, saved["items"], time.time() - captured_at.timestamp())


def load_objects(api: Api, objects: Iterable[Json], shift_seconds: float) -> dict[str, str]:
    """Create the objects with their statuses, new uids and later times, and return the uids by the old ones."""
    objects = [json.loads(_shifted(json.dumps(manifest), shift_seconds)) for manifest in objects]
    api.define(*{(manifest["apiVersion"], manifest["kind"]) for manifest in objects if _is_custom(manifest)})
    uids: dict[str, str] = {}

    def with_new_uids(value: Json) -> Json:
        return json.loads(_UID.sub(lambda uid: uids.get(uid[0], uid[0]), json.dumps(value)))

    created, queued_at = [], None
    for manifest in _owners_first(objects):
        meta = manifest["metadata"]
        if manifest["kind"] == "Workload" and "admission" not in manifest.get("status", {}):
            # The server dates each object anew, to the second, and that date orders a queue.
            if queued_at not in (None, meta["creationTimestamp"]):
                time.sleep(1.01 - time.time() % 1)
            queued_at = meta["creationTimestamp"]
        (stored,) = api.create(_as_new(with_new_uids(manifest)))
        uids[meta.get("uid")] = stored["metadata"].get("uid")
        created.append((manifest, stored))
    for manifest, stored in created:  # A status may name an object that came later.
        _finish(api, with_new_uids(manifest), stored)
    return uids


def _finish(api: Api, manifest: Json, stored: Json) -> None:
    if manifest["kind"] == "Namespace":
        api.patch(stored, {"metadata": {key: manifest["metadata"].get(key, {}) for key in ("labels", "annotations")}})
    elif manifest.get("status") and manifest["kind"] != "Node":
        api.set_status(stored, manifest["status"])
    if "deletionTimestamp" in manifest["metadata"]:
        api.call("DELETE", api.path(stored))


def _is_custom(manifest: Json) -> bool:
    group = manifest["apiVersion"].rpartition("/")[0]
    return "." in group and not group.endswith(".k8s.io")


def _shifted(text: str, seconds: float) -> str:
    def shift(stamp: re.Match[str]) -> str:
        later = datetime.fromisoformat(stamp[1]).replace(tzinfo=UTC) + timedelta(seconds=int(seconds))
        return f'"{later:%Y-%m-%dT%H:%M:%S}{stamp[2] or ""}Z"'

    return _TIME.sub(shift, text)


def _owners_first(objects: list[Json]) -> Iterator[Json]:
    by_uid = {manifest["metadata"].get("uid"): manifest for manifest in objects}

    def depth(manifest: Json) -> int:
        owners = (by_uid.get(owner["uid"]) for owner in manifest["metadata"].get("ownerReferences", ()))
        return 1 + max(map(depth, filter(None, owners)), default=0)

    def order(manifest: Json) -> tuple[int, int, str]:
        kind, created_at = manifest["kind"], manifest["metadata"].get("creationTimestamp") or ""
        return (1 + _LAST_KINDS.index(kind), 0, created_at) if kind in _LAST_KINDS else (0, depth(manifest), created_at)

    return iter(sorted(objects, key=order))


def _as_new(manifest: Json) -> Json:
    meta, kind = manifest["metadata"], manifest["kind"]
    meta["finalizers"] = ["gputop/lab"] if "deletionTimestamp" in meta else []
    for key in _SET_BY_THE_SERVER:
        meta.pop(key, None)
    if (manifest["apiVersion"], kind) == ("batch/v1", "Job") and "selector" in manifest["spec"]:
        manifest["spec"]["manualSelector"] = True
    if kind == "Pod":  # The server sets it from the pod's class, and refuses another value.
        manifest["spec"].pop("priority", None)
    if kind == "Event" and manifest.get("eventTime"):
        manifest.setdefault("reportingInstance", "lab")
    return manifest if kind == "Node" else {key: value for key, value in manifest.items() if key != "status"}
