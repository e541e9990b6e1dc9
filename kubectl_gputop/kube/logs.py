"""Reads the end of a container's log."""

from typing import NamedTuple

from kubectl_gputop.kube.api_discovery import PODS, segment
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.units import MIB

LIMIT_BYTES = 4 * MIB
# The kubelet applies limitBytes from the start of the tail, so a tail that is too large loses its last lines. It counts
# the runtime's records as lines, and those of a progress bar have 16 KiB each, so 240 of them are within the limit.
_TAIL_LINES = (1500, 240, 20)


class LogTail(NamedTuple):
    """The end of a log. Each line starts with the kubelet's timestamp."""

    text: str
    shortened: bool
    """The limit in bytes was reached, so there are fewer lines than usual."""
    has_end: bool


def read_tail(client: KubeClient, namespace: str, pod: str, container: str | None, previous: bool) -> LogTail:
    path = f"{PODS.path(namespace)}/{segment(pod)}/log"
    params = {"timestamps": "true", "limitBytes": str(LIMIT_BYTES)}
    params |= {"container": container} if container else {}
    params |= {"previous": "true"} if previous else {}
    for lines in _TAIL_LINES:
        content = client.transport.request(
            path, {**params, "tailLines": str(lines)}, {"Accept": "*/*"}, max_bytes=2 * LIMIT_BYTES
        )
        if len(content) < LIMIT_BYTES:
            return LogTail(content.decode(errors="replace"), shortened=lines != _TAIL_LINES[0], has_end=True)
    return LogTail("", shortened=True, has_end=False)
