"""The normalised breasts that a store keeps, read back to be shown."""

from collections.abc import Iterable, Iterator

import numpy as np

from mgscale.evaluate.findings import Scored
from mgscale.graphstore.store import Store


def stored_breasts(store: Store, results: Iterable[Scored]) -> Iterator[tuple[Scored, np.ndarray]]:
    """In store order, one at a time. Other shards are not read."""
    wanted = {result.image.path: result for result in results}
    return ((wanted[e.image.path], pixels) for e, _, pixels in store.breasts(lambda image: image.path in wanted))
