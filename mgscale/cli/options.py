"""Arguments and options that several commands share."""

# Paths are text here, since `Path` would fold the two slashes of a URL.
from typing import Annotated, Literal

from typer import Argument, Option

Data = Annotated[list[str], Argument(metavar="DATA...", help="A manifest, a folder or image files.")]
Store = Annotated[str, Argument(metavar="STORE", help="A folder made by `mgscale ingest`.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A run, or the model folder from one.")]
Out = Annotated[str, Option(metavar="DIR", help="The folder to write, or its URL.")]
Preset = Annotated[Literal["default", "fast", "paper"] | None, Option(help="The recipe.")]
Config = Annotated[str | None, Option(metavar="FILE.toml", help="Settings that override the preset.")]
Seed = Annotated[int | None, Option(help="Decides the split and every random draw. The default is 0.")]
Workers = Annotated[int | None, Option(min=1, help="How many workers. The default is one for each GPU.")]
Address = Annotated[str | None, Option(envvar="RAY_ADDRESS", help="A Ray cluster to use instead of a private one.")]
Spacing = Annotated[float | None, Option(metavar="MM", help="The pixel spacing of files that state none.")]
Subset = Annotated[Literal["mass", "calc"] | None, Option(help="One official set of CBIS-DDSM, with its own labels.")]
BiradsCut = Annotated[str | None, Option(metavar="CATEGORY", help="Count this BI-RADS category and up as malignant.")]
Split = Annotated[Literal["patient", "tile"] | None, Option(help="`tile` is the paper's transductive protocol.")]
LabelFraction = Annotated[float | None, Option(metavar="SHARE", help="The share of the training labels to keep.")]
Folds = Annotated[int | None, Option(metavar="K", help="Cross-validate by patient. The K models predict together.")]
TrainingStore = Annotated[str | None, Option("--store", metavar="DIR", help="For `similar` edges, if not the run's.")]
