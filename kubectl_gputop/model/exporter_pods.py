"""How the pods of GPU exporters are known: by name in a series' labels, and also by label in the cluster."""

import re
from functools import lru_cache

from kubectl_gputop.model.pods import RANDOM_SUFFIX, Pod

APP_LABELS = ("app", "app.kubernetes.io/name")
APPS = {
    "nvidia-dcgm-exporter": 9400,
    "nvidia-dcgm-exporter-dra": 9400,
    "gke-managed-dcgm-exporter": 9400,
    "dcgm-exporter": 9400,
    "nvidia-gpu-exporter": 9400,
    "node-gpu-exporter": 9400,
    "gpu-exporter": 9400,
    "amdgpu-metrics-exporter": 5000,
    "device-metrics-exporter": 5000,
}
"""The name that each exporter has in its pods' names and app labels, and the port to try if a pod declares none."""

AMD_OPERATOR_APP = "metrics-exporter"
"""Other programs have this name too, so only a pod that also has the operator's `daemonset-name` label counts."""

# The DaemonSets of the AMD operator, HAMi and GKE, and exporters that a site has renamed, show in series too.
_NAME = re.compile(
    "|".join((*APPS, "(hami|gpu|nvidia)-device-plugin", rf"(dcgm|gpu|nvidia|smi|metrics)-exporter-{RANDOM_SUFFIX}$"))
)


@lru_cache(maxsize=4096)
def is_exporter_name(name: str) -> bool:
    """Tell whether a pod of this name publishes GPU series. A user's `onnx-exporter-0` does not."""
    return bool(_NAME.search(name))


def exporter_port(pod: Pod) -> int | None:
    """Return the port of the pod's page of GPU series, or None if it is not an exporter that can be read."""
    app_labels = [pod.labels.get(label, "") for label in APP_LABELS]
    if AMD_OPERATOR_APP in app_labels and "daemonset-name" in pod.labels:
        return pod.metrics_port or APPS["device-metrics-exporter"]
    for app, port in APPS.items():
        if app in pod.name or any(label.endswith(app) for label in app_labels):
            return pod.metrics_port or port
    return None
