"""The form that all pixels take: uint16, tissue bright, stretched over the whole range."""

from collections.abc import Callable

import cv2
import numpy as np

from mgscale.errors import ImageError

Curve = Callable[[np.ndarray], np.ndarray]


def stretch(stored: np.ndarray, curve: Curve = np.positive, padding: tuple[int, int] | None = None) -> np.ndarray:
    """Map stored values through `curve`, then scale the values present to 0..65535.

    Stored values in the inclusive range `padding` become 0 and do not affect the scale.
    """
    if stored.dtype.itemsize > 2 or stored.dtype.kind == "f":
        if not np.isfinite(stored).all():
            raise ImageError("it has pixels that are not finite")
        return _scaled(stored, np.ones(stored.shape, bool), curve, padding)
    # The curve is evaluated once per possible value, not once per pixel.
    codes = stored.view(f"u{stored.itemsize}")
    values = np.arange(256**stored.itemsize, dtype=codes.dtype).view(stored.dtype)
    if padding:
        present = cv2.calcHist([codes], [0], None, [len(values)], [0, len(values)]).ravel() > 0
    else:
        present = (stored.min() <= values) & (values <= stored.max())
    return cv2.LUT(codes, _scaled(values, present, curve, padding))


def _scaled(values: np.ndarray, present: np.ndarray, curve: Curve, padding: tuple[int, int] | None) -> np.ndarray:
    if padding:
        present = present & ((values < padding[0]) | (values > padding[1]))
    shown = curve(values.astype(np.float64))
    if not present.any() or not np.ptp(shown[present]) > 0:
        raise ImageError("it is blank")
    scaled = (shown - shown[present].min()) * (65535 / np.ptp(shown[present]))
    return np.where(present, scaled + 0.5, 0).astype(np.uint16)
