"""A trained model on disk: JSON and safetensors, complete for prediction, with no patient data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import safetensors.numpy
import safetensors.torch
from pydantic import Field
from torch import nn

from mgscale.errors import InputError
from mgscale.files import checksum_path, local_copy, staged, write_json
from mgscale.geometry import Grid
from mgscale.locations import Location
from mgscale.models.calibration import Calibration
from mgscale.models.networks import Network, make_network
from mgscale.models.weights import Weights
from mgscale.settings import Record, Settings

if TYPE_CHECKING:
    from mgscale.graphstore.store import Store

FORMAT = 1
_CARD, _ENCODER, _LOOK_BACKBONE = "model.json", "encoder.safetensors", "look-backbone.safetensors"


class Epoch(Record):
    loss: float
    validation_score: float
    seconds: float


class Card(Record):
    format: Literal[1] = 1
    version: str
    settings: Settings
    grid: Grid
    width: int
    graph: str  # `Store.graph_key` of the edges that it was trained on
    classes: tuple[str, ...]  # those with training examples
    patients: dict[str, int]  # how many in each split
    history: tuple[Epoch, ...]
    best_epoch: int  # counted from 1. With folds, these two are the first's
    tuned: tuple[bool, ...] = (False,)  # for each member, whether it has a tuned encoder
    second_look: bool = False
    calibration: Calibration | None = None  # None under a split by tile
    validation: dict[str, dict[str, float] | None] = Field(default_factory=dict)  # headline figures, which lean high


@dataclass(frozen=True)
class Member:
    """What one fold trained. A model without folds has one."""

    network: Network
    tuned: Weights | None = None
    look: Weights | None = None  # the second look's classifier


@dataclass(frozen=True)
class Model:
    card: Card
    members: tuple[Member, ...]
    encoder_weights: Weights
    look_backbone: Weights | None = None
    store: "Store | None" = None  # that it was trained on; needed only where it has `similar` edges
    own_encoder: nn.Module | None = None  # the architecture of a user's encoder, which is code and so is not saved

    @property
    def network(self) -> Network:
        return self.members[0].network

    def with_look(self, backbone: Weights | None, classifiers: Sequence[Weights] = ()) -> "Model":
        """With this second look, which has a classifier for each member, or with none."""
        members = tuple(replace(member, look=look) for member, look in zip_longest(self.members, classifiers))
        card = self.card.model_copy(update={"second_look": backbone is not None})
        return replace(self, card=card, members=members, look_backbone=backbone)


def save_model(model: Model, folder: Location) -> None:
    arrays = {_ENCODER: model.encoder_weights, _LOOK_BACKBONE: model.look_backbone}
    with staged(folder) as partial:
        partial.mkdir()
        for number, member in enumerate(model.members, 1):
            (partial / _file("network", number)).write_bytes(safetensors.torch.save(member.network.state_dict()))
            arrays |= {_file("tuned", number): member.tuned, _file("look", number): member.look}
        for name, weights in arrays.items():
            if weights is not None:
                (partial / name).write_bytes(safetensors.numpy.save(weights))
        checksums = _checksums(partial, model.card)
        write_json(partial / _CARD, model.card.model_dump(mode="json") | {"checksums": checksums})


def find_model(path: Location) -> Location:
    """`path` is a model's folder, or a run that holds one."""
    for folder in (path, path / "model"):
        if (folder / _CARD).is_file():
            return folder
    raise InputError(f"{path} is not a model or a finished run: it has no {_CARD}.")


def load_model(folder: Location) -> Model:
    with local_copy(folder) as local:
        return _load(local, folder)


def _load(folder: Path, shown: Location) -> Model:
    try:
        fields = json.loads((folder / _CARD).read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(
                f"{shown} has model format {fields['format']}; this mgscale reads up to {FORMAT}. Upgrade it."
            )
        checksums, card = fields.pop("checksums"), Card.model_validate(fields)
        if checksums != _checksums(folder, card):
            raise ValueError("its weights do not match their checksums")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model in {shown} is damaged: {error}. Copy it again.") from None

    def arrays(name: str) -> Weights | None:
        return safetensors.numpy.load_file(folder / name) if name in checksums else None

    members = []
    for number in range(1, len(card.tuned) + 1):
        network = make_network(card.settings, card.width, card.classes)
        network.load_state_dict(safetensors.torch.load_file(folder / _file("network", number)))
        members.append(Member(network.eval(), arrays(_file("tuned", number)), arrays(_file("look", number))))
    return Model(card, tuple(members), safetensors.numpy.load_file(folder / _ENCODER), arrays(_LOOK_BACKBONE))


def _file(kind: str, member: int) -> str:
    return f"{kind}{f'-{member}' if member > 1 else ''}.safetensors"


def _checksums(folder: Path, card: Card) -> dict[str, str]:
    names = [_ENCODER, *[_LOOK_BACKBONE] * card.second_look]
    for number, tuned in enumerate(card.tuned, 1):
        names += [_file(kind, number) for kind in ["network", *["tuned"] * tuned, *["look"] * card.second_look]]
    return {name: checksum_path(folder / name) for name in names}
