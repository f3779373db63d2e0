"""Small synthetic mammograms, written as real files."""

import cv2
import numpy as np
import pytest
from pydicom import uid

from mgscale.datasets.catalog import Image
from mgscale.datasets.synthetic import draw_breast, to_dicom


@pytest.fixture(scope="session")
def picture():
    """A 12-bit left breast of 260 x 360 pixels, at 0.5 mm."""
    return draw_breast(np.random.default_rng(0), (0.5, 0.5), "L")[0]


@pytest.fixture
def write(picture):
    """`write(path, pixels, **tags)`: DICOM unless the suffix says otherwise. A tag of None is left out.

    Without `pixels`, each file differs from all others by a pixel.
    """
    written = []

    def write(path, pixels=None, **tags):
        written.append(path)
        if pixels is None:
            pixels = picture.copy()
            pixels[180, 20] = len(written) * 16
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".png", ".jpg", ".pgm"):
            cv2.imwrite(str(path), pixels if pixels.dtype == np.uint8 else (pixels >> 4).astype(np.uint8))
            return path
        dataset = to_dicom(picture, Image(str(path), "", "P", "", "L", "CC", 0.5, 0.5))
        del dataset.WindowCenter, dataset.WindowWidth
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize, generate_instance_uid=False)
        dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[str(path.parent), str(tags.get("PatientID"))])
        for keyword, value in tags.items():
            if value is None:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return write
