"""Tells an exporter's outage from a release, and a shared card from one that changed hands."""

from collections import defaultdict
from collections.abc import Iterable

from kubectl_gputop.accounting.prometheus.devices import Tenancy
from kubectl_gputop.accounting.prometheus.spans import Span, gaps, intersect, seconds, spans_of, subtract
from kubectl_gputop.accounting.prometheus.windows import PARALLEL_QUERIES, Selection
from kubectl_gputop.metrics.exporters import ExporterSchema
from kubectl_gputop.metrics.identity import CardIdentities
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.threads import gather

# Gaps are trimmed to multiples of this, so that the cards of one outage share a query.
_GAP_STEP_SECONDS = 30


def mark_shared_cards(tenancies: Iterable[Tenancy]) -> None:
    """Pods that are on one card for longer than a handover takes have shares of it."""
    by_card = defaultdict(list)
    for tenancy in tenancies:
        if tenancy.key.mig_instance is None:
            by_card[tenancy.key.card].append((spans_of(tenancy.stretches), tenancy))
    for tenants in by_card.values():
        tenants.sort(key=lambda tenant: tenant[0])
        for position, (spans, tenancy) in enumerate(tenants):
            for later_spans, later in tenants[position + 1 :]:
                if later_spans[0][0] >= spans[-1][1]:
                    break
                overlaps = intersect(spans, later_spans)
                if later.key.pod != tenancy.key.pod and any(
                    seconds([span]) > 2 * MAX_SCRAPE_SECONDS for span in overlaps
                ):
                    tenancy.is_share = later.is_share = True


def find_outages(
    client: PrometheusClient, tenancies: Iterable[tuple[Tenancy, list[Span]]], matchers: tuple[str, ...]
) -> None:
    """A gap in a pod's time on a card is an outage if the card had no series at all then.

    Each tenancy comes with the time that needs no such check.
    """
    questions: dict[tuple[ExporterSchema, int, int], list[tuple[Tenancy, Span]]] = defaultdict(list)
    for tenancy, settled in tenancies:
        for gap in gaps(spans_of(tenancy.stretches)):
            start = (int(gap[0] // _GAP_STEP_SECONDS) + 1) * _GAP_STEP_SECONDS
            end = int((gap[1] - 1) // _GAP_STEP_SECONDS) * _GAP_STEP_SECONDS
            if end <= start:
                tenancy.outages.append(gap)
            elif subtract([gap], settled):
                questions[tenancy.schema, start, end].append((tenancy, gap))

    def answer(question: tuple[ExporterSchema, int, int]) -> None:
        schema, start, end = question
        asked, identities, label = questions[question], CardIdentities(), schema.uuid_labels[0]
        metrics = (Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED)
        names = [schema.metrics[metric] for metric in metrics if metric in schema.metrics]
        selections = [Selection(name, (schema.required, *matchers)) for name in names]
        if schema.covers_free_gpus:
            uuids = {tenancy.labels.get(label, "") for tenancy, _ in asked}
            selections = [part for selection in selections for part in selection.narrowed(label, uuids)]
        reporting = {
            identities.card_of(schema, sample.labels)
            for selection in selections
            for sample in client.instant(f"count_over_time({selection.text()}[{end - start}s])", end)
        }
        # Some exporters have no series for a free card, so only the silence of all cards shows an outage.
        if schema.covers_free_gpus or not reporting:
            for tenancy, gap in asked:
                if identities.card_of(schema, tenancy.labels) not in reporting:
                    tenancy.outages.append(gap)

    gather(answer, questions, PARALLEL_QUERIES)
