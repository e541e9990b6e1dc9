"""Builds PromQL that holds on Prometheus 2 and 3, Thanos, Mimir and VictoriaMetrics."""

import json
import re
from collections.abc import Iterable, Iterator

from kubectl_gputop.metrics.exporters import EXPORTERS, ExporterSchema
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS

TAG = "gputop"
# Queries travel in the URL, since a POST through the service proxy needs a second permission,
# and nginx refuses a request line of over 8 KiB. Escaping makes a query up to half as long again.
MAX_QUERY_LENGTH = 5000
LOOKBACK_SECONDS = 300
"""By default, an instant query does not see a sample that is older than this."""
MAX_FRESH_SECONDS = 2 * MAX_SCRAPE_SECONDS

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


def present_schemas(results: Iterable[dict[str, str]]) -> set[ExporterSchema]:
    """The exporters in the answer to a `presence` query, given the labels of each result."""
    tags = {labels.get(TAG) for labels in results}
    return {schema for schema in EXPORTERS if str(EXPORTERS.index(schema)) in tags}


def in_namespace(schema: ExporterSchema, namespace: str) -> list[str]:
    """One matcher for each label that may hold the workload's namespace."""
    return [f"{prefix}{label}={quote(namespace)}" for label, _ in schema.pod_labels for prefix in ("", "exported_")]


def sample_counts(schema: ExporterSchema, metric: Metric, matchers: Iterable[str], seconds: float) -> str:
    return f"count_over_time({selector(schema.metrics[metric], schema.required, *matchers)}[{seconds:.0f}s])"


def without_uuid(schema: ExporterSchema) -> str:
    """The matchers for cards that are known only by their host and index, as in some virtual machines."""
    return ",".join(f'{label}=""' for label in schema.uuid_labels)


def presence(schemas: Iterable[ExporterSchema], matchers: tuple[str, ...]) -> str:
    """A query with one tagged result for each of these exporters that has series, however slowly they are scraped."""
    return " or ".join(
        tagged(f"count({sample_counts(schema, metric, matchers, MAX_FRESH_SECONDS)})", EXPORTERS.index(schema))
        for schema in schemas
        for metric in (Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED)
        if metric in schema.metrics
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
