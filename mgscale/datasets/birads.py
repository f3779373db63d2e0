"""BI-RADS categories. They are a reader's suspicion, and stand for pathology only where the user names a cut."""

import re

from mgscale.errors import InputError

CUTS = ("3", "4", "4a", "4b", "4c", "5", "6")


def category(text: str) -> str:
    """`BI-RADS 4A` as `4a`. Empty for anything else, and for 0, which is no assessment."""
    match = re.fullmatch(r"(?:bi-?rads)?\s*([1-6]|4[abc])", text.strip().lower())
    return match[1] if match else ""


def checked_cut(cut: str | None) -> str:
    if cut is not None and category(cut) not in CUTS:
        raise InputError(f"--birads-cut {cut} is not one of {', '.join(CUTS)}.")
    return category(cut or "")


def pathology(assessed: str, cut: str) -> str:
    """Unknown without a cut, and for a plain 4 where the cut divides 4."""
    if not cut or not assessed or (assessed == "4" and cut in ("4b", "4c")):
        return ""
    return "malignant" if assessed >= cut.removesuffix("a") else "benign"


def density(text: str) -> str:
    """`2`, `b` and `DENSITY B` as `B`, and 0 as unknown. Other words are kept."""
    match = re.fullmatch(r"(?:density|acr)?\s*([0-4a-d])(?:\.0)?", text.strip().lower())
    return match[1].upper().translate(str.maketrans("1234", "ABCD", "0")) if match else text.strip()
