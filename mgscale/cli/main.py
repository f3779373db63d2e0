"""The entry point: it lists the commands, and turns errors into messages and exit statuses."""

import sys
from typing import Annotated

import typer

from mgscale import __version__
from mgscale.cli import inspection, masses, models, stages
from mgscale.errors import MgscaleError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(stages.demo)
app.command()(inspection.inspect)
app.command()(stages.run)
app.command()(stages.ingest)
app.command()(stages.graph)
app.command()(stages.train)
app.command()(models.evaluate)
app.command()(models.predict)
app.command()(stages.export)
app.command()(masses.masses)


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Graph learning on mammograms. Research software, not a medical device."""
    if version:
        typer.echo(__version__)
        raise typer.Exit


def main() -> None:
    try:
        app(prog_name="mgscale")
    except (MgscaleError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
