"""A mass model on disk: JSON and safetensors, complete for prediction, with no patient data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import safetensors.numpy
import safetensors.torch

from mgscale import __version__
from mgscale.errors import InputError
from mgscale.files import checksum_path, staged, write_json
from mgscale.locations import Location
from mgscale.masses.backbones import Backbones, Pooler
from mgscale.masses.crops import cut
from mgscale.masses.embedding import load_backbones
from mgscale.masses.estimators import RandomNetwork
from mgscale.masses.head import Head
from mgscale.masses.random_layers import RandomLayers
from mgscale.masses.selection import Calibrated, Choice
from mgscale.masses.settings import MassSettings
from mgscale.models.encoder import default_device
from mgscale.settings import Record

FORMAT = 1
_CARD = "masses.json"
_FILES = _BACKBONES, _HEAD, _CLASSIFIER = "backbones.safetensors", "head.safetensors", "classifier.safetensors"


class Card(Record):
    format: Literal[1] = 1
    version: str
    settings: MassSettings
    choice: Choice
    slope: float  # with `offset`, the calibration
    offset: float
    checksums: dict[str, str]


@dataclass(frozen=True)
class MassModel:
    settings: MassSettings
    backbones: Backbones
    head: Head
    classifier: Calibrated

    def probabilities(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """The probability that each crop shows a malignant mass.

        A crop is a grey picture [height, width] of any size and range, with tissue bright and square pixels.
        Its mass should lie in the middle, and span 1 / `settings.extractor.context` of it.
        """
        pictures = [np.asarray(crop) for crop in crops]
        for number, picture in enumerate(pictures):
            if picture.ndim != 2 or not picture.size or not np.isfinite(picture).all() or not np.ptp(picture):
                raise InputError(f"Crop {number} must be a 2D array of finite grey levels, not all the same.")
        return self.score_cut(
            np.array([cut(picture, None, 1, self.settings.extractor.crop_px) for picture in pictures])
        )

    def score_cut(self, crops: np.ndarray) -> np.ndarray:
        """The same, for crops that `cut` made."""
        if not len(crops):
            return np.empty(0)
        return self.classifier.probabilities(self.head.feature_sets(self._pooler(crops)))

    @cached_property
    def _pooler(self) -> Pooler:
        return Pooler(self.backbones, default_device())


def save_model(
    folder: Location, settings: MassSettings, backbones: Location, head: Location, classifier: Calibrated
) -> None:
    """`backbones` and `head` are safetensors files."""
    network = classifier.estimator
    assert isinstance(network, RandomNetwork)
    parts = {"weights": network.layers_.weights, "coefs": network.coefs_, "intercepts": network.intercepts_}
    arrays = {f"{name}.{i}": np.ascontiguousarray(a) for name, part in parts.items() for i, a in enumerate(part)}
    with staged(folder) as partial:
        partial.mkdir()
        contents = backbones.read_bytes(), head.read_bytes(), safetensors.numpy.save(arrays)
        for name, data in zip(_FILES, contents, strict=True):
            (partial / name).write_bytes(data)
        card = Card(
            version=__version__,
            settings=settings.shareable(),
            choice=classifier.choice,
            slope=classifier.slope,
            offset=classifier.offset,
            checksums=_checksums(partial),
        )
        write_json(partial / _CARD, card.model_dump(mode="json"))


def is_saved(folder: Location) -> bool:
    return (folder / _CARD).is_file()


def read_card(path: Location) -> tuple[Location, Card]:
    """The model's folder and its checked card. `path` is that folder, or a run that holds it."""
    folder = path if is_saved(path) else path / "model"
    if not is_saved(folder):
        raise InputError(f"{path} is neither a finished run of `mgscale masses` nor its model: it has no {_CARD}.")
    try:
        fields = json.loads((folder / _CARD).read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{folder} has mass model format {fields['format']}, which needs a newer mgscale.")
        card = Card.model_validate(fields)
        if card.checksums != _checksums(folder):
            raise ValueError("a file does not match its checksum")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The mass model in {folder} is damaged: {error}. Copy it again.") from None
    return folder, card


def load_model(folder: Location, card: Card) -> MassModel:
    backbones = load_backbones(card.settings.extractor, folder / _BACKBONES)
    head = Head(backbones.widths, card.settings.extractor)
    head.load_state_dict(safetensors.torch.load((folder / _HEAD).read_bytes()))
    arrays, candidate = safetensors.numpy.load((folder / _CLASSIFIER).read_bytes()), card.choice.candidate

    def part(name: str) -> list[np.ndarray]:
        return [arrays[f"{name}.{i}"] for i in range(len(candidate.widths)) if f"{name}.{i}" in arrays]

    network = candidate.estimator(card.choice.ridge)
    assert isinstance(network, RandomNetwork)
    thresholds = tuple(map(np.zeros, candidate.widths))
    network.layers_ = RandomLayers(network.kind, candidate.activation, tuple(part("weights")), thresholds)
    network.coefs_, network.intercepts_, network.classes_ = part("coefs"), part("intercepts"), np.array([False, True])
    return MassModel(card.settings, backbones, head, Calibrated(card.choice, network, card.slope, card.offset))


def _checksums(folder: Location) -> dict[str, str]:
    return {name: checksum_path(folder / name) for name in _FILES}
