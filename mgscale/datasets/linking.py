"""Groups of things that are joined by links."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from scipy.cluster.hierarchy import DisjointSet

Item = TypeVar("Item", bound=Hashable)


def linked(items: Sequence[Item], links: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """Every item in one group. Groups and their members keep the order of `items`."""
    sets = DisjointSet(items)
    for one, other in links:
        sets.merge(one, other)
    groups: dict[Item, list[Item]] = {}
    for item in items:
        groups.setdefault(sets[item], []).append(item)
    return list(groups.values())
