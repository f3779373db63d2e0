"""The `doctor` command."""

from typing import Annotated

from typer import Argument, Exit, Option, echo

from mgscale.cli.options import Address, Config
from mgscale.errors import InputError


def doctor(
    target: Annotated[str | None, Argument(metavar="[STORE|RUN|MODEL]", help="Verify all its checksums.")] = None,
    fetch: Annotated[bool, Option("--fetch-weights", help="Download the weights, to work offline.")] = False,
    config: Config = None,
    address: Address = None,
) -> None:
    """Check devices, decoders, weights and the cluster, or a store, run or model."""
    from mgscale import api

    if target and (fetch or config):
        raise InputError("--fetch-weights and --config go with `mgscale doctor` alone, not with a folder.")
    settings = api.load_settings(config)
    checks = (
        api.verify(target)
        if target
        else api.prepare_offline(settings)
        if fetch
        else api.doctor(settings, address=address)
    )
    width = max(len(check.name) for check in checks)
    for check in checks:
        echo(f"{'ok' if check.ok else 'FAILED':<8}{check.name:<{width}}  {check.detail}")
    if not all(check.ok for check in checks):
        raise Exit(1)
