"""Everything that decides a result: presets, TOML files and their checks."""

import tomllib
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mgscale.errors import InputError


class Record(BaseModel):
    """Immutable, checked data that is read from and written to JSON or TOML."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class IngestSettings(Record):
    finest_spacing_mm: float = Field(0.1, ge=0.04, le=1)
    tile_mm: float = Field(12.0, ge=4, le=50)
    weights: str = "resnet18.tv_in1k"
    mode: Literal["breast", "tile"] = "breast"


class SplitSettings(Record):
    val: float = Field(0.15, gt=0, lt=0.5)
    test: float = Field(0.15, gt=0, lt=0.5)


class TrainSettings(Record):
    network: Literal["residual", "mmgcn"] = "residual"
    epochs: int = Field(12, ge=1)
    patience: int = Field(10, ge=1)
    batch_patients: int = Field(8, ge=1)
    learning_rate: float = Field(2e-3, gt=0)
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    weight_decay: float = Field(0.05, ge=0)
    dropout: float = Field(0.3, ge=0, lt=1)


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "fast": {},
    "paper": {
        "ingest": {"mode": "tile"},
        "train": {
            "network": "mmgcn",
            "epochs": 1000,
            "patience": 50,
            "learning_rate": 1e-3,
            "schedule": "constant",
            "weight_decay": 0.0,
            "dropout": 0.5,
        },
    },
}


class Settings(Record):
    """A preset and what overrides it, as in `Settings(preset="paper", train={"epochs": 50})`."""

    preset: Literal["default", "fast", "paper"] = "default"
    seed: int = Field(0, ge=0, lt=2**63)
    ingest: IngestSettings = IngestSettings()
    split: SplitSettings = SplitSettings()
    train: TrainSettings = TrainSettings()

    @model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: Any) -> Any:
        return _merged(PRESETS.get(str(given.get("preset")), {}), given) if isinstance(given, dict) else given

    def over(self, defaults: dict[str, Any]) -> "Settings":
        """These settings, with `defaults` for whatever neither they nor their preset state."""
        return Settings.model_validate(_merged(defaults, self.model_dump(exclude_unset=True)))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump())


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """The settings in the TOML file `config`, under those `overrides` that are not None."""
    try:
        return Settings.model_validate(_merged({} if config is None else _read_toml(Path(config)), overrides))
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, e['loc']))}: {'no such setting' if e['type'] == 'extra_forbidden' else e['msg']}"
            for e in error.errors()
        )
        raise InputError(f"Bad settings{f' in {config}' if config else ''}. {'; '.join(faults)}.") from None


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


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {path}: {error}") from None
