"""Decides which series are of the same card.

A UUID says so where it can be trusted. In virtual machines it may be missing, a placeholder such as `N/A`, or the same
on several cards, and then a card is known by its host and index.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import ExporterSchema
from kubectl_gputop.model.devices import gpu_uuid
from kubectl_gputop.model.exporter_pods import is_exporter_name

Labels = Mapping[str, str]
_Position = tuple[ExporterSchema, str | None, str | None]
"""An exporter, a host and an index."""

_PLACEHOLDER = re.compile(r"(gpu-)?\W*(n/?a|none|null|nil|unknown|not.\w+|(0x)?[0-]*|[f-]{8,})\W*", re.IGNORECASE)


def first_label(labels: Labels, names: Iterable[str]) -> str | None:
    for name in names:
        if name in labels and labels[name]:  # noqa: RUF019 (most names are absent, and this is faster)
            return labels[name]
    return None


def node_label(labels: Labels) -> str | None:
    """Return what a series calls its node. Azure keeps only `instance`, and puts the node's name there."""
    if name := first_label(labels, exporters.NODE_LABELS):
        return name
    instance = labels.get("instance")
    return instance if instance and ":" not in instance else None


def highest_by_card(values: Iterable[tuple[str | None, float | None]]) -> dict[str, float]:
    """Return the highest valid value of each card, which several series or exporters may report."""
    by_card: dict[str, float] = {}
    for card, value in values:
        if card and value is not None:
            by_card[card] = max(value, by_card.get(card, 0))
    return by_card


def _uuid_key(text: str) -> str | None:
    """Return the same key for every spelling of a UUID or serial number, and None for a placeholder."""
    if len(text) == 40 and text[:4] == "GPU-" and text[4:].islower() and text[4:12] != "ffffffff":
        return text  # This is nearly every card, and a large cluster has ten thousand.
    return None if _PLACEHOLDER.fullmatch(text) else gpu_uuid(text.lower())


def uuid_of(schema: ExporterSchema, labels: Labels) -> tuple[str, str] | tuple[None, None]:
    """Return the key of a series' UUID, and the UUID as the series spells it."""
    for name in schema.uuid_labels:
        if (text := labels.get(name)) and (key := _uuid_key(text)):
            return key, text
    return None, None


def _node_of(labels: Labels) -> str | None:
    """Return the node's name, unless the series has only a name that changes when the exporter restarts."""
    names = (labels[label].lower() for label in exporters.NODE_LABELS if labels.get(label))
    return next((name for name in names if not (is_exporter_name(name) or name.startswith("localhost"))), None)


def host_of(labels: Labels) -> str | None:
    names = (labels[label].lower() for label in exporters.HOST_LABELS if labels.get(label))
    return _node_of(labels) or next((name for name in names if not name.startswith("localhost")), None)


def _position(schema: ExporterSchema, labels: Labels) -> _Position:
    return schema, host_of(labels), first_label(labels, exporters.INDEX_LABELS)


def _are_several_cards(all_series: Sequence[tuple[ExporterSchema, Labels]]) -> bool:
    """Tell whether one exporter has these series in several places. Two exporters may name one place differently."""
    places: dict[object, set[str | None]] = defaultdict(set)
    for schema, labels in all_series:
        job, node = labels.get("job", "").lower(), _node_of(labels)
        places["node", schema].add(node and node.partition(".")[0])
        places["host", schema, job].add(host_of(labels))
        # Each of an AMD card's partitions has an index of its own.
        places["index", schema, job, labels.get("gpu_partition_id")].add(first_label(labels, exporters.INDEX_LABELS))
    return any(len(values - {None}) > 1 for values in places.values())


class CardIdentities:
    """Gives each card one key, from what the series of one moment show. Health values and history use the same keys."""

    def __init__(self, all_series: Iterable[tuple[ExporterSchema, Labels]] = ()) -> None:
        self._by_uuid: dict[str | None, list[tuple[ExporterSchema, Labels]]] = defaultdict(list)
        for series in all_series:
            self._by_uuid[uuid_of(*series)[0]].append(series)
        without_uuid = self._by_uuid.pop(None, [])
        self.repeated = {uuid for uuid, group in self._by_uuid.items() if len(group) > 1 and _are_several_cards(group)}
        """The UUIDs that several cards have."""
        unidentified = without_uuid + [series for uuid in self.repeated for series in self._by_uuid[uuid]]
        self.schemas_by_position = {schema for schema, _ in unidentified}
        """The exporters that have cards which a UUID does not identify."""
        self.unusable_ids = {
            labels[name] for schema, labels in unidentified for name in schema.uuid_labels if labels.get(name)
        }
        self._uuids_at = self._uuids_by_position() if without_uuid else {}

    def _uuids_by_position(self) -> dict[_Position, set[str]]:
        uuids: dict[_Position, set[str]] = defaultdict(set)
        for uuid, group in self._by_uuid.items():
            if uuid and uuid not in self.repeated:
                for series in group:
                    uuids[_position(*series)].add(uuid)
        return uuids

    def card_of(self, schema: ExporterSchema, labels: Labels) -> str | None:
        """Return the key of a series' card, or None if it names none: `memory_used` is not GKE's alone."""
        uuid = labels.get(schema.uuid_labels[0])
        if uuid not in self._by_uuid:
            uuid = uuid_of(schema, labels)[0]
        if uuid and uuid not in self.repeated:
            return uuid
        position = _, host, index = _position(schema, labels)
        if index is None or not index.isdecimal():
            return f"{host}/{uuid}" if host and uuid else None
        # Another series of the same card may have the UUID that this one lacks.
        uuids = self._uuids_at.get(position, ())
        return next(iter(uuids)) if len(uuids) == 1 and not uuid else f"{host}/{index}"

    def is_elsewhere(self, schema: ExporterSchema, labels: Labels) -> bool:
        """Tell whether a series has the UUID of a known card, but another host or index."""
        group = self._by_uuid.get(uuid_of(schema, labels)[0], ())
        positions = {_position(*series) for series in group if series[0] is schema}
        return bool(positions) and _position(schema, labels) not in positions
