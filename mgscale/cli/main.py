"""The entry point: it lists the commands, and turns errors into messages and exit statuses."""

import errno
import os
import sys
from typing import Annotated

import typer

from mgscale import __version__
from mgscale.cli import doctor, inspection, masses, models, stages
from mgscale.errors import MgscaleError
from mgscale.heap import spare_old_objects
from mgscale.threads import brief_spinning

_FULL_DISK = "No space is left on the disk of the output, or of TMPDIR. Free some, and repeat the command to resume it."

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(stages.demo)
app.command()(inspection.inspect)
app.command()(stages.run)
app.command()(stages.ingest)
app.command()(stages.graph)
app.command()(stages.train)
app.command()(models.evaluate)
app.command()(models.predict)
app.command()(models.suggest)
app.command()(stages.export)
app.command()(masses.masses)
app.command()(doctor.doctor)


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Graph learning on mammograms. Research software, not a medical device."""
    if version:
        typer.echo(__version__)
        raise typer.Exit


def main() -> None:
    spare_old_objects()
    os.environ.update(brief_spinning())
    try:
        app(prog_name="mgscale")
    except (MgscaleError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        typer.echo(f"Error: {_FULL_DISK if full else error}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
