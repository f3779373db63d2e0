"""Everything that decides a result: presets, TOML files and their checks."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from mgscale.errors import InputError
from mgscale.locations import Location, Where, locate


class Record(BaseModel):
    """Immutable, checked data that is read from and written to JSON or TOML."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class IngestSettings(Record):
    finest_spacing_mm: float = Field(0.1, ge=0.04, le=1)
    tile_mm: float = Field(12.0, ge=4, le=50)
    weights: str = "resnet18.tv_in1k"
    mode: Literal["breast", "tile", "own"] = "breast"


EdgeKind = Literal["grid", "view", "similar"]


class GraphSettings(Record):
    edges: tuple[EdgeKind, ...] = ("grid",)
    view_neighbours: int = Field(3, ge=1, le=64)
    similar_neighbours: int = Field(4, ge=1, le=64)

    @field_validator("edges")
    @classmethod
    def _as_set(cls, edges: tuple[EdgeKind, ...]) -> tuple[EdgeKind, ...]:
        return tuple(kind for kind in get_args(EdgeKind) if kind in edges)

    @property
    def spanning(self) -> bool:
        """Whether edges join different patients."""
        return "similar" in self.edges


class SplitSettings(Record):
    by: Literal["patient", "tile"] = "patient"
    label_fraction: float | None = Field(None, gt=0, le=1)
    folds: int = Field(1, ge=1, le=20)
    val: float = Field(0.15, gt=0, lt=0.5)
    test: float = Field(0.15, gt=0, lt=0.5)


class PretrainSettings(Record):
    epochs: int = Field(0, ge=0)
    learning_rate: float = Field(1e-3, gt=0)


class TuneSettings(Record):
    steps: int | None = Field(None, ge=0)  # by default they follow from the number of lesions and the device
    learning_rate: float = Field(6e-4, gt=0)
    second_look: bool = True
    second_look_weights: str = ""  # DenseNet201's, as a .safetensors file, instead of those on Hugging Face


class TrainSettings(Record):
    network: Literal["residual", "mmgcn"] = "residual"
    epochs: int = Field(12, ge=1)
    patience: int = Field(10, ge=1)
    steps_per_epoch: int | None = Field(None, ge=1)
    batches: Literal["patients", "sampled"] = "patients"
    batch_patients: int = Field(8, ge=1)
    batch_tiles: int = Field(256, ge=1)
    fanouts: tuple[dict[EdgeKind, Annotated[int, Field(ge=-1)]], ...] = ({"grid": 3, "view": 1, "similar": 1},)
    weighted_sampling: bool = False
    learning_rate: float = Field(2e-3, gt=0)
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    weight_decay: float = Field(0.05, ge=0)
    dropout: float = Field(0.3, ge=0, lt=1)
    standardise: bool = True


PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"tune": {"steps": 0}},
    "paper": {
        "tune": {"steps": 0},
        "ingest": {"mode": "tile"},
        "graph": {"edges": ["grid", "view", "similar"]},
        "pretrain": {"epochs": 60},
        "train": {
            "network": "mmgcn",
            "batches": "sampled",
            "epochs": 1000,
            "patience": 20,
            "learning_rate": 1e-3,
            "schedule": "constant",
            "weight_decay": 0.0,
            "dropout": 0.5,
            "standardise": False,
        },
    },
}


class Recipe(Record):
    """Settings that start from a preset."""

    presets: ClassVar[dict[str, dict[str, Any]]]

    preset: Literal["default", "fast", "paper"] = "default"
    seed: int = Field(0, ge=0, lt=2**63)

    @model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: Any) -> Any:
        return _merged(cls.presets.get(str(given.get("preset")), {}), given) if isinstance(given, dict) else given

    @classmethod
    def load(cls, config: Where | None = None, **overrides: Any) -> Self:
        """The settings in the TOML file `config`, under those `overrides` that are not None."""
        try:
            return cls.model_validate(_merged({} if config is None else _read_toml(locate(config)), overrides))
        except ValidationError as error:
            faults = "; ".join(map(_fault, error.errors()))
            raise InputError(f"Bad settings{f' in {config}' if config else ''}. {faults}.") from None

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))


class Settings(Recipe):
    """A preset and what overrides it, as in `Settings(preset="paper", train={"epochs": 50})`."""

    presets = PRESETS

    ingest: IngestSettings = IngestSettings()
    graph: GraphSettings = GraphSettings()
    split: SplitSettings = SplitSettings()
    pretrain: PretrainSettings = PretrainSettings()
    train: TrainSettings = TrainSettings()
    tune: TuneSettings = TuneSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.graph.spanning and self.train.batches != "sampled":
            raise ValueError('graph.edges has "similar", which joins patients, so train.batches must be "sampled"')
        if self.train.batches == "sampled" and self.train.network != "mmgcn":
            raise ValueError('train.network "residual" reads whole images, so train.batches must be "patients"')
        if len(self.train.fanouts) not in (1, 4):
            raise ValueError("train.fanouts needs one entry for all hops, or one for each of the four")
        if self.split.folds > 1 and (self.split.by == "tile" or self.graph.spanning):
            raise ValueError('--folds needs a split by patient, and no "similar" edges')
        if self.split.by == "tile" and self.split.label_fraction == 1:
            raise ValueError("--split tile with --label-fraction 1 leaves no tile to score")
        return self

    @property
    def takes_image_labels(self) -> bool:
        """Whether lesions without a place can teach."""
        return self.train.network == "residual" and self.split.by == "patient"

    @property
    def tunes(self) -> bool:
        """Under a split by tile, crops would show held-out tiles with their labels."""
        return self.tune.steps != 0 and self.takes_image_labels and self.ingest.mode != "own"

    def shareable(self) -> Self:
        """Without the paths of weight files, which may name a person or a machine."""
        ingest = self.ingest.model_copy(update={"weights": Path(self.ingest.weights).name})
        tune = self.tune.model_copy(update={"second_look_weights": Path(self.tune.second_look_weights).name})
        return self.model_copy(update={"ingest": ingest, "tune": tune})

    def with_half_batch(self) -> Self | None:
        """None if the batch is a single patient or tile."""
        name = "batch_patients" if self.train.batches == "patients" else "batch_tiles"
        half = getattr(self.train, name) // 2
        return self.model_copy(update={"train": self.train.model_copy(update={name: half})}) if half else None

    def over(self, defaults: dict[str, Any]) -> "Settings":
        """These settings, with `defaults` for whatever neither they nor their preset state."""
        return load_settings(**_merged(defaults, self.model_dump(exclude_unset=True)))


load_settings = Settings.load


def differences(old: Record, new: Record, prefix: str = "") -> list[str]:
    """Each setting that differs, as `train.epochs was 30, is now 5`."""
    found = []
    for key, before in old:
        after = getattr(new, key)
        if isinstance(before, Record):
            found += differences(before, after, f"{prefix}{key}.")
        elif before != after:
            found.append(f"{prefix}{key} was {before}, is now {after}")
    return found


def _fault(error: Mapping[str, Any]) -> str:
    message = "no such setting" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, error['loc']))}: {message}" if error["loc"] else message


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        if isinstance(value, Record):
            value = value.model_dump(exclude_unset=True)
        if isinstance(value, dict):
            below = merged.get(key, {})
            merged[key] = _merged(below, value) if isinstance(below, dict) else below
        elif value is not None:
            merged[key] = value
    return merged


def _read_toml(path: Location) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {path}: {error}") from None
