"""Reads what holds for the whole cluster, whichever pods are asked about: its capacity, and the holes in the store."""

from collections.abc import Iterable, Sequence

from kubectl_gputop.accounting.capacity import CapacityTally
from kubectl_gputop.accounting.listed_pods import page_label, resource_type_of
from kubectl_gputop.accounting.prometheus.chunk_queries import Chunk, SeriesSelector
from kubectl_gputop.accounting.time_intervals import intersect, subtract, union
from kubectl_gputop.metrics.exporters import INDEX_LABELS, NODE_LABELS, ExporterSchema
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.ledger import COVERAGE_SLACK_SECONDS, Interval
from kubectl_gputop.model.resource_names import ResourceType
from kubectl_gputop.model.units import DAY

_HOLE_STEP_SECONDS = 300
_STEPS_PER_LOOK = 24
# Azure's series have no other name for their node than `instance`.
_HOST_LABELS = (*NODE_LABELS, "instance")


def read_node_capacity(
    chunk: Chunk, selector: SeriesSelector, resources: tuple[str, ...], tally: CapacityTally
) -> None:
    query = f"max by(node,exported_node,resource)({selector} > 0)"
    for key, counts in chunk.by_step(query, chunk.start, chunk.end, tally.step).items():
        labels = dict(key)
        if resource_type := resource_type_of(labels.get("resource", ""), resources):
            by_node = tally.gpus if resource_type is ResourceType.GPU else tally.shares
            by_node[page_label(labels, "node")] |= counts


def read_cards(chunk: Chunk, schema: ExporterSchema, matchers: tuple[str, ...], tally: CapacityTally) -> None:
    """Count each node's cards. A few looks are enough for the nodes whose cards kube-state-metrics has."""
    selectors = [SeriesSelector(schema.metrics[Metric.DUTY], (schema.required, *matchers))]
    if tally.is_listed_throughout(chunk.start, chunk.end):
        hosts = _count_cards(chunk, schema, selectors[0], _STEPS_PER_LOOK * tally.step, tally)
        unlisted = [host for host in hosts if not tally.lists_cards_of(host[1])]
        selectors = selectors[0].narrowed(unlisted) if 2 * len(unlisted) < len(hosts) else selectors
    for selector in selectors:
        _count_cards(chunk, schema, selector, tally.step, tally)


def _count_cards(
    chunk: Chunk, schema: ExporterSchema, duty: SeriesSelector, step: int, tally: CapacityTally
) -> list[tuple[str, str]]:
    """Add the counts, and return the label that names each node. Copies of a series and slices count once."""
    memory = schema.metrics[Metric.MEMORY_USED]
    slices = [SeriesSelector(memory, (*duty.matchers, f'{label}!=""')) for label in schema.slice_labels]
    by_host, by_card = ",".join(_HOST_LABELS), ",".join((*schema.uuid_labels, *INDEX_LABELS[:1]))
    query = f"count by({by_host})(count by({by_host},{by_card})({' or '.join(map(str, (duty, *slices)))}))"
    hosts = []
    for key, counts in chunk.by_step(query, chunk.start, chunk.end, step).items():
        labels = dict(key)
        hosts.append(next(((name, labels[name]) for name in _HOST_LABELS if name in labels), ("instance", "")))
        known = tally.cards[hosts[-1][1]]
        known |= {time: max(count, known.get(time, 0)) for time, count in counts.items()}
    return hosts


def read_holes(chunk: Chunk, quiet: Iterable[Interval], selectors: Sequence[SeriesSelector]) -> list[Interval]:
    """Return the parts of the `quiet` intervals in which none of these metrics has a sample."""
    quiet = empty = _long(quiet)
    step = _HOLE_STEP_SECONDS
    for selector in selectors:
        for day in sorted({day for start, end in empty for day in range(int(start // DAY), int(end // DAY) + 1)}):
            if within := intersect(empty, [(day * DAY, (day + 1) * DAY)]):
                query = f"count(count_over_time({selector}[{step}s]))"
                rows = chunk.by_step(query, within[0][0], within[-1][1] + step, step).values()
                empty = subtract(empty, [(time - step, time) for row in rows for time in row])
        empty = _long(empty)
    # The steps at a hole's edges have samples only in a part.
    return intersect(union((start - step, end + step) for start, end in empty), quiet)


def _long(intervals: Iterable[Interval]) -> list[Interval]:
    return [(start, end) for start, end in intervals if end - start > COVERAGE_SLACK_SECONDS]
