"""The latest state of a training job, as one file that appears whole or not at all.

Ray Train rewrites its own index of checkpoints in place, so an ill-timed kill would leave a run that cannot resume.
"""

import io

import torch

from mgscale.errors import MgscaleError
from mgscale.files import checksum, remove, write_bytes
from mgscale.locations import Location, files_under
from mgscale.train.loop import State

_PREFIX = "epoch-"


def save_state(folder: Location, state: State) -> None:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    data = buffer.getvalue()
    name = f"{_PREFIX}{len(state['history'])}-{checksum(data)}.pt"
    write_bytes(folder / name, data)
    for older in set(_saved(folder)) - {name}:
        remove(folder / older)


def load_state(folder: Location, device: torch.device) -> State | None:
    name = max(_saved(folder), key=lambda name: (int(name.split("-")[1]), name), default=None)
    if name is None:
        return None
    data = (folder / name).read_bytes()
    if checksum(data) not in name:
        raise MgscaleError(f"{folder / name} is damaged. Delete it, and repeat the command to start this stage again.")
    return torch.load(io.BytesIO(data), device, weights_only=True)


def _saved(folder: Location) -> list[str]:
    return [name for name in files_under(folder) if name.startswith(_PREFIX)]
