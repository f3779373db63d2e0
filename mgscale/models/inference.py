"""A network applied to whole patients."""

import numpy as np
import torch

from mgscale.graphstore.graph import TileGraph
from mgscale.models.batch import to_batch
from mgscale.models.networks import Network


@torch.no_grad()
def read_tiles(network: Network, graph: TileGraph) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's class probabilities [tiles, 5] and lesion offsets [tiles, 4]."""
    log_probabilities, offsets = network(to_batch(graph, network.class_bias.device))
    return log_probabilities.exp().cpu().numpy(), offsets.cpu().numpy()
