"""Puts items into a document, which is a result as plain data, and writes it as JSON or YAML."""

import json
from typing import Any

import msgspec

from kubectl_gputop import __version__
from kubectl_gputop.model.results import Header
from kubectl_gputop.render.items import Item, rounded, timestamp

Document = dict[str, Any]
"""A document holds only what JSON can: its items have become dicts."""


class WarningItem(Item, kw_only=True):
    """A warning says what is missing from a document, or what is out of date in it."""

    code: str
    message: str


class _MetricsItem(Item, kw_only=True):
    source: str
    sample_age_seconds: float | None


def build_document(kind: str, header: Header, **body: object) -> Document:
    """Return the keys that every document has, followed by those of `body` that are not UNSET."""
    common = {
        "apiVersion": "gputop/v1",
        "kind": kind,
        "generatedAt": timestamp(header.now),
        "version": __version__,
        "context": None if header.contexts else header.context or None,
        "complete": header.complete,
        "stale": header.stale,
        "warnings": [WarningItem(code=warning.code, message=warning.message) for warning in header.warnings],
        "metrics": _MetricsItem(source=header.source, sample_age_seconds=rounded(header.sample_age_seconds, 1)),
    }
    present = {key: value for key, value in body.items() if value is not msgspec.UNSET}
    document: Document = msgspec.to_builtins(common | present, str_keys=True)
    if header.contexts:
        document["contexts"] = [{"name": name, "complete": is_complete} for name, is_complete in header.contexts]
        for item in document["items"]:
            item.setdefault("context", None)  # A group may span clusters.
    return document


def _valid_unicode(document: Document) -> Document:
    """Replace each lone surrogate with `?`. Outside JSON and file names can hold one, and strict parsers refuse it."""
    valid: Document = json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    return valid


def to_json(document: Document, one_line: bool) -> str:
    # Unlike msgspec's encoder, json writes only ASCII, which keeps all control characters away from a terminal.
    compact = json.dumps(document, separators=(",", ":"), check_circular=False)
    if "\\ud" in compact:  # Only then can there be a surrogate, so large documents are spared the second pass.
        compact = json.dumps(_valid_unicode(document), separators=(",", ":"))
    return (compact if one_line else msgspec.json.format(compact, indent=2)) + "\n"


def to_yaml(document: Document) -> str:
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(_valid_unicode(document), Dumper=dumper, sort_keys=False, width=2**20)
