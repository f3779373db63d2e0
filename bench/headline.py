"""As many full-size DICOMs as CBIS-DDSM has, to a report with `--preset fast`, on two cores and in 8 GB.

The files are synthetic. They are written in waves that fit the disk, which is not timed, and read from a cold cache.
"""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from full_size import FILE_BYTES, write_images
from harness import arguments, row, save, seconds
from limited import evict, mgscale

from mgscale.folders import update_marker
from mgscale.graphstore.store import commit, open_store, parts_of, put_catalog

CBIS_IMAGES, BUDGET_S, BUDGET_GB = 3103, 1800, 8


def join(roots: list[Path], target: Path) -> None:
    """One store from those of the waves, by moving their shards."""
    stores, shards, entries = [open_store(root) for root in roots], [], []
    for store in stores:
        entries += [replace(entry, shard=entry.shard + len(shards)) for entry in store.entries if entry.tiles]
        shards += store.contents.shards
        for part in parts_of([store.contents.shards, store.contents.encoder]):
            (target / part.path).parent.mkdir(parents=True, exist_ok=True)
            (store.root / part.path).rename(target / part.path)
    update_marker(target, kind="store", identity="")
    joined = {"catalog": put_catalog(target, entries), "shards": tuple(shards)}
    commit(target, stores[0].contents.model_copy(update=joined))


def headline(images: int, wave: int, folder: Path) -> Iterator[dict]:
    waves = [range(first, min(first + wave, images)) for first in range(0, images, wave)]
    roots, costs = [folder / f"wave-{own.start}" for own in waves], []
    for numbers, root in zip(waves, roots, strict=True):
        manifest = write_images(folder / "data", numbers)
        evict(manifest.parent)
        costs.append(mgscale("ingest", manifest, "--store", root, "--preset", "fast", limit_gb=BUDGET_GB))
        print(f"{len(numbers):,} images: {costs[-1]}", flush=True)
        shutil.rmtree(manifest.parent)
    facts = {"waves": [{"images": len(own)} | cost._asdict() for own, cost in zip(waves, costs, strict=True)]}

    store, run = folder / "store", folder / "run"
    stages = {"ingest": sum(cost.seconds for cost in costs) + seconds(lambda: join(roots, store))}
    evict(store)
    for command in (["graph", store], ["train", store, "--out", run], ["evaluate", run]):
        costs.append(mgscale(*command, limit_gb=BUDGET_GB))
        stages[command[0]] = costs[-1].seconds
    opened = open_store(store)
    assert len({entry.image.fingerprint for entry in opened.entries}) == images
    assert (run / "report.html").is_file()
    facts |= {"stages": stages, "images": images, "tiles": int(opened.shard_starts[-1])}
    case, budget = f"{images:,} full-size DICOMs to a report", BUDGET_S * images / CBIS_IMAGES
    yield row(case, sum(stages.values()), budget, "budget", "s", 1, **facts)
    yield row(f"{case}: peak memory", max(cost.peak_gb for cost in costs), BUDGET_GB, "budget", "GB", 1)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, default=CBIS_IMAGES)
    parser.add_argument("--wave", type=int, help="an even number of images; by default they fill half the free disk")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder in which to leave the store and the run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        wave = options.wave or shutil.disk_usage(folder).free // FILE_BYTES // 4 * 2
        save(headline(options.images, wave, folder.resolve()), options.json)
