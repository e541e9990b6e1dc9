"""Counts how many pods of a gang fit on some nodes at the same time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubectl_gputop.model.amounts import Amounts

Room = Mapping[str, Amounts]
"""The free resources of each node, by its name."""

# Packing unequal pods is NP-hard. This many steps take about a tenth of a second.
_MAX_STEPS = 100_000
# Sums of millicores are not exact as floats.
_ROUNDING = 1e-7


class PackingItem(NamedTuple):
    """A pod set as bin packing sees it: a count, a size, and the nodes that accept it."""

    pods: int
    requests: Amounts
    nodes: frozenset[str]


class Packing(NamedTuple):
    """How many pods were placed. `fits` is None if the search for a better arrangement was given up."""

    placed: int
    fits: bool | None


def copies(requests: Amounts, free: Amounts, limit: float = math.inf) -> int:
    """Return how many such pods a node has room for."""
    ratios = ((free.get(name, 0) + _ROUNDING) / amount for name, amount in requests.items())
    return max(0, int(min(limit, 2**31, *ratios)))


def shortages(requests: Amounts, free: Amounts) -> list[str]:
    return [name for name, amount in requests.items() if free.get(name, 0) + _ROUNDING < amount]


def after_placing(requests: Amounts, count: int, free: Amounts) -> Amounts:
    return free | {name: free.get(name, 0) - count * amount for name, amount in requests.items()}


def pack(items: Sequence[PackingItem], room: Room) -> Packing:
    items = _merged(items)
    wanted, placed = sum(item.pods for item in items), _first_fit(items, room)
    if placed == wanted or len(items) == 1:
        return Packing(placed, placed == wanted)
    if (best := _search(items, room)) is not None:
        return Packing(best, best == wanted)
    is_hopeless = any(_first_fit([item], room) < item.pods for item in items) or lacks_in_total(items, room)
    return Packing(placed, False if is_hopeless else None)


def totals(items: Sequence[PackingItem], room: Room, resource: str) -> tuple[float, float]:
    """Return how much of a resource the gang needs, and how much is free on the nodes where it could use it."""
    users = [item for item in items if resource in item.requests]
    nodes = frozenset[str]().union(*(item.nodes for item in users))
    needed = sum(item.pods * item.requests[resource] for item in users)
    return needed, sum(max(0, room[node].get(resource, 0)) for node in nodes)


def lacks_in_total(items: Sequence[PackingItem], room: Room) -> list[str]:
    names = dict.fromkeys(name for item in items for name in item.requests)
    amounts = {name: totals(items, room, name) for name in names}
    return [name for name, (needed, free) in amounts.items() if free + _ROUNDING < needed]


def _merged(items: Sequence[PackingItem]) -> list[PackingItem]:
    """Merge equal items, since a master and its workers often ask for the same."""
    merged: dict[object, PackingItem] = {}
    for item in items:
        key = frozenset(item.requests.items()), item.nodes
        merged[key] = item._replace(pods=item.pods + merged[key].pods) if key in merged else item
    return list(merged.values())


def _first_fit(items: Sequence[PackingItem], room: Room) -> int:
    """Return how many pods first fit places, beginning with the items that have the fewest places."""
    free, placed = dict(room), 0
    if len(items) > 1:
        items = sorted(items, key=lambda item: sum(copies(item.requests, room[node]) for node in item.nodes))
    for item in items:
        remaining = item.pods
        for node in room:
            if remaining and node in item.nodes and (count := copies(item.requests, free[node], remaining)):
                free[node] = after_placing(item.requests, count, free[node])
                remaining -= count
        placed += item.pods - remaining
    return placed


def _search(items: Sequence[PackingItem], room: Room) -> int | None:
    """Return the most pods that any arrangement places, or None if there are too many arrangements.

    Node by node, it keeps for each count of the smaller items' pods the most pods of the largest item.
    """
    if len(items) > 32:
        return None
    *smaller, largest = ordered = sorted(items, key=lambda item: item.pods)
    best: dict[tuple[int, ...], int] = {(0,) * len(smaller): 0}
    steps = 0
    for node, free in room.items():
        previous, best = best, {}
        for *added, added_largest in _fillings(ordered, node, free):
            if (steps := steps + len(previous)) > _MAX_STEPS:
                return None
            for counts, count_largest in previous.items():
                key = tuple(min(item.pods, old + new) for item, old, new in zip(smaller, counts, added, strict=True))
                best[key] = max(best.get(key, 0), min(largest.pods, count_largest + added_largest))
    return max(sum(counts) + count_largest for counts, count_largest in best.items())


def _fillings(items: Sequence[PackingItem], node: str, free: Amounts) -> Iterator[tuple[int, ...]]:
    """Yield every way to fill one node, as a count for each item. The last item takes what is left."""
    item, *rest = items
    most = copies(item.requests, free, item.pods) if node in item.nodes else 0
    if not rest:
        yield (most,)
        return
    for count in range(most + 1):
        for others in _fillings(rest, node, after_placing(item.requests, count, free)):
            yield (count, *others)
