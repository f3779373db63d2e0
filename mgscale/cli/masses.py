"""The command that tells benign masses from malignant ones."""

from typing import Annotated

from typer import Option, echo

from mgscale.cli.options import Address, BiradsCut, Config, Data, Out, Preset, Seed, Spacing, Subset, Workers
from mgscale.errors import InputError

MassModel = Annotated[str | None, Option(metavar="RUN", help="Train nothing, and score DATA with this run's model.")]
Shuffle = Annotated[bool, Option("--shuffle-labels", help="A control: shuffle the labels among patients first.")]


def masses(
    data: Data,
    out: Out,
    model: MassModel = None,
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
    shuffle_labels: Shuffle = False,
    spacing: Spacing = None,
    subset: Subset = None,
    birads_cut: BiradsCut = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Tell benign masses from malignant ones, with DF-dRVFL. Resumes when repeated."""
    from mgscale import api
    from mgscale.evaluate.headline import spell
    from mgscale.masses.metrics import METRICS

    sources = api.Sources(data, spacing, subset, birads_cut)
    if model:
        if preset or config or shuffle_labels or workers or seed is not None:
            raise InputError(
                "--preset, --config, --seed, --shuffle-labels and --workers are for training, not --model."
            )
        echo(f"Masses scored: {len(api.score_masses(model, sources, out))}. Results, for research only: {out}")
        return
    settings = api.MassSettings.load(config, preset=preset, seed=seed, shuffle_labels=shuffle_labels or None)
    metrics = api.masses(sources, out, settings, workers=workers, address=address)
    control = ", labels shuffled" if settings.shuffle_labels else ""
    echo("{masses} masses of {patients} held-out patients ({split}{0}), with 95% intervals:".format(control, **metrics))
    for key, name in METRICS.items():
        echo(f"  {name:<14}{spell(metrics[key])}")
    echo(f"Report: {out.rstrip('/')}/report.html")
