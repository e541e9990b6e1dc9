"""Relates Prometheus's clock to the API server's. Either may differ from the other, and from this machine's."""

import math
import time
from collections.abc import Callable

from kubectl_gputop.http.transport import CLOCK_NOISE_SECONDS, steady_skew
from kubectl_gputop.metrics.prometheus.client import PrometheusClient


class PrometheusClock:
    """Prometheus is queried in its own time, and everything above the source works in the API server's."""

    def __init__(self, client: PrometheusClient, api_server_now: Callable[[], float]) -> None:
        self._client, self._api_server_now = client, api_server_now
        self._local_skew = steady_skew(0, api_server_now() - time.time())
        self.offset_seconds = 0.0
        """How far Prometheus is ahead of the API server. It is steady, so that a sample keeps its time."""

    def now(self) -> float:
        """Return the time by Prometheus's clock."""
        return time.time() + self._local_skew

    def synchronize(self) -> bool:
        """Ask Prometheus for the time, and tell whether `now` was wrong until then."""
        sent = self.now()
        # The Date header would not do, since a gateway in front of Prometheus may set its own.
        answers = [sample.value for sample in self._client.instant("vector(time())") if math.isfinite(sample.value)]
        received = self.now()
        if not answers or sent - CLOCK_NOISE_SECONDS < answers[0] < received + CLOCK_NOISE_SECONDS:
            return False
        self._local_skew += answers[0] - (sent + received) / 2
        return True

    def update_offset(self) -> None:
        """Compare the two clocks. The API server's is unknown until it has answered a request."""
        self.offset_seconds = steady_skew(self.offset_seconds, self.now() - self._api_server_now())
