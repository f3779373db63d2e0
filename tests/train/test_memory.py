"""A GPU that is too small for a training batch."""

import pytest

from mgscale import api
from mgscale.errors import OutOfDeviceMemory
from mgscale.train.job import in_batches_that_fit


@pytest.mark.parametrize(("preset", "name"), [("fast", "batch_patients"), ("paper", "batch_tiles")])
def test_the_batch_is_halved_until_it_fits_or_cannot_be(preset, name):
    def attempt(settings):
        if getattr(settings.train, name) > room:
            raise OutOfDeviceMemory
        return "trained"

    room, settings = 5, api.Settings(preset=preset)
    result, used = in_batches_that_fit(attempt, settings)
    assert (result, getattr(used.train, name)) == ("trained", 4)
    room = 0
    with pytest.raises(OutOfDeviceMemory):
        in_batches_that_fit(attempt, settings)
