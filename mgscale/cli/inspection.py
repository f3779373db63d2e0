"""The `inspect` command."""

import json
from collections import defaultdict
from typing import Annotated

from typer import Option, echo

from mgscale.cli.options import BiradsCut, Data, Spacing, Subset

_MOST_NAMED = 10


def inspect(
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print JSON, which names every problem's file.")] = False,
    manifest: Annotated[str | None, Option(metavar="FILE", help="Write the catalog as a manifest.")] = None,
    preview: Annotated[str | None, Option(metavar="FILE", help="Draw 100 breasts, their tiles and lesions.")] = None,
    decode_all: Annotated[bool, Option("--decode-all", help="Decode every image, even of over 5,000.")] = False,
    spacing: Spacing = None,
    subset: Subset = None,
    birads_cut: BiradsCut = None,
) -> None:
    """Show what the data hold and what is wrong with them."""
    from mgscale import api

    sources = api.Sources(data, spacing, subset, birads_cut)
    summary = api.inspect(sources, manifest=manifest, preview=preview, decode_all=decode_all).summary()
    if as_json:
        echo(json.dumps(summary, indent=2))
        return
    problems, notes, _ = (summary.pop(key) for key in ("problems", "notes", "skipped"))
    for name, value in summary.items():
        text = ", ".join(f"{key} {count}" for key, count in sorted(value.items())) if isinstance(value, dict) else value
        echo(f"{name.replace('_', ' ').capitalize():<19}{text or 0}")
    for note, count in notes.items():
        echo(f"{'Note':<19}{count} of the images: {note}")
    echo(f"{'Problems':<19}{len(problems)}")
    files = defaultdict(list)
    for problem in problems:
        files[problem["message"]].append(problem["file"])
    for message, names in files.items():
        echo(f"  {message} ({len(names)})")
        more = [f"and {len(names) - _MOST_NAMED} more, which --json names"] * (len(names) > _MOST_NAMED)
        for name in names[:_MOST_NAMED] + more:
            echo(f"    {name}")
