"""Everything that decides the result of `mgscale masses`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from mgscale.masses.random_layers import Activation
from mgscale.settings import Recipe, Record

FeatureSet = Literal["fea24", "fea64", "fea88", "backbone"]
LOGIT = "logit"  # of the head's own softmax; it travels with the feature sets
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=10_000)], ...], Field(min_length=1)]


class BackboneSettings(Record):
    name: str  # timm's
    weights: str = ""  # a .safetensors file to use instead of the named weights
    px: int = Field(224, ge=32, le=1024)
    zoom: float = Field(1, ge=0.25, le=1)  # the share of the crop's side that this backbone sees
    stages: tuple[int, ...] = ()  # feature maps to average; none means the input of the network's own classifier
    centre: float = Field(0.5, gt=0, le=1)  # the share of a map's side that is averaged


DENSENET = BackboneSettings(name="densenet201.tv_in1k", px=128, stages=(-2, -1))


class ExtractorSettings(Record):
    context: float = Field(2, ge=1, le=8)  # the crop's side over the mass's longer side
    backbones: tuple[BackboneSettings, ...] = Field(
        (DENSENET, BackboneSettings(name="convnext_tiny.fb_in22k_ft_in1k", px=128, zoom=0.65, stages=(1, 2))),
        min_length=1,
    )
    views: int = Field(4, ge=1, le=8)  # turns and flips of each crop, over which features are averaged
    components: int = Field(128, ge=1, le=4096)
    fine_tune: bool = False

    @property
    def crop_px(self) -> int:
        return max(round(backbone.px / backbone.zoom) for backbone in self.backbones)


class HeadTraining(Record):
    epochs: int = Field(6, ge=1)
    batch_size: int = Field(64, ge=1)
    learning_rate: float | None = Field(None, gt=0)  # by default 1e-3, or 1e-4 when fine-tuning
    weight_decay: float = Field(0.05, ge=0)


class SearchSettings(Record):
    inner_folds: int = Field(5, ge=2, le=20)
    features: tuple[FeatureSet, ...] = Field(("fea24", "fea64", "fea88", "backbone"), min_length=1)
    ridges: tuple[Annotated[float, Field(ge=0)], ...] = Field((1, 10, 30, 100, 300, 1e3, 3e3, 1e4), min_length=1)
    activations: tuple[Activation, ...] = Field(("sigmoid", "relu", "tanh", "sine"), min_length=1)
    widths: Widths = (6, 12, 18, 24, 48, 96)  # of the deep networks' layers
    draws: int = Field(8, ge=0)  # deep networks of random shape, for each feature set
    max_depth: int = Field(4, ge=1, le=16)
    shallow_widths: Widths = (40, 100, 400)  # of ELM and RVFL
    spiking_widths: Widths = (40, 100)
    keep: tuple[Literal["drvfl", "edrvfl"], ...] = Field(("drvfl", "edrvfl"), min_length=1)  # what the model may be


PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"extractor": {"views": 1}, "search": {"draws": 2}},
    "paper": {
        "extractor": {"backbones": [{"name": "vgg19.tv_in1k"}], "views": 1, "fine_tune": True},
        "train": {"epochs": 10, "batch_size": 32},
        "search": {
            "features": ["fea24", "fea64", "fea88"],
            "ridges": [0],
            "activations": ["sigmoid"],
            "widths": [6, 12, 18, 24],
            "draws": 0,
            "shallow_widths": [40, 80, 100, 200, 400, 1000],
            "spiking_widths": [40, 80, 100, 200, 400, 1000],
            "keep": ["drvfl"],
        },
    },
}


class MassSettings(Recipe):
    """A preset and what overrides it, as in `MassSettings(preset="fast", search={"draws": 20})`."""

    presets = PRESETS

    folds: int = Field(5, ge=2, le=20)  # where the data name no test patients
    shuffle_labels: bool = False  # a control: AUC must then be near 0.5
    extractor: ExtractorSettings = ExtractorSettings()
    train: HeadTraining = HeadTraining()
    search: SearchSettings = SearchSettings()

    def shareable(self) -> Self:
        """Without the paths of weight files, which may name a person or a machine."""
        backbones = tuple(b.model_copy(update={"weights": Path(b.weights).name}) for b in self.extractor.backbones)
        return self.model_copy(update={"extractor": self.extractor.model_copy(update={"backbones": backbones})})
