"""Counts how many pods of a gang fit on some nodes at the same time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubectl_gputop.model.scheduling import Requests

Room = Mapping[str, Requests]
"""The free resources of each node, by its name."""

# Packing unequal pods is NP-hard. This many steps take about a tenth of a second.
_MAX_STEPS = 100_000
# Sums of millicores are not exact as floats.
_ROUNDING = 1e-7


class Role(NamedTuple):
    """Equal pods, and the nodes that accept them."""

    pods: int
    requests: Requests
    nodes: frozenset[str]


class Packing(NamedTuple):
    """How many pods were placed. `fits` is None if the search for a better arrangement was given up."""

    placed: int
    fits: bool | None


def copies(requests: Requests, free: Requests, limit: float = math.inf) -> int:
    """How many such pods a node has room for."""
    ratios = ((free.get(name, 0) + _ROUNDING) / amount for name, amount in requests.items())
    return max(0, int(min(limit, 2**31, *ratios)))


def shortages(requests: Requests, free: Requests) -> list[str]:
    return [name for name, amount in requests.items() if free.get(name, 0) + _ROUNDING < amount]


def after_placing(requests: Requests, count: int, free: Requests) -> Requests:
    return free | {name: free.get(name, 0) - count * amount for name, amount in requests.items()}


def pack(roles: Sequence[Role], room: Room) -> Packing:
    roles = _merged(roles)
    wanted, placed = sum(role.pods for role in roles), _first_fit(roles, room)
    if placed == wanted or len(roles) == 1:
        return Packing(placed, placed == wanted)
    if (best := _search(roles, room)) is not None:
        return Packing(best, best == wanted)
    is_hopeless = any(_first_fit([role], room) < role.pods for role in roles) or lacks_in_total(roles, room)
    return Packing(placed, False if is_hopeless else None)


def totals(roles: Sequence[Role], room: Room, resource: str) -> tuple[float, float]:
    """How much of a resource the gang needs, and how much is free on the nodes where it could use it."""
    users = [role for role in roles if resource in role.requests]
    nodes = frozenset[str]().union(*(role.nodes for role in users))
    needed = sum(role.pods * role.requests[resource] for role in users)
    return needed, sum(max(0, room[node].get(resource, 0)) for node in nodes)


def lacks_in_total(roles: Sequence[Role], room: Room) -> list[str]:
    names = dict.fromkeys(name for role in roles for name in role.requests)
    amounts = {name: totals(roles, room, name) for name in names}
    return [name for name, (needed, free) in amounts.items() if free + _ROUNDING < needed]


def _merged(roles: Sequence[Role]) -> list[Role]:
    """A master and its workers often ask for the same."""
    merged: dict[object, Role] = {}
    for role in roles:
        key = frozenset(role.requests.items()), role.nodes
        merged[key] = role._replace(pods=role.pods + merged[key].pods) if key in merged else role
    return list(merged.values())


def _first_fit(roles: Sequence[Role], room: Room) -> int:
    """Places the roles that have the fewest places first."""
    free, placed = dict(room), 0
    if len(roles) > 1:
        roles = sorted(roles, key=lambda role: sum(copies(role.requests, room[node]) for node in role.nodes))
    for role in roles:
        remaining = role.pods
        for node in room:
            if remaining and node in role.nodes and (count := copies(role.requests, free[node], remaining)):
                free[node] = after_placing(role.requests, count, free[node])
                remaining -= count
        placed += role.pods - remaining
    return placed


def _search(roles: Sequence[Role], room: Room) -> int | None:
    """The most pods that any arrangement places, or None if there are too many arrangements.

    Node by node, it keeps for each count of the smaller roles' pods the most pods of the largest role.
    """
    if len(roles) > 32:
        return None
    *smaller, largest = ordered = sorted(roles, key=lambda role: role.pods)
    best: dict[tuple[int, ...], int] = {(0,) * len(smaller): 0}
    steps = 0
    for node, free in room.items():
        previous, best = best, {}
        for *added, added_largest in _fillings(ordered, node, free):
            if (steps := steps + len(previous)) > _MAX_STEPS:
                return None
            for counts, count_largest in previous.items():
                key = tuple(min(role.pods, old + new) for role, old, new in zip(smaller, counts, added, strict=True))
                best[key] = max(best.get(key, 0), min(largest.pods, count_largest + added_largest))
    return max(sum(counts) + count_largest for counts, count_largest in best.items())


def _fillings(roles: Sequence[Role], node: str, free: Requests) -> Iterator[tuple[int, ...]]:
    """Every way to fill one node, as a count for each role. The last role takes what is left."""
    role, *rest = roles
    most = copies(role.requests, free, role.pods) if node in role.nodes else 0
    if not rest:
        yield (most,)
        return
    for count in range(most + 1):
        for others in _fillings(rest, node, after_placing(role.requests, count, free)):
            yield (count, *others)
