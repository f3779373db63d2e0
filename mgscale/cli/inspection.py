"""The `inspect` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from mgscale.cli.options import BiradsCut, Data, Spacing, Subset


def inspect(
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    manifest: Annotated[Path | None, Option(metavar="FILE", help="Write the catalog as a manifest.")] = None,
    spacing: Spacing = None,
    subset: Subset = None,
    birads_cut: BiradsCut = None,
) -> None:
    """Show what the data hold and what is wrong with them."""
    from mgscale import api

    summary = api.inspect(api.Sources(data, spacing, subset, birads_cut), manifest=manifest).summary()
    if as_json:
        echo(json.dumps(summary, indent=2))
        return
    problems = summary.pop("problems")
    for name, value in summary.items():
        text = ", ".join(f"{key} {count}" for key, count in sorted(value.items())) if isinstance(value, dict) else value
        echo(f"{name.replace('_', ' ').capitalize():<18}{text}")
    echo(f"{'Problems':<18}{len(problems)}")
    for problem in problems:
        echo(f"  {': '.join(filter(None, problem.values()))}")
