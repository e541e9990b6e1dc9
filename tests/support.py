"""What the tests of all kinds build their cases from."""

import os
import time
from datetime import datetime
from pathlib import Path

import pytest

from kubectl_gputop.demo import objects
from lab.series import Line

ROOT = Path(__file__).resolve().parent.parent
MIB = 2**20
MINUTE, HOUR, DAY = 60, 3600, 86400
PREFIX = "DCGM_FI_DEV_"
UTIL, USED, FREE, POWER = (PREFIX + name for name in ("GPU_UTIL", "FB_USED", "FB_FREE", "POWER_USAGE"))
TEMP, XID, ENGINE = PREFIX + "GPU_TEMP", PREFIX + "XID_ERRORS", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
ACTIVITY = PREFIX + "MEM_COPY_UTIL"


def ago(seconds):
    return time.time() - seconds


def seconds_since(stamp):
    return time.time() - datetime.fromisoformat(stamp).timestamp()


def pod(path, gpus, node="n1", age=DAY, **more):
    return objects.pod(path, gpus, node, ago(age), **more)


def node(name="n1", gpus=8, age=30 * DAY, labels=None, **more):
    manifest = objects.node(name, gpus, ago(age), **more)
    manifest["metadata"]["labels"] |= labels or {}
    return manifest


def pytorch(path, gpus, nodes, age=DAY, **more):
    return objects.pytorch_job(path, gpus, nodes, ago(age), **more)


def custom(api_version, kind, path, spec=None, status=None, **meta):
    return objects.make(
        api_version, kind, path, ago(DAY), spec=spec or {}, **({"status": status} if status else {}), **meta
    )


def waiting(manifest, reason, phase="Pending"):
    """The pod with its container waiting."""
    manifest["status"]["phase"] = phase
    manifest["status"]["containerStatuses"][0] |= {
        "ready": False,
        "state": {"waiting": {"reason": reason, "message": "back-off"}},
    }
    return manifest


def labels_of(holder=None, index=0, host="n1", **more):
    namespace, _, name = (holder or "").partition("/")
    tenant = {"namespace": namespace, "pod": name, "container": "main"} if holder else {}
    identity = {
        "gpu": str(index),
        "UUID": f"GPU-{host}-{index}",
        "Hostname": host,
        "modelName": "NVIDIA H100 80GB HBM3",
    }
    return {key: value for key, value in (identity | tenant | more).items() if value is not None}


def gpu(holder=None, index=0, host="n1", duty=90, used=60000, free=20000, power=500, temp=60, extra=None, **labels):
    """One device's series under dcgm-exporter's names before 4.9."""
    values = {UTIL: duty, USED: used, FREE: free, POWER: power, TEMP: temp, **(extra or {})}
    return [Line(metric, labels_of(holder, index, host, **labels), v) for metric, v in values.items() if v is not None]


def gpus(holder, count, host="n1", first=0, **values):
    return [line for index in range(first, first + count) for line in gpu(holder, index, host, **values)]


def until(seconds_ago, before, after):
    """A value that changed at some time."""
    return lambda ago: before if ago > seconds_ago else after


def pick(item, *keys):
    return tuple(item[key] for key in keys)


def conformance_data(folder):
    """Return a folder of upstream samples. They are not in the repository, so without them a test skips, even in CI."""
    root = os.environ.get("GPUTOP_CONFORMANCE_DATA")
    if not root or not Path(root, folder).is_dir():
        pytest.skip(f"GPUTOP_CONFORMANCE_DATA does not name a folder with {folder}/")
    return Path(root, folder).resolve()
