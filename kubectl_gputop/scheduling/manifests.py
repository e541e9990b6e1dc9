"""Parses a file of Kubernetes manifests, in YAML or JSON, within limits that keep a hostile one harmless."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import yaml

from kubectl_gputop.discovery.api_types import Json

MAX_BYTES = 16 * 2**20
_MAX_DEPTH = 100
_MAX_VALUES = 500_000
_TOO_MANY_VALUES = f"it has over {_MAX_VALUES:,} values, with any aliases written out, which is the limit"
_BETWEEN_OBJECTS = re.compile(r"[\s\ufeff]*")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads YAML as kubectl does, for which `=`, `2026-02-30` and `12:30` are strings."""

    def resolve(self, kind: type, value: str | None, implicit: object) -> str:
        tag: str = super().resolve(kind, value, implicit)
        is_text = tag.endswith((":value", ":timestamp")) or (tag.endswith((":int", ":float")) and ":" in (value or ""))
        return "tag:yaml.org,2002:str" if is_text else tag


class ManifestError(Exception):
    """The file cannot be used. The message is a clause that says why."""


def read_manifests(stream: IO[bytes]) -> list[Json]:
    """Return the file's objects, with those of each `List` in its place."""
    content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ManifestError("it is over 16 MiB, which is the limit")
    try:
        documents = _documents(content.decode(json.detect_encoding(content)))
        return list(_objects(_without_nulls(documents, itertools.count())))
    except UnicodeDecodeError:
        raise ManifestError("it is not YAML or JSON: it is not text in UTF-8 or UTF-16") from None
    except RecursionError:
        raise ManifestError("it is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        where = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ManifestError(f"it is not YAML or JSON: {error.problem}{where}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # PyYAML's scalars raise the others.
        raise ManifestError(f"it is not YAML or JSON: {str(error).splitlines()[0][:200]}") from None


def _documents(text: str) -> list[Any]:
    # YAML 1.1 refuses some JSON, such as escaped surrogate pairs.
    with contextlib.suppress(json.JSONDecodeError):
        return list(_json_documents(text))
    # Files that were joined with `cat` keep their byte order marks.
    text = text.replace("\n\ufeff", "\n")
    _check_size(yaml.parse(text, _Loader))
    return list(yaml.load_all(text, _Loader))


def _json_documents(text: str) -> Iterator[Any]:
    """Yield the values that follow each other, as `jq` and `cat` write them."""
    decoder, position = json.JSONDecoder(), 0
    for _ in range(_MAX_VALUES):
        gap = _BETWEEN_OBJECTS.match(text, position)
        if not gap or gap.end() == len(text):
            return
        document, position = decoder.raw_decode(text, gap.end())
        yield document
    raise ManifestError(_TOO_MANY_VALUES)


def _check_size(events: Iterable[Any]) -> None:
    """Count the values as if every alias were written out, before any of them is built."""
    values = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            anchor_sizes[event.anchor] = _MAX_VALUES  # An alias inside its own anchor has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            anchor_sizes[anchor] = values - values_before
        values += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > _MAX_DEPTH:
            raise ManifestError("it is nested too deeply")
        if values > _MAX_VALUES:
            raise ManifestError(_TOO_MANY_VALUES)


def _without_nulls(value: Any, counter: Iterator[int]) -> Any:
    """Drop the fields that are null, as the API server does, and count the values on the way."""
    if next(counter) > _MAX_VALUES:
        raise ManifestError(_TOO_MANY_VALUES)
    if isinstance(value, dict):
        return {str(key): _without_nulls(item, counter) for key, item in value.items() if item is not None}
    return [_without_nulls(item, counter) for item in value] if isinstance(value, list) else value


def _objects(documents: Iterable[Any]) -> Iterator[Json]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif isinstance(document, dict):
            is_list = str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list)
            yield from _objects(document["items"]) if is_list else [document]
