"""DICOM pixel data to stored values, in each transfer syntax."""

import struct

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import pixel_array

from mgscale.errors import ImageError

_DECODERS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    # htj2k_decode is faster on its own syntaxes, but on a damaged file it hangs or hides its error.
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}  # the starts of frame of JPEG and JPEG-LS


def jpeg_layout(data: bytes) -> tuple[int, int]:
    """The offsets of the frame header and of the first scan header."""
    frame, offset = 0, 2
    while (marker := data[offset + 1]) != 0xDA:
        frame = offset if marker in _FRAME_MARKERS else frame
        offset += 1 if marker == 0xFF else 2 + int.from_bytes(data[offset + 2 : offset + 4])
    return frame, offset


def coded_shape(data: bytes) -> tuple[int, int]:
    """(rows, columns) of a JPEG, JPEG-LS or JPEG 2000 codestream. Decoders allocate by it, so it is checked first."""
    if data.startswith(b"\xff\xd8"):
        return struct.unpack_from(">HH", data, jpeg_layout(data)[0] + 5)
    right, bottom, left, top = struct.unpack_from(">4I", data, data.index(b"\xff\x4f\xff\x51") + 8)
    return bottom - top, right - left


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
        values = _run_lengths(frame, shape, dataset.BitsAllocated // 8) & ((1 << dataset.BitsStored) - 1)
    else:
        refuse_cut_codestream(frame)
        if coded_shape(frame) != shape:
            raise ImageError("its pixels and its header differ in size")
        values = getattr(imagecodecs, _DECODERS[syntax])(frame)
    if dataset.get("PixelRepresentation") and values.dtype.kind == "u":
        # These codestreams hold two's complement values as unsigned ones.
        unused = max(8 * values.itemsize - dataset.BitsStored, 0)
        values = (values << unused).view(f"i{values.itemsize}") >> unused
    return values


def _run_lengths(frame: bytes, shape: tuple[int, int], depth: int) -> np.ndarray:
    """PS3.5 annex G: a PackBits segment for each byte, highest first. `dicomrle_decode` crashes on bad offsets."""
    size, starts = shape[0] * shape[1], struct.unpack_from(f"<{depth}I", frame, 4)
    values = np.zeros(size, f"u{depth}")
    for start, stop in zip(starts, [*starts[1:], len(frame)], strict=True):
        plane = np.frombuffer(imagecodecs.packbits_decode(frame[start:stop]), np.uint8)
        if len(plane) < size:
            raise ImageError("it is truncated")
        values <<= 8 * (depth > 1)
        values |= plane[:size]
    return values.reshape(shape)
