"""The public functions, one for each command. Each loads torch and Ray only if it needs them."""

from mgscale.api.doctor import Check, doctor, prepare_offline, verify
from mgscale.api.inspection import Inspection, inspect
from mgscale.api.masses import load_mass_model, masses, score_masses
from mgscale.api.models import evaluate, predict, suggest
from mgscale.api.runs import demo, run, train
from mgscale.api.stores import export, graph, ingest
from mgscale.datasets.discover import Sources
from mgscale.errors import InputError, MgscaleError
from mgscale.masses.settings import MassSettings
from mgscale.settings import Settings, load_settings

__all__ = [
    "Check",
    "InputError",
    "Inspection",
    "MassSettings",
    "MgscaleError",
    "Settings",
    "Sources",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "graph",
    "ingest",
    "inspect",
    "load_mass_model",
    "load_settings",
    "masses",
    "predict",
    "prepare_offline",
    "run",
    "score_masses",
    "suggest",
    "train",
    "verify",
]
