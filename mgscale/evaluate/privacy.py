"""The little of a user's own text that may reach metrics and pages, which people pass on."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from mgscale.datasets.catalog import Image

OTHER = "other"
FEWEST_PATIENTS = 5
_MOST_NAMES = 12
_STANDARD = {
    "view": re.compile(r"[LR]?(CC|MLO|ML|LM|LMO|XCC[LM]?|FB|SIO|ISO|AT|CV|TAN|R[LMIS])(ID)?"),
    "density": re.compile(r"[A-DFG1-4]"),
}
_UID_OR_PATH = re.compile(r"\d+(\.\d+){2,}|\S*[\\/]\S+|\S+\.(dcm|dicom|png|jpe?g|pgm|tiff?|ljpeg)\b", re.IGNORECASE)


def shareable_names(images: Iterable[Image], field: str) -> dict[str, str]:
    """What to call each value of a text field, such as `view`.

    Any text may have been typed there. So a value is quoted only if it is a standard term, or if so many
    patients share it that it names none of them.
    """
    patients: dict[str, set[str]] = {}
    suspect = set()
    for image in images:
        if value := getattr(image, field):
            patients.setdefault(value, set()).add(image.patient)
            if _without_identifiers(value, image) != value:
                suspect.add(value)
    common = sorted(set(patients) - suspect, key=lambda value: (-len(patients[value]), value))[:_MOST_NAMES]
    names = dict.fromkeys(patients, OTHER) | {v: v[:60] for v in common if len(patients[v]) >= FEWEST_PATIENTS}
    return names | {value: value for value in patients if field in _STANDARD and _STANDARD[field].fullmatch(value)}


def skip_causes(images: Iterable[Image]) -> dict[str, int]:
    """How many images each cause skipped, commonest first, with nothing that tells which."""
    causes = Counter(
        _without_identifiers(re.sub(r" \(row [^)]*\)", "", image.problem), image) for image in images if image.problem
    )
    listed = dict(causes.most_common(_MOST_NAMES))
    rest = causes.total() - sum(listed.values())
    return listed | ({"other causes": rest} if rest else {})


def _without_identifiers(text: str, image: Image) -> str:
    for own in (image.path, image.name, PurePath(image.path).stem, image.patient, image.study):
        # Patient 2, or a file called `blank`, would match the innocent words of a cause.
        if len(own) > 3 and not (own.isalpha() and own.islower()) and own.lower() in text.lower():
            text = re.sub(rf"(?<![^\W_]){re.escape(own)}(?![^\W_])", "…", text, flags=re.IGNORECASE)
    return _UID_OR_PATH.sub("…", text)
