"""doctor's step on kube-state-metrics, which lets `usage` know the owners of deleted pods."""

from kubectl_gputop.commands.doctor.report import Step
from kubectl_gputop.metrics.prometheus.connection import PrometheusConnection
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.ownership import PLAIN_KEYS, PLATFORM_KEYS

KUBE_STATE_METRICS = "kube-state-metrics"


def kube_state_step(connection: PrometheusConnection) -> Step:
    """It is optional, so this step never fails."""
    try:
        is_scraped = connection.has_series("kube_pod_owner") or connection.has_series("kube_pod_info")
    except GputopError as error:
        state = f"cannot tell whether it is scraped ({error})"
    else:
        state = "scraped" if is_scraped else "not scraped, so `usage` relies on the exporter's pod labels"
    keys, plain_keys = ",".join((*PLATFORM_KEYS, *PLAIN_KEYS)), ",".join(PLAIN_KEYS)
    flags = (
        f"'--metric-labels-allowlist=pods=[{keys}],namespaces=[{plain_keys}]' "
        f"'--metric-annotations-allowlist=pods=[{keys}]'"
    )
    return Step(
        KUBE_STATE_METRICS,
        True,
        f"{state}. To keep the owners of deleted pods, it needs the flags that -o yaml shows",
        f"Run kube-state-metrics with {flags}, and add the keys that you give to --by label= and --owner-key.",
    )
