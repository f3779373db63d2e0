"""Headers and pixels of any supported file, recognised by its content."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import islice
from typing import Any

import cv2
import numpy as np
import PIL.Image
import PIL.ImageSequence
from PIL.ExifTags import Base as Tag

from mgscale.datasets import dicom, dicom_header, ljpeg
from mgscale.datasets.codecs import refuse_cut_codestream
from mgscale.datasets.tone import stretch
from mgscale.errors import ImageError, MgscaleError, UnsuitableImage
from mgscale.files import checksum
from mgscale.locations import Location, locate

MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "PPM", "TIFF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"P5\n", b"P5 ", b"P5\r", b"P2\n", b"II*\0", b"MM\0*")
_SUFFIXES = {".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".pgm", ".tif", ".tiff"}

# A fault that matters is reported once, as the cause of a skipped image. These libraries'
# own warnings repeat it, and pydicom's quote header values.
warnings.filterwarnings("ignore", module="pydicom|PIL")
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def looks_like_image(path: Location) -> bool:
    if path.suffix.lower() in _SUFFIXES or ljpeg.FILM_NAME.fullmatch(path.name):
        return True
    try:
        with path.open("rb") as stream:
            start = stream.read(132)
    except OSError:
        return True  # so that it is reported as unreadable
    return dicom.is_dicom(start) or start.startswith(_SIGNATURES)


def read_header(path: str) -> dict[str, Any]:
    """The fields of `Image` that the file itself states, without decoding it."""
    with _causes(), locate(path).open("rb") as stream:
        start = stream.read(132)
        if not start:
            raise ImageError("it is empty")
        stream.seek(0)
        if ljpeg.FILM_NAME.fullmatch(locate(path).name):
            film = ljpeg.film_of(locate(path))
            header: dict[str, Any] = {key: getattr(film, key) for key in ("width", "height", "scanner", "density")}
            header |= dict.fromkeys(["spacing_x", "spacing_y"], film.spacing_mm)
        elif dicom.is_dicom(start):
            header = dicom_header.read_header(stream)
        else:
            picture = PIL.Image.open(stream, formats=_FORMATS)
            if picture.format != "PNG" and picture.getexif().get(Tag.Orientation, 1) > 1:
                raise ImageError("its orientation tag makes places in it ambiguous; save it upright")
            header = {"width": picture.width, "height": picture.height}
            if picture.format == "TIFF" and _is_stack(picture):
                raise UnsuitableImage("it has several frames, as tomosynthesis does")
        if header["width"] * header["height"] > MAX_PIXELS:
            raise PIL.Image.DecompressionBombError
        return header


def read_bytes(path: str) -> bytes:
    with _causes():
        return locate(path).read_bytes()


def load(path: str) -> tuple[np.ndarray, str]:
    """A file's pixels, as `decode` gives them, and the checksum of its bytes."""
    data = read_bytes(path)
    if name := ljpeg.FILM_NAME.fullmatch(locate(path).name):
        with _causes():
            return ljpeg.read_pixels(data, ljpeg.film_of(locate(path)), raw=bool(name[5])), checksum(data)
    return decode(data), checksum(data)


def foreground(decoded_mask: np.ndarray) -> np.ndarray:
    """uint8, 1 on the lesion. The cut is at half the range, since a JPEG mask has noise in its background."""
    return (decoded_mask >= 32768).view(np.uint8)


def fingerprint(decoded: np.ndarray) -> str:
    return checksum(np.ascontiguousarray(decoded).data.cast("B"))  # type: ignore[arg-type]


def decode(data: bytes, as_mask: bool = False) -> np.ndarray:
    """[height, width] uint16 with tissue bright, stretched over the whole range."""
    with _causes():
        if dicom.is_dicom(data[:132]):
            return dicom.read_pixels(data, as_mask)
        picture = PIL.Image.open(BytesIO(data), formats=_FORMATS)
        if picture.format == "JPEG":
            refuse_cut_codestream(data)
        stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
        if stored is None:
            raise ImageError("it is truncated or damaged")
        # OpenCV turns a white-is-zero TIFF the right way round only at 8 bits or fewer.
        inverted = stored.itemsize > 1 and getattr(picture, "tag_v2", {}).get(Tag.PhotometricInterpretation) == 0
        return stretch(stored, np.negative if inverted else np.positive)


def _is_stack(picture: PIL.Image.Image) -> bool:
    """A second page of another size is only a thumbnail."""
    size = picture.size
    return any(page.size == size for page in islice(PIL.ImageSequence.Iterator(picture), 1, 2))


@contextmanager
def _causes() -> Iterator[None]:
    """Turn whatever a decoder raises into a cause that quotes neither path nor header."""
    try:
        yield
    except (MgscaleError, MemoryError):
        raise
    except FileNotFoundError:
        raise ImageError("the file does not exist") from None
    except PIL.UnidentifiedImageError:
        raise ImageError("it is not a readable DICOM, PNG, JPEG, PGM or TIFF file") from None
    except PIL.Image.DecompressionBombError:
        raise ImageError(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise ImageError(f"it cannot be read ({error.strerror})") from None
        raise ImageError(f"it is truncated or damaged ({type(error).__name__})") from error
