"""The files that `predict` writes for each image."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from mgscale import limits, progress
from mgscale.datasets.catalog import Image
from mgscale.datasets.dicom import is_dicom
from mgscale.errors import ImageError
from mgscale.evaluate.findings import Scored
from mgscale.files import staged, write_bytes
from mgscale.geometry import Grid
from mgscale.locations import Location, locate
from mgscale.predict.overlay import overlay_png

_MOST_THREADS = 8


@contextmanager
def image_writer(
    folder: Location, images: Sequence[Image], grid: Grid
) -> Iterator[Callable[[Sequence[tuple[Scored, np.ndarray]]], None]]:
    """Yields a function that takes results with their breasts. Threads write them while the model reads on."""
    numbers = {image.path: number for number, image in enumerate(images, 1)}
    threads = min(max(limits.cores() // 2, 1), _MOST_THREADS)
    pending: deque[Future[None]] = deque()

    def write(read: Sequence[tuple[Scored, np.ndarray]]) -> None:
        for result, breast in read:
            stem = re.sub(r"[^\w.-]+", "_", locate(result.image.path).stem)[:50]
            pending.append(pool.submit(_write, result, breast, grid, folder, f"{numbers[result.image.path]:05}_{stem}"))
        while len(pending) > 2 * threads:
            pending.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        yield write
        for future in pending:
            future.result()


def _write(result: Scored, breast: np.ndarray, grid: Grid, folder: Location, name: str) -> None:
    write_bytes(folder / "overlays" / f"{name}.png", overlay_png(result, breast, grid))
    with locate(result.image.path).open("rb") as stream:
        if not is_dicom(stream.read(132)):
            return
    from mgscale.predict.dicom import dicom_results

    try:
        objects = dicom_results(result, breast, grid)
    except (ImageError, ValueError, KeyError, TypeError) as error:
        # A library's message may quote the header.
        cause = error if isinstance(error, ImageError) else f"its header is faulty ({type(error).__name__})"
        progress.say(f"No DICOM results for {result.image.name}: {cause}. Its other results are written.")
        return
    for kind, dataset in objects.items():
        with staged(folder / "dicom" / f"{name}.{kind}.dcm") as partial:
            dataset.save_as(partial, enforce_file_format=True)
