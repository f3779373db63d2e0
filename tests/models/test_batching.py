"""A module that raises torch's own error above some size stands in for a full GPU."""

import numpy as np
import pytest
import torch

from mgscale.models.encoder import OwnEncoder


class Cramped(torch.nn.Module):
    def __init__(self, room):
        super().__init__()
        self.room, self.sizes = room, []

    def forward(self, tiles):
        self.sizes.append(len(tiles))
        if len(tiles) > self.room:
            raise torch.OutOfMemoryError
        return tiles.flatten(1)


def embed(room):
    encoder = OwnEncoder(Cramped(room), {}, torch.device("cpu"))
    features = encoder(np.arange(9, dtype=np.uint8).reshape(3, 3), np.argwhere(np.ones((3, 3))), 1)
    return features, encoder.module.sizes


def test_batches_halve_until_they_fit_and_lose_no_tile():
    features, sizes = embed(room=3)
    np.testing.assert_allclose(features[:, 0] * 255, np.arange(9), atol=0.01)
    assert sizes == [8, 4, 2, 2, 2, 2, 1]


def test_a_single_tile_that_does_not_fit_is_an_error():
    with pytest.raises(torch.OutOfMemoryError):
        embed(room=0)
