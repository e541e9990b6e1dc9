"""Reads the annotations in which HAMi and Volcano's vGPU plugin list a node's cards, and the cards of each pod."""

import re

import msgspec

from kubectl_gputop.discovery.api_types import Annotations, ApiStruct
from kubectl_gputop.model.nodes import RegisteredCard

# HAMi writes `UUID,slots,MiB,cores,model,NUMA node,healthy`, and Volcano `UUID,slots,MiB,model,healthy`.
# Later versions of both append fields.
_TEXT_ENTRY = re.compile(
    r"(?P<id>[^,]+),(?P<count>\d{1,6}),(?P<devmem>\d{1,12}),(?:\d+,)?(?P<type>[^,]*),(?:-?\d+,)?(?P<health>true|false)(?:,.*)?"
)


class _JsonEntry(ApiStruct, frozen=True):
    id: str
    count: int = 1
    type: str = ""
    health: bool = False  # HAMi leaves out a value that is false.
    devmem: int = 0


def registered_cards(annotations: Annotations) -> tuple[RegisteredCard, ...]:
    """Return the node's cards. A malformed register gives none, since a part of it would be a wrong count."""
    text = " ".join((annotations.hami_devices or annotations.volcano_devices or "").split())
    try:
        entries = msgspec.json.decode(text, type=list[_JsonEntry]) if text.startswith("[") else _text_entries(text)
    except (msgspec.DecodeError, RecursionError):
        return ()
    return tuple(
        RegisteredCard(
            uuid=entry.id,
            slots=max(1, entry.count),
            mebibytes=entry.devmem,
            model=entry.type.removeprefix("NVIDIA-"),
            healthy=entry.health,
        )
        for entry in entries
    )


def _text_entries(text: str) -> list[_JsonEntry]:
    entries = []
    for part in filter(None, map(str.strip, text.split(":"))):
        if not (match := _TEXT_ENTRY.fullmatch(part)):
            return []
        entries.append(
            _JsonEntry(match["id"], int(match["count"]), match["type"], match["health"] == "true", int(match["devmem"]))
        )
    return entries


def allocated_cards(annotations: Annotations) -> tuple[str, ...]:
    """Return the UUIDs of a pod's cards, in lower case."""
    if not (text := annotations.hami_allocation or annotations.volcano_allocation):
        return ()
    # A semicolon ends a container, a colon ends a device, and a MIG slice follows its card's UUID in brackets.
    uuids = (re.split(r"[,\[]", device)[0].strip().lower() for device in re.split(r"[;:]", text))
    return tuple(dict.fromkeys(filter(None, uuids)))
