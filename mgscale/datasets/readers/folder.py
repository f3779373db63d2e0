"""Any other folder, such as a hospital's export: every file is judged by its content."""

from mgscale.datasets.catalog import Image, usable
from mgscale.datasets.headers import found, with_headers
from mgscale.datasets.pixels import looks_like_image
from mgscale.datasets.readers import cbis
from mgscale.datasets.sources import Listing, Sources
from mgscale.errors import InputError, UnsuitableImage


def read(listing: Listing, sources: Sources) -> list[Image]:
    other = UnsuitableImage("it is not an image file")
    images = [found(file) if looks_like_image(file) else found(file).skipped(other) for file in listing.files]
    if not usable(images):
        raise InputError(f"{listing.root} holds no manifest.csv, no known data set, and no image file.")
    images = [cbis.without_tables(image) for image in with_headers(images)]
    if sources.spacing is not None or not any(image.spacing_x for image in usable(images)):
        return images
    # Exports come with a viewer, its icons and previews.
    picture = UnsuitableImage("it is a picture without pixel spacing, among DICOM files")
    return [i if i.problem or i.instance or i.spacing_x else i.skipped(picture) for i in images]
