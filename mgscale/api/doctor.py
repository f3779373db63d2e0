"""Checking a store, a run or a model, or else this machine and its cluster."""

import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from mgscale import __version__, cluster
from mgscale.errors import InputError, MgscaleError
from mgscale.folders import read_marker
from mgscale.graphstore.store import FORMAT, MANIFEST, REPAIR, open_store, parts_of
from mgscale.locations import Location, Where, files_under, follow, locate
from mgscale.masses.settings import MassSettings
from mgscale.models.weights import cached_file, fetch_weights
from mgscale.settings import Settings

_NODE_TIMEOUT_S = 180
_LEAST_SCRATCH_GB = 1


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def verify(target: Where) -> list[Check]:
    """Read every byte of a store, of a model, or of a run's models and store, and compare it with its checksum."""
    folder = locate(target)
    marker = read_marker(folder) or {}
    if marker.get("kind") == "store" or (folder / MANIFEST).is_file():
        return list(_store(folder))
    if marker.get("kind") == "run":
        earlier = sorted({name.partition("/")[0] for name in files_under(folder / "earlier")})
        models = [folder / "model", *(folder / "earlier" / name / "model" for name in earlier)]
        return [*map(_model, models), *_store(locate(follow(folder, marker.get("store", "store"))))]
    for model in (folder, folder / "model"):
        if (model / "model.json").is_file() or (model / "masses.json").is_file():
            return [_model(model)]
    raise InputError(f"{folder} is not a store, a run or a model.")


def doctor(settings: Settings | None = None, *, address: str | None = None) -> list[Check]:
    """Try this machine's devices and decoders, look for the weights, and try Ray and each of its other nodes."""
    source = (settings or Settings()).ingest.weights
    checks = [*_machine(), _attempt("weights", partial(_weights, source))]
    try:
        with cluster.session(address):
            return checks + list(_cluster(checks[0].detail))
    except MgscaleError as error:
        return [*checks, Check("cluster", False, str(error))]


def prepare_offline(settings: Settings | None = None) -> list[Check]:
    """Download the encoder's weights and the default backbones of `masses`, so that no later command needs to."""
    from huggingface_hub.constants import HF_HUB_CACHE

    from mgscale.masses.backbones import weights_file

    def encoder(source: str) -> str:
        fetch_weights(source)
        return _weights(source)

    checks = [_attempt("weights", partial(encoder, (settings or Settings()).ingest.weights))]
    checks += [_attempt("masses", partial(weights_file, own)) for own in MassSettings().extractor.backbones]
    advice = f"For a machine without a network, copy {HF_HUB_CACHE} to it, and point HF_HUB_CACHE at the copy."
    return [*checks, Check("offline", True, advice)] if all(check.ok for check in checks) else checks


def _attempt(name: str, check: Callable[[], object]) -> Check:
    try:
        return Check(name, True, str(check()))
    except Exception as error:  # whatever is broken, the other checks go on
        return Check(name, False, str(error) if isinstance(error, MgscaleError) else f"{type(error).__name__}: {error}")


def _store(root: Location) -> Iterator[Check]:
    store = open_store(root)
    damaged, count = sorted(part.path for part in store.damaged(store.contents)), len(set(parts_of(store.contents)))
    yield from (Check("part", False, f"{root / path} is missing or damaged.") for path in damaged)
    whole = f"format {FORMAT}, {len(store.contents.shards):,} shards; all {count:,} parts match their checksums."
    faulty = f"{len(damaged):,} of {count:,} parts are damaged. {REPAIR}"
    yield Check("store", not damaged, f"{root}: {faulty if damaged else whole}")


def _model(folder: Location) -> Check:
    def check() -> str:
        from mgscale.models.saved import find_model, load_model

        if (folder / "masses.json").is_file():
            from mgscale.masses.saved import read_card

            read_card(folder)
        else:
            load_model(find_model(folder))
        return f"{folder}: its files match their checksums."

    return _attempt("model", check)


def _machine() -> list[Check]:
    checks = {"versions": _versions, "devices": _devices, "decoders": _decoders, "scratch": _scratch}
    return [_attempt(name, check) for name, check in checks.items()]


def _versions() -> str:
    python = ".".join(platform.python_version_tuple()[:2])
    return f"mgscale {__version__}, Python {python}, Ray {version('ray')}, torch {version('torch').partition('+')[0]}"


def _devices() -> str:
    import torch

    names = []
    for device in ["cpu", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]:
        ones = torch.ones(1, 1, 3, 3, device=device)
        if torch.conv2d(ones, ones).item() != 9:
            raise MgscaleError(f"A convolution on {device} gave a wrong result.")
        names += [] if device == "cpu" else [torch.cuda.get_device_name(device)]
    if not names and shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
        return (
            "CPU only. There is an NVIDIA driver, but this torch sees no GPU: check that it is a build for that driver."
        )
    return f"CPU and {', '.join(names)}" if names else "CPU only"


def _decoders() -> str:
    from mgscale.datasets import pixels, transcode
    from mgscale.datasets.catalog import Image
    from mgscale.datasets.synthetic import WHITE, to_dicom

    picture = np.linspace(0, WHITE, 64 * 64).astype(np.uint16).reshape(64, 64)
    dataset = to_dicom(picture, Image("", "", "test", side="L", view="CC", spacing_x=1, spacing_y=1))
    expected = pixels.decode(transcode.transcode(dataset, transcode.LOSSLESS[0]))
    for syntax in transcode.LOSSLESS:
        if not np.array_equal(pixels.decode(transcode.transcode(dataset, syntax)), expected):
            raise MgscaleError(f"{syntax.name} is decoded wrongly. Install imagecodecs again.")
    return f"{len(transcode.LOSSLESS)} DICOM transfer syntaxes decode exactly, with JPEG, JPEG-LS and JPEG 2000."


def _scratch() -> str:
    folder = tempfile.gettempdir()
    free_gb = shutil.disk_usage(folder).free / 1e9
    if free_gb < _LEAST_SCRATCH_GB:
        raise MgscaleError(f"{folder} has {free_gb:.2f} GB free. Set TMPDIR to a local disk with more.")
    return f"{folder} has {free_gb:,.0f} GB free."


def _weights(source: str) -> str:
    if not (source.endswith(".safetensors") or Path(source).is_file() or cached_file(source)):
        return f"{source} is not here yet. The first ingest downloads it, or --fetch-weights does."
    fetch_weights(source)
    return f"{source} is here, and needs no network."


def _cluster(own_versions: str) -> Iterator[Check]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes, resources = [node for node in ray.nodes() if node["Alive"]], ray.cluster_resources()
    kind = "a private Ray starts" if cluster.is_private() else f"{len(nodes)} nodes are up"
    yield Check("cluster", True, f"{kind}, with {resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs.")
    if cluster.is_private():
        return
    # The task reserves nothing, so that it runs on a busy node too, and must still see the GPUs.
    task = partial(
        ray.remote(_machine).options, num_cpus=0, runtime_env={"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
    )
    pending = [
        task(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], soft=False)).remote() for n in nodes
    ]
    ray.wait(pending, num_returns=len(pending), timeout=_NODE_TIMEOUT_S)
    for node, answer in zip(nodes, pending, strict=True):
        name = node["NodeManagerAddress"]
        try:
            versions, *others = ray.get(answer, timeout=1)
        except ray.exceptions.RayError as error:
            yield Check(name, False, f"It cannot run mgscale ({type(error).__name__}). Install this version there.")
            continue
        if versions.detail != own_versions:
            versions = replace(versions, ok=False, detail=f"{versions.detail}, unlike this machine.")
        yield from (replace(check, name=f"{name} {check.name}") for check in (versions, *others))
