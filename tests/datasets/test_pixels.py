"""Files to pixels. The answers come from the array that was saved, and from pydicom's own LUT code."""

from contextlib import suppress
from io import BytesIO

import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from mgscale.datasets import pixels
from mgscale.datasets.catalog import Image
from mgscale.datasets.synthetic import to_dicom
from mgscale.datasets.transcode import LOSSLESS, LOSSY, transcode
from mgscale.errors import ImageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # about the files that are damaged on purpose
RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def dicom(values, photometric="MONOCHROME2", bits=12, **tags):
    dataset = to_dicom(RAMP, Image("a", "", "P", "", "L", "CC", 0.5, 0.5))
    del dataset.WindowCenter, dataset.WindowWidth, dataset.PresentationLUTShape
    dataset.set_pixel_data(values, photometric, bits)
    dataset.update(tags)
    return dataset


def decoded(dataset, syntax=uid.ExplicitVRLittleEndian):
    return pixels.decode(transcode(dataset, syntax))


def saved(dataset, **options):
    dataset.save_as(file := BytesIO(), **options)
    return file.getvalue()


def assert_shows(result, expected, tolerance=1):
    expected = np.asarray(expected, float)
    assert result.dtype == np.uint16
    np.testing.assert_allclose(result, (expected - expected.min()) * 65535 / np.ptp(expected), atol=tolerance)


def lut(table, first, bits, vr="OW"):
    item = Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(table) % 65536, first, bits])
    item.add_new("LUTData", vr, np.array(table, "<u2").tobytes() if vr == "OW" else list(map(int, table)))
    return item


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 10), ("u2", 12), ("u2", 16), ("i2", 12), ("i2", 16)])
def test_lossless_syntaxes_give_the_values_saved(syntax, dtype, bits):
    low = -(2 ** (bits - 1)) if dtype == "i2" else 0
    values = (np.add.outer(np.arange(45), np.arange(67)) * (2**bits - 1) // 110 + low).astype(dtype)
    assert_shows(decoded(dicom(values, bits=bits), syntax), values)


@pytest.mark.parametrize("syntax", LOSSY, ids=lambda syntax: syntax.keyword)
def test_lossy_syntaxes_come_close(syntax, picture):
    values, bits = ((picture >> 4).astype("u1"), 8) if syntax == uid.JPEGBaseline8Bit else (picture, 12)
    assert np.corrcoef(decoded(dicom(values, bits=bits), syntax).ravel(), values.ravel())[0, 1] > 0.999


def test_a_frame_in_several_fragments_is_joined():
    dataset = dcmread(BytesIO(transcode(dicom(RAMP), uid.JPEGLosslessSV1)))
    dataset.PixelData = encapsulate([get_frame(dataset.PixelData, 0)], fragments_per_frame=3, has_bot=False)
    assert_shows(pixels.decode(saved(dataset)), RAMP)


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEG2000Lossless])
def test_the_codestream_is_trusted_over_bits_stored(syntax):
    dataset = dcmread(BytesIO(transcode(dicom(RAMP), syntax)))
    dataset.BitsStored, dataset.HighBit = 10, 9
    assert_shows(pixels.decode(saved(dataset)), RAMP)


def test_unused_high_bits_are_ignored():
    dataset = dicom(RAMP)
    dataset.PixelData = (RAMP | (RAMP % 2 << 15)).tobytes()
    assert_shows(pixels.decode(saved(dataset, enforce_file_format=True)), RAMP)


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_without_preamble_or_meta(implicit):
    dataset = dicom(RAMP)
    del dataset.file_meta
    assert_shows(pixels.decode(saved(dataset, implicit_vr=implicit, little_endian=True)), RAMP)


@pytest.mark.parametrize(
    ("photometric", "shape", "sign"),
    [("MONOCHROME1", "", -1), ("MONOCHROME1", "INVERSE", -1), ("MONOCHROME2", "INVERSE", -1), ("MONOCHROME2", "", 1)],
)
def test_inversion_happens_once_and_after_the_window(photometric, shape, sign):
    dataset = dicom(RAMP, photometric, PresentationLUTShape=shape, WindowCenter=1000, WindowWidth=801)
    assert_shows(decoded(dataset), sign * apply_voi_lut(RAMP, dataset))


@given(
    st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]),
    st.integers(500, 3500),
    st.integers(20, 6000),
    st.sampled_from([(1, 0), (2, -1000), (-1, 4095)]),
)
def test_the_first_window_agrees_with_pydicom(function, centre, width, rescale):
    windows = {"WindowCenter": [centre, 7], "WindowWidth": [width, 9], "VOILUTFunction": function}
    dataset = dicom(RAMP, RescaleSlope=rescale[0], RescaleIntercept=rescale[1], **windows)
    with np.errstate(over="ignore"):
        expected = apply_voi_lut(apply_modality_lut(RAMP, dataset), dataset)
    # pydicom's output range runs backwards under a negative slope; the standard's does not.
    assert_shows(decoded(dataset), np.sign(rescale[0]) * expected)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless])
@pytest.mark.parametrize(("entries", "vr"), [(2000, "OW"), (2000, "US"), (65536, "OW")])
def test_the_first_voi_lut_comes_before_a_window(syntax, entries, vr):
    table = np.sqrt(np.arange(entries)) * 15
    luts = [lut(table, 500, 12, vr), lut(table[::-1], 0, 12, vr)]
    dataset = dicom(RAMP, VOILUTSequence=luts, WindowCenter=100, WindowWidth=50)
    assert_shows(decoded(dataset, syntax), table.astype(int)[np.clip(RAMP.astype(int) - 500, 0, entries - 1)])


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_a_lut_may_start_below_zero(syntax):
    table = np.arange(4096) ** 2 // 4096
    dataset = dicom(RAMP, RescaleSlope=1, RescaleIntercept=-2048, VOILUTSequence=[lut(table, -2048, 12)])
    assert_shows(decoded(dataset, syntax), table[RAMP])


def test_a_modality_lut_agrees_with_pydicom():
    dataset = dicom(RAMP, ModalityLUTSequence=[lut(np.arange(3000) ** 2 // 300, 100, 16, "US")])
    assert_shows(decoded(dataset), apply_modality_lut(RAMP, dataset))


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("value", "limit"), [(4095, None), (4095, 4000), (0, 90)])
def test_padding_is_black_and_does_not_set_the_scale(photometric, value, limit):
    dataset = dicom(RAMP, photometric)
    dataset.add_new("PixelPaddingValue", "US", value)
    dataset.add_new("PixelPaddingRangeLimit", "US", limit)
    padding = np.isin(RAMP, range(min(value, limit or value), max(value, limit or value) + 1))
    result = decoded(dataset)
    assert not result[padding].any()
    assert_shows(result[~padding], RAMP[~padding] * (-1.0 if photometric == "MONOCHROME1" else 1))


@pytest.mark.parametrize(("vr", "value"), [("SS", -2000), ("US", 65536 - 2000)])
def test_signed_padding_in_either_representation(vr, value):
    values = np.where(RAMP < 64, -2000, RAMP.astype("i2")).astype("i2")
    dataset = dicom(values, bits=16)
    dataset.add_new("PixelPaddingValue", vr, value)
    assert_shows(decoded(dataset)[1:], RAMP[1:])


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEG2000Lossless, uid.HTJ2KLossless]
)
def test_grey_saved_as_colour(syntax):
    grey = (RAMP >> 4).astype("u1")
    assert_shows(decoded(dicom(np.dstack([grey] * 3), "RGB", 8), syntax), grey)


def picture_file(values, form, mode=None, **options):
    picture = PIL.Image.fromarray(values)
    (picture.convert(mode) if mode else picture).save(file := BytesIO(), form, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("form", "dtype", "mode"),
    [
        *[(form, dtype, None) for form in ("PNG", "PPM", "TIFF") for dtype in ("u1", "u2")],
        *[("PNG", "u1", mode) for mode in ("RGB", "RGBA", "LA", "P")],
        *[("TIFF", dtype, None) for dtype in ("f4", "i4", ">u2")],
    ],
)
def test_pictures_keep_their_depth(form, dtype, mode):
    values = (RAMP >> 4 if dtype == "u1" else RAMP).astype(dtype)
    assert_shows(pixels.decode(picture_file(values, form, mode)), values)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_white_is_zero_tiff_is_inverted_once(dtype):
    values = (RAMP >> 4).astype(dtype)
    black_is_zero = b"\x06\x01\x03\x00\x01\x00\x00\x00\x01\x00"  # tag 262, one SHORT
    data = picture_file(values, "TIFF")
    assert data.count(black_is_zero) == 1
    assert_shows(pixels.decode(data.replace(black_is_zero, black_is_zero[:-2] + b"\0\0")), -values.astype(int))


def files_of(values):
    yield from (transcode(dicom(values), syntax) for syntax in LOSSLESS)
    yield from (cv2.imencode(s, (values >> 4).astype("u1"))[1].tobytes() for s in (".png", ".jpg", ".pgm", ".tif"))


@pytest.fixture(scope="module")
def files(picture):
    return list(files_of(picture[::3, ::3].copy()))


@given(st.floats(0, 0.97))
def test_a_cut_file_is_never_decoded(files, share):
    for data in files:
        with pytest.raises(ImageError):
            pixels.decode(data[: int(share * len(data))])


def test_a_cut_codestream_in_a_whole_file_is_refused(files):
    for data in files[4 : len(LOSSLESS)]:
        dataset = dcmread(BytesIO(data))
        frame = get_frame(dataset.PixelData, 0)
        dataset.PixelData = encapsulate([frame[: len(frame) * 3 // 4]])
        with pytest.raises(ImageError, match="truncated"):
            pixels.decode(saved(dataset))


def test_a_codestream_of_another_size_than_its_header_is_not_decoded(files):
    for data in files[5 : len(LOSSLESS)]:
        dataset = dcmread(BytesIO(data))
        dataset.Rows = 10
        with pytest.raises(ImageError, match="differ in size"):
            pixels.decode(saved(dataset))


@given(st.integers(0, 150), st.integers(0, 255))
def test_a_damaged_codestream_gives_pixels_or_a_cause(files, offset, byte):
    for data in files[4 : len(LOSSLESS)]:
        damaged = bytearray(data)
        damaged[data.index(b"\xe0\x7f\x10\x00") + 32 + offset] = byte
        with suppress(ImageError):
            assert pixels.decode(bytes(damaged)).shape == (120, 87)


def test_a_blank_image_is_refused():
    for data in files_of(np.full((64, 64), 800, np.uint16)):
        with pytest.raises(ImageError, match="blank"):
            pixels.decode(data)
