"""What a metrics source is asked for, and what it answers."""

from collections.abc import Sequence

from msgspec import Struct

from kubectl_gputop.model.devices import Device, Metric, PodKey
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.warnings import ReportWarning

FRESH_SECONDS = 120
"""A sample counts for at least this long, and for longer where the scrape interval is long."""
MAX_SCRAPE_SECONDS = 300


class CardQuery(Struct, frozen=True):
    """Asks for one value of each physical card: the latest, or an aggregation over the last `seconds`."""

    metric: Metric
    at_least: float = 0
    """Unless the request is for `every_card`, a source may leave out the cards whose value is lower."""
    seconds: float = 0
    aggregation: Aggregation = Aggregation.MAX


class MetricNeeds(Struct, frozen=True, kw_only=True):
    """What a rule or a command needs beyond duty and memory, which are always read. Combine several with `|`."""

    latest: frozenset[Metric] = frozenset()
    recent_duty: bool = False
    cards: frozenset[CardQuery] = frozenset()

    def __or__(self, other: "MetricNeeds") -> "MetricNeeds":
        return MetricNeeds(
            latest=self.latest | other.latest,
            recent_duty=self.recent_duty or other.recent_duty,
            cards=self.cards | other.cards,
        )


SENSORS = MetricNeeds(latest=frozenset({Metric.POWER, Metric.TEMPERATURE, Metric.FAN}))


class MetricsRequest(Struct, frozen=True, kw_only=True):
    """What one read must bring. A source may return more."""

    namespace: str | None = None
    needs: MetricNeeds = MetricNeeds()
    with_memory: bool = True
    by_node: bool = False
    """The devices will be shown as a node's, not as a pod's."""
    every_card: bool = False
    """Card queries must answer for every card, so that a healthy one can be told from one without the metric."""
    only_targets: bool = False
    """Only the target pods need values. Of the namespace's other pods, it is enough to know which cards they are on."""

    @property
    def latest_metrics(self) -> list[Metric]:
        memory = (Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL) if self.with_memory else ()
        return [Metric.DUTY, *memory, *sorted(self.needs.latest)]


class Targets(Struct, frozen=True, kw_only=True):
    """Where samples are needed, for a source that has to visit each pod or node."""

    gpu_pods: Sequence[Pod] = ()
    nodes: frozenset[str] = frozenset()
    listed_pods: Sequence[Pod] = ()
    """Every pod in the namespace or cluster. The exporters may be among them."""


class DeviceSample(Struct, frozen=True, gc=False):
    """The latest sample of a device, with the pod that its series names."""

    device: Device
    pod: PodKey | None = None
    pod_uid: str | None = None
    exporter_pod: str | None = None
    cluster: str | None = None
    fresh_seconds: float = FRESH_SECONDS


class Metrics(Struct, frozen=True, kw_only=True):
    """The answer to one read of a metrics source."""

    source: str = "none"
    address: str = ""
    samples: tuple[DeviceSample, ...] = ()
    card_values: dict[Metric, dict[str, float]] = {}
    """The answers to the card queries, by card. A metric that nothing exports is absent."""
    exporters: tuple[str, ...] = ()
    pod_labels: tuple[str, ...] = ()
    history_seconds: float = 0
    """How far back the source could have samples."""
    fresh_seconds: float = FRESH_SECONDS
    """How long a new pod may have to wait for its first sample."""
    clock_offset_seconds: float = 0
    """How far the source's clock is ahead of the API server's. All times here are already the API server's."""
    covers_free_gpus: bool = True
    """Whether a GPU also has series while no pod holds it."""
    warnings: tuple[ReportWarning, ...] = ()
    error: GputopError | None = None
    """Why the read failed, if it did."""
