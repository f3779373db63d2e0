"""From the paths that a user names to a catalog."""

from collections.abc import Iterator
from types import ModuleType

from mgscale.datasets import birads, table
from mgscale.datasets.catalog import Image
from mgscale.datasets.headers import check_spacing, with_spacing
from mgscale.datasets.manifest import read_manifest
from mgscale.datasets.merge import Source, merge
from mgscale.datasets.pixels import looks_like_image
from mgscale.datasets.readers import cbis, ddsm, folder, inbreast, mias, rsna, vindr
from mgscale.datasets.sources import Data, Listing, Sources, list_folder
from mgscale.errors import InputError
from mgscale.locations import Location, locate

__all__ = ["Data", "Sources", "load_catalog"]

_DATA_SETS = (cbis, ddsm, mias, inbreast, vindr, rsna)


def load_catalog(data: Data) -> list[Image]:
    """Each source is a manifest, a folder with one, a public data set's folder, any folder of images, or an image.

    Images that cannot be used stay in the list, with their `problem`. A file named twice counts once.
    """
    sources = data if isinstance(data, Sources) else Sources(data)
    check_spacing(sources.spacing)
    birads.checked_cut(sources.birads_cut)
    paths = [sources.paths] if isinstance(sources.paths, str | Location) else sources.paths
    parts = list(_joined([_find(locate(path)) for path in dict.fromkeys(paths)]))
    readers = [_reader(part) if isinstance(part, Listing) else None for part in parts]
    _refuse_mismatch(readers, sources)
    read = [
        Source(str(part), read_manifest(part), stated=True)
        if not isinstance(part, Listing)
        else Source(str(part.root), reader.read(part, sources), stated=reader is not folder)  # type: ignore[union-attr]
        for part, reader in zip(parts, readers, strict=True)
    ]
    return [with_spacing(image, sources.spacing) for image in merge(read)]


def _find(path: Location) -> Location | Listing:
    """A manifest, or files to look through."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        manifests = (path / f"manifest{suffix}" for suffix in table.SUFFIXES)
        return next((file for file in manifests if file.is_file()), None) or list_folder(path)
    alone = Listing(path, [path])
    is_image = path.suffix.lower() not in table.SUFFIXES and looks_like_image(path)
    return alone if is_image or cbis.recognises(alone) else path


def _joined(parts: list[Location | Listing]) -> Iterator[Location | Listing]:
    """CBIS-DDSM's tables and images are one source however they are named, and so are single image files."""
    listings = [part for part in parts if isinstance(part, Listing)]
    of_cbis = list(filter(cbis.is_part, listings)) if any(map(cbis.recognises, listings)) else []
    single = [listing for listing in listings if listing.files == [listing.root] and listing not in of_cbis]
    groups = {id(listing): group for group in (of_cbis, single) for listing in group}
    for part in parts:
        group = groups.get(id(part))
        if group is None:
            yield part
        elif part is group[0]:
            files = list(dict.fromkeys(file for listing in group for file in listing.files))
            yield Listing(next((listing.root for listing in group if listing.root.is_dir()), files[0].parent), files)


def _reader(listing: Listing) -> ModuleType:
    known = [reader for reader in _DATA_SETS if reader.recognises(listing)]
    if len(known) > 1:
        names = " and ".join(reader.NAME for reader in known)
        raise InputError(f"{listing.root} holds {names}. Name each data set's own folder.")
    return known[0] if known else folder


def _refuse_mismatch(readers: list[ModuleType | None], sources: Sources) -> None:
    if sources.subset and cbis not in readers:
        raise InputError("--subset chooses among the tables of CBIS-DDSM, and DATA holds none of them.")
    if sources.birads_cut and inbreast not in readers and vindr not in readers:
        raise InputError("--birads-cut is for INbreast and VinDr-Mammo, and DATA holds neither.")
    if cbis in readers and ddsm in readers:
        raise InputError("DDSM holds the patients of CBIS-DDSM under other ids, so use only one of the two.")
