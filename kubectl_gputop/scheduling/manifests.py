"""Parses a file of Kubernetes manifests, in YAML or JSON, within limits that keep a hostile one harmless."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import yaml

from kubectl_gputop.discovery.api_types import Json

MAX_BYTES = 16 * 2**20
_MAX_DEPTH = 100
_MAX_VALUES = 500_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class ManifestError(Exception):
    """The file cannot be used. The message is a clause that says why."""


def read_manifests(stream: IO[bytes]) -> list[Json]:
    """Return the file's objects, with those of each `List` in its place."""
    content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ManifestError("it is over 16 MiB, which is the limit")
    try:
        return list(_objects(_documents(content.decode(json.detect_encoding(content)))))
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
        return [json.loads(text)]
    # Files that were joined with `cat` keep their byte order marks.
    text = text.replace("\n\ufeff", "\n")
    _check_size(yaml.parse(text, _LOADER))
    return list(yaml.load_all(text, _LOADER))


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
            raise ManifestError(f"it has over {_MAX_VALUES:,} values with its aliases written out, which is the limit")


def _objects(documents: Iterable[Any]) -> Iterator[Json]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif isinstance(document, dict):
            is_list = str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list)
            yield from _objects(document["items"]) if is_list else [document]
