"""The public functions, one for each command. Each loads torch and Ray only if it needs them."""

from mgscale.api.inspection import Inspection, inspect
from mgscale.api.models import evaluate, predict
from mgscale.api.runs import demo, run, train
from mgscale.api.stores import export, graph, ingest
from mgscale.datasets.discover import Sources
from mgscale.errors import InputError, MgscaleError
from mgscale.settings import Settings, load_settings

__all__ = [
    "InputError",
    "Inspection",
    "MgscaleError",
    "Settings",
    "Sources",
    "demo",
    "evaluate",
    "export",
    "graph",
    "ingest",
    "inspect",
    "load_settings",
    "predict",
    "run",
    "train",
]
