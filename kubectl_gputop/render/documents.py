"""Puts items into a document, which is a result as plain data, and writes it as JSON or YAML."""

import json
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import UNSET, Meta, UnsetType, field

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


class _ContextItem(Item, kw_only=True):
    name: str
    complete: bool


class DocumentItem(Item, kw_only=True):
    """The keys that every document has. A subclass narrows `kind`, and adds `items` and its other keys."""

    api_version: Literal["gputop/v1"]
    kind: str
    generated_at: str | None
    version: str
    context: Annotated[str | None, Meta(description="The kubeconfig's context. It is null with --contexts.")]
    complete: Annotated[bool, Meta(description="False when part of the answer is missing. The warnings say which.")]
    stale: Annotated[bool, Meta(description="True when a live view could not be kept current.")]
    warnings: list[WarningItem]
    metrics: _MetricsItem
    contexts: list[_ContextItem] | UnsetType = UNSET


class PeriodDocumentItem(DocumentItem, kw_only=True):
    """A document about the past."""

    start: str | None = field(name="from")
    end: str | None = field(name="to")
    covered_from: Annotated[str | None, Meta(description="Where Prometheus's samples begin.")]


def period_keys(start: float, end: float, covered_from: float | None) -> dict[str, str | None]:
    return {"start": timestamp(start), "end": timestamp(end), "covered_from": timestamp(covered_from)}


def build_document(document_type: type[DocumentItem], header: Header, **body: Any) -> Document:
    (kind,) = get_args(document_type.__annotations__["kind"])
    typed = document_type(
        api_version="gputop/v1",
        kind=kind,
        generated_at=timestamp(header.now),
        version=__version__,
        context=None if header.contexts else header.context or None,
        complete=header.complete,
        stale=header.stale,
        warnings=[WarningItem(code=warning.code, message=warning.message) for warning in header.warnings],
        metrics=_MetricsItem(source=header.source, sample_age_seconds=rounded(header.sample_age_seconds, 1)),
        contexts=[_ContextItem(name=name, complete=is_complete) for name, is_complete in header.contexts] or UNSET,
        **body,
    )
    document: Document = msgspec.to_builtins(typed, str_keys=True)
    for item in document["items"] if header.contexts else ():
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
