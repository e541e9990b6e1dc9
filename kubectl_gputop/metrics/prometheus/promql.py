"""Builds PromQL that holds on Prometheus 2 and 3, Thanos, Mimir and VictoriaMetrics."""

import json
import re
from collections.abc import Iterable, Iterator

from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import EXPORTERS, ExporterSchema
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import UsageError

TAG = "gputop"
# Queries travel in the URL, since a POST through the service proxy needs a second permission,
# and nginx refuses a request line of over 8 KiB. Escaping makes a query up to half as long again.
MAX_QUERY_LENGTH = 5000

_MATCHER = re.compile(r"""\s*([A-Za-z_]\w*)\s*(=~|!~|!=|=)\s*("(?:[^"\\\n]|\\.)*"|'[^'\\\n]*'|[\w.:/-]+)\s*(?:,|$)""")


def parse_matchers(text: str) -> tuple[str, ...]:
    """The user's `cluster="a",region=~"eu.*"`, checked so that it cannot be anything but matchers."""
    inner = text.strip().removeprefix("{").removesuffix("}")
    matchers, position = [], 0
    while inner[position:].strip():
        found = _MATCHER.match(inner, position)
        if not found:
            raise UsageError(f"""--prometheus-selector takes label matchers like 'cluster="a"', not {text!r}""")
        label, operator, value = found.groups()
        matchers.append(label + operator + (value if value[0] == '"' else quote(value.strip("'"))))
        position = found.end()
    return tuple(matchers)


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def one_of(label: str, values: Iterable[str]) -> str:
    escaped = (re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", value) for value in sorted(set(values)))
    return f"{label}=~{quote('|'.join(escaped))}"


def selector(metric: str, *matchers: str) -> str:
    listed = ",".join(filter(None, matchers))
    return f"{metric}{{{listed}}}" if listed else metric


def tagged(expression: str, tag: object) -> str:
    """Marks results with their origin, as functions and aggregations drop the metric's name."""
    return f'label_replace({expression},"{TAG}","{tag}","","")'


def tags(results: Iterable[dict[str, str]]) -> set[int]:
    """The dialects in the answer to a `presence` query, given each result's labels."""
    return {int(labels[TAG]) for labels in results if labels.get(TAG, "").isdecimal()} & {*range(len(EXPORTERS))}


def grouping(dialect: ExporterSchema) -> list[str]:
    """The labels that identify a series of this dialect. Any others would only be bulk."""
    pods = [label for pair in dialect.pod_labels for name in pair for label in (name, f"exported_{name}")]
    labels = [
        *dialect.uuid_labels,
        *pods,
        "pod",
        *exporters.NODE_LABELS,
        *exporters.INDEX_LABELS,
        *exporters.CLUSTER_LABELS,
        *exporters.SHARING_LABELS,
        *exporters.COPY_LABELS,
    ]
    return list(dict.fromkeys(labels))


def in_namespace(dialect: ExporterSchema, namespace: str) -> list[str]:
    """One matcher for each label that may hold the workload's namespace."""
    return [f"{prefix}{label}={quote(namespace)}" for label, _ in dialect.pod_labels for prefix in ("", "exported_")]


def presence(positions: Iterable[int], matchers: tuple[str, ...]) -> str:
    """A result for each of these dialects that has series, tagged with its position in the table."""
    return " or ".join(
        tagged(
            f"count({selector(EXPORTERS[position].metrics[quantity], EXPORTERS[position].required, *matchers)})",
            position,
        )
        for position in positions
        for quantity in (Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED)
        if quantity in EXPORTERS[position].metrics
    )


def batches(items: Iterable[str], room: int) -> Iterator[list[str]]:
    """The items in order, in lists whose text is at most `room` long."""
    batch: list[str] = []
    length = 0
    for item in items:
        if batch and length + len(item) + 4 > room:
            yield batch
            batch, length = [], 0
        batch.append(item)
        length += len(item) + 4
    if batch:
        yield batch
