"""The commands that use a trained model."""

from typing import Annotated, Any

from typer import Argument, Option, echo

from mgscale.cli.options import Address, BiradsCut, Data, Model, Out, Spacing, Subset, TrainingStore, Workers
from mgscale.heap import keep_freed_memory

_SUGGESTIONS_SHOWN = 20


def evaluate(
    model: Model,
    data: Annotated[list[str] | None, Argument(metavar="[DATA]...", help="Other labelled data.")] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Where the results on DATA go.")] = None,
    spacing: Spacing = None,
    subset: Subset = None,
    birads_cut: BiradsCut = None,
    store: TrainingStore = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Score a run on its test patients, or a model on other labelled data."""
    keep_freed_memory()
    from mgscale import api

    sources = api.Sources(data, spacing, subset, birads_cut) if data else None
    print_headline(api.evaluate(model, sources, out, store=store, workers=workers, address=address), out or model)


def predict(
    model: Model,
    data: Data,
    out: Out,
    spacing: Spacing = None,
    subset: Subset = None,
    birads_cut: BiradsCut = None,
    store: TrainingStore = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Find lesions in new images."""
    keep_freed_memory()
    from mgscale import api

    sources = api.Sources(data, spacing, subset, birads_cut)
    if results := api.predict(model, sources, out, store=store, workers=workers, address=address, again=False):
        echo(f"Images read: {len(results)}. Results, for research only: {out}")
    echo(f"Case browser: {out.rstrip('/')}/report.html")


def suggest(run: Annotated[str, Argument(metavar="RUN", help="A finished run with unlabelled images.")]) -> None:
    """List the unlabelled images that are most worth annotating next."""
    from mgscale import api

    names = api.suggest(run)
    echo("\n".join(names[:_SUGGESTIONS_SHOWN]))
    echo(f"All {len(names)}, in order: {run.rstrip('/')}/suggestions.csv")


def print_headline(metrics: dict[str, Any], folder: str) -> None:
    from mgscale.evaluate.headline import headline, spell

    synthetic = "synthetic " if metrics.get("synthetic") else ""
    scored = "{images} {0}images of {patients} {split} patients"
    if metrics["protocol"] == "tile":
        scored = "Transductive: held-out tiles of {images} {0}images that training also saw"
    echo(f"{scored.format(synthetic, **metrics)}, with 95% intervals:")
    for name, figure in headline(metrics).items():
        echo(f"  {name:<40}{spell(figure)}")
    echo(f"Report: {folder.rstrip('/')}/report.html")
