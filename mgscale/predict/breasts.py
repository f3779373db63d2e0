"""The normalised breasts that a store keeps, read back to be shown."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from mgscale.evaluate.findings import Scored
from mgscale.graphstore.parts import read_breast
from mgscale.graphstore.store import Store


def stored_breasts(store: Store, results: Iterable[Scored]) -> Iterator[tuple[Scored, np.ndarray]]:
    """In store order, one at a time. Other shards are not read."""
    wanted = {result.image.path: result for result in results}
    for shard, entries in groupby(store.entries, lambda entry: entry.shard):
        own = {index: wanted[e.image.path] for index, e in enumerate(entries) if e.image.path in wanted}
        if own:
            pictures = store.verified(store.contents.shards[shard].breasts)
            for index, result in own.items():
                yield result, read_breast(pictures, index)
