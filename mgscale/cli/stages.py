"""The commands that make stores and runs."""

from typing import Annotated, Literal

from typer import Option, echo

from mgscale.cli.models import print_headline
from mgscale.cli.options import (
    Address,
    BiradsCut,
    Config,
    Data,
    Folds,
    LabelFraction,
    Out,
    Preset,
    Seed,
    Spacing,
    Split,
    Store,
    Subset,
    Workers,
)


def demo(
    out: Out = "mgscale-demo",
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Make synthetic DICOMs and run the whole job on them."""
    from mgscale import api

    settings = api.load_settings(config, preset=preset, seed=seed)
    print_headline(api.demo(out, settings, workers=workers, address=address), out)


def run(
    data: Data,
    out: Out,
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
    split: Split = None,
    label_fraction: LabelFraction = None,
    folds: Folds = None,
    spacing: Spacing = None,
    subset: Subset = None,
    birads_cut: BiradsCut = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Ingest, build the graph, train, evaluate and report. Resumes when repeated."""
    from mgscale import api

    settings = api.load_settings(
        config, preset=preset, seed=seed, split={"by": split, "label_fraction": label_fraction, "folds": folds}
    )
    sources = api.Sources(data, spacing, subset, birads_cut)
    print_headline(api.run(sources, out, settings, workers=workers, address=address), out)


def ingest(
    data: Data,
    store: Annotated[str, Option(metavar="DIR", help="The store to write.")],
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
    spacing: Spacing = None,
    subset: Subset = None,
    birads_cut: BiradsCut = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Tile the images and embed the tiles into a store."""
    from mgscale import api

    settings = api.load_settings(config, preset=preset, seed=seed)
    sources = api.Sources(data, spacing, subset, birads_cut)
    filled = api.ingest(sources, store, settings, workers=workers, address=address)
    tiles = [entry.tiles for entry in filled.entries if entry.tiles]
    echo(f"{store}: {sum(tiles)} tiles of {len(tiles)} images; {len(filled.entries) - len(tiles)} images skipped.")


def graph(
    store: Store,
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
    split: Split = None,
    address: Address = None,
) -> None:
    """Build a store's edges, without embedding again."""
    from mgscale import api

    settings = api.load_settings(config, preset=preset, seed=seed, split={"by": split})
    built = api.graph(store, settings, address=address).latest_graph()
    echo(f"{store}: {sum(built.edge_counts)} edges ({', '.join(['loop', *built.settings.edges])}).")


def export(
    store: Store,
    form: Annotated[Literal["pyg", "graphml"], Option("--format")],
    out: Annotated[str, Option(metavar="FILE", help="The file to write.")],
) -> None:
    """Write a store's latest graph for PyG, or as GraphML."""
    from mgscale import api

    api.export(store, out, form)
    echo(f"Graph: {out}")


def train(
    store: Store,
    out: Out,
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
    split: Split = None,
    label_fraction: LabelFraction = None,
    folds: Folds = None,
    start: Annotated[str | None, Option("--from", metavar="MODEL", help="A model to adapt to this store.")] = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Train a model on a store. Resumes when repeated."""
    from mgscale import api

    settings = api.load_settings(
        config, preset=preset, seed=seed, split={"by": split, "label_fraction": label_fraction, "folds": folds}
    )
    echo(f"Model: {api.train(store, out, settings, start=start, workers=workers, address=address)}")
