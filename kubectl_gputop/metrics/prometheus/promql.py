"""Builds PromQL that holds on Prometheus 2 and 3, Thanos, Mimir and VictoriaMetrics."""

import json
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from kubectl_gputop.metrics.exporters import EXPORTERS, ExporterSchema
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS

TAG = "gputop"
# Queries travel in the URL, since a POST through the service proxy needs a second permission. This is the length after
# escaping, and it leaves room in a request line of 8 KiB for the path and the other parameters.
MAX_QUERY_LENGTH = 7600
# An instant query repeats a selector up to six times, and a range query twice. Each copy comes with a metric's name,
# functions and grouping labels, which take about this much.
_INSTANT_COPIES, _INSTANT_OVERHEAD = 6, 170
_RANGE_COPIES, _RANGE_OVERHEAD = 2, 800
# With matchers that leave less room than this, smaller batches would only multiply the requests.
_MIN_BATCH_LENGTH = 300
LOOKBACK_SECONDS = 300
"""By default, an instant query does not see a sample that is older than this."""
MAX_FRESH_SECONDS = 2 * MAX_SCRAPE_SECONDS
PRESENCE_METRICS = (Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED)
"""Every exporter has series of at least one of these."""

_MATCHER = re.compile(r"""\s*([A-Za-z_]\w*)\s*(=~|!~|!=|=)\s*("(?:[^"\\\n]|\\.)*"|'[^'\\\n]*'|[\w.:/-]+)\s*(?:,|$)""")


def parse_matchers(text: str) -> tuple[str, ...]:
    """Split the user's `cluster="a",region=~"eu.*"`, and check that it cannot be anything but matchers."""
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


def one_of(label: str, values: Iterable[str], before: str = "", after: str = "") -> str:
    return f"{label}=~{quote(before + '|'.join(map(_literal, sorted(set(values)))) + after)}"


def _literal(value: str) -> str:
    return re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", value)


def selector(metric: str, *matchers: str) -> str:
    listed = ",".join(filter(None, matchers))
    return f"{metric}{{{listed}}}" if listed else metric


def tagged(expression: str, tag: object) -> str:
    """Mark results with their origin, as functions and aggregations drop the metric's name."""
    return f'label_replace({expression},"{TAG}","{tag}","","")'


def present_schemas(results: Iterable[dict[str, str]]) -> set[ExporterSchema]:
    """Return the exporters in the answer to `presence_queries`, given the labels of each result."""
    tags = {labels.get(TAG) for labels in results}
    return {schema for schema in EXPORTERS if str(EXPORTERS.index(schema)) in tags}


def in_namespace(schema: ExporterSchema, namespace: str) -> list[str]:
    """Return one matcher for each label that may hold the workload's namespace."""
    return [f"{prefix}{label}={quote(namespace)}" for label, _ in schema.pod_labels for prefix in ("", "exported_")]


def namespace_matcher(schema: ExporterSchema, labels: Mapping[str, str], namespace: str) -> str:
    """Return the matcher of `in_namespace` that a series with these labels fits."""
    names = (prefix + label for label, _ in reversed(schema.pod_labels) for prefix in ("exported_", ""))
    return next((f"{name}={quote(namespace)}" for name in names if labels.get(name) == namespace), "")


def sample_counts(schema: ExporterSchema, metric: Metric, matchers: Iterable[str], seconds: float) -> str:
    return f"count_over_time({selector(schema.metrics[metric], schema.required, *matchers)}[{seconds:.0f}s])"


def without_uuid(schema: ExporterSchema) -> str:
    """Match the cards that are known only by their host and index, as in some virtual machines."""
    return ",".join(f'{label}=""' for label in schema.uuid_labels)


def one_of_uuids(label: str, uuids: Iterable[str]) -> str:
    """Match these UUIDs in any letter case, with or without their `GPU-`."""
    return one_of(label, (uuid.lower().removeprefix("gpu-") for uuid in uuids), "(?i)(GPU-)?(", ")")


def presence_queries(
    schemas: Iterable[ExporterSchema], matchers: Sequence[str], seconds: float = MAX_FRESH_SECONDS
) -> list[str]:
    """Ask for one tagged result for each exporter that has samples in the window, in queries that fit into URLs."""
    terms = (
        " or ".join(
            tagged(f"count({sample_counts(schema, metric, matchers, seconds)})", EXPORTERS.index(schema))
            for metric in PRESENCE_METRICS
            if metric in schema.metrics
        )
        for schema in schemas
    )
    return [" or ".join(batch) for batch in batches(terms, MAX_QUERY_LENGTH)]


def url_length(*parts: str) -> int:
    """Return the length that these parts of a query take in a URL, with a comma between them."""
    return len(urllib.parse.quote(",".join(parts), safe="", errors="replace"))


def one_of_batches(
    label: str, values: Iterable[str], matchers: Sequence[str], are_uuids: bool = False, copies: int = _RANGE_COPIES
) -> list[str]:
    """Return matchers that together cover the values. Each fits into a range query beside `matchers`."""
    room = max(
        _MIN_BATCH_LENGTH, (MAX_QUERY_LENGTH - _RANGE_COPIES * _RANGE_OVERHEAD) // copies - url_length(*matchers)
    )
    value_batches = batches(sorted(values), room, lambda value: url_length(quote(_literal(value))[1:-1] + "|"))
    return [one_of_uuids(label, batch) if are_uuids else one_of(label, batch) for batch in value_batches]


def one_of_if_short(label: str, values: Iterable[str], matchers: Sequence[str]) -> str:
    """Return a matcher that only saves work, or nothing if it would not fit into an instant query."""
    matcher = one_of(label, values)
    return matcher if fit_one_query([matcher], matchers) else ""


def fit_one_query(scopes: Iterable[str], matchers: Sequence[str]) -> bool:
    return sum(_instant_length(scope, matchers) for scope in scopes) <= MAX_QUERY_LENGTH


def scope_batches(scopes: Iterable[str], matchers: Sequence[str]) -> list[list[str]]:
    """Group alternative matchers, so that each group fits into an instant query beside `matchers`."""
    return list(batches(scopes, MAX_QUERY_LENGTH, lambda scope: _instant_length(scope, matchers)))


def _instant_length(scope: str, matchers: Sequence[str]) -> int:
    return _INSTANT_COPIES * (url_length(scope, *matchers) + _INSTANT_OVERHEAD)


def batches(
    items: Iterable[str], room: int, length_of: Callable[[str], int] = lambda term: url_length(f"{term} or ")
) -> Iterator[list[str]]:
    """Yield the items in lists that take at most `room` in a URL. An item that is longer stands alone."""
    batch: list[str] = []
    length = 0
    for item in items:
        item_length = length_of(item)
        if batch and length + item_length > room:
            yield batch
            batch, length = [], 0
        batch.append(item)
        length += item_length
    if batch:
        yield batch
