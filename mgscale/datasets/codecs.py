"""DICOM pixel data to stored values, in each transfer syntax."""

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import pixel_array

from mgscale.errors import ImageError

_DECODERS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}


def refuse_cut_codestream(data: bytes) -> None:
    """JPEG decoders fill in a missing end without complaint, so look for the end marker."""
    last_scan = max(data.rfind(b"\xff\xda"), 0) if data.startswith(b"\xff\xd8") else max(len(data) - 16, 0)
    if data.find(b"\xff\xd9", last_scan) < 0:
        raise ImageError("it is truncated")


def stored_values(dataset: Dataset) -> np.ndarray:
    """[rows, columns], or [rows, columns, 3] for colour."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if "PixelData" not in dataset:
        raise ImageError("it is truncated")
    shape = (dataset.Rows, dataset.Columns)
    grey = dataset.get("SamplesPerPixel", 1) == 1
    if syntax in uid.UncompressedTransferSyntaxes:
        if len(dataset.PixelData) < shape[0] * shape[1] * dataset.BitsAllocated // 8:
            raise ImageError("it is truncated")
        values = pixel_array(dataset, view_only=dataset.BitsStored == dataset.BitsAllocated)
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if syntax == uid.RLELossless and not grey:
        return pixel_array(dataset)
    if syntax != uid.RLELossless and syntax not in _DECODERS:
        raise ImageError(f"its transfer syntax, {syntax.name}, is not supported")
    frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
    if syntax == uid.RLELossless:
        dtype = f"<u{dataset.BitsAllocated // 8}"
        values = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype), dtype).reshape(shape)
        values = values & ((1 << dataset.BitsStored) - 1)
    else:
        refuse_cut_codestream(frame)
        values = getattr(imagecodecs, _DECODERS[syntax])(frame)
    if values.shape[:2] != shape:
        raise ImageError("its pixels and its header differ in size")
    if dataset.get("PixelRepresentation") and values.dtype.kind == "u":
        # These codestreams hold two's complement values as unsigned ones.
        unused = max(8 * values.itemsize - dataset.BitsStored, 0)
        values = (values << unused).view(f"i{values.itemsize}") >> unused
    return values
