from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.splits import cohort, deal, split_patients
from mgscale.errors import InputError
from mgscale.settings import SplitSettings


def images(count, first=0, **fields):
    return [Image(f"{n}.dcm", f"{n}.dcm", f"p{n}", **{"annotated": True} | fields) for n in range(first, first + count)]


def split(catalog, seed=0):
    return split_patients(catalog, SplitSettings(), seed)


@given(st.integers(0, 999), st.randoms())
def test_each_stratum_is_in_proportion_whatever_the_order(seed, random):
    rare = images(20, lesions=(Lesion("mass", "malignant"),))
    catalog = rare + images(80, first=20)
    dealt = split(catalog, seed)
    assert Counter(dealt.values()) == {"train": 70, "val": 15, "test": 15}
    assert Counter(dealt[image.patient] for image in rare) == {"train": 14, "val": 3, "test": 3}
    assert split(random.sample(catalog, 100), seed) == dealt


def test_unlabelled_and_absent_patients_do_not_move_the_labelled():
    unlabelled, absent = images(50, first=20, annotated=False), images(9, first=70, problem="missing")
    assert split(images(20) + unlabelled + absent) == split(images(20)) | {i.patient: "train" for i in unlabelled}


def test_validation_patients_come_from_stated_training_patients():
    assert Counter(split(images(20, split="train") + images(5, 20, split="test")).values()) == {
        "train": 17,
        "val": 3,
        "test": 5,
    }


@given(st.integers(0, 999))
def test_patients_with_identical_pixels_stay_together(seed):
    catalog = [replace(image, fingerprint=str(n // 2)) for n, image in enumerate(images(40))]
    catalog[1] = replace(catalog[1], split="test")
    catalog[3] = replace(catalog[3], annotated=False)
    dealt = split(catalog, seed)
    assert dealt["p0"] == "test"
    assert all(dealt[f"p{n}"] == dealt[f"p{n + 1}"] for n in range(0, 40, 2))


def test_a_patient_or_identical_pixels_on_both_sides_are_refused():
    one, other = images(1, split="train", fingerprint="f", row=2) + images(1, 1, split="test", row=3)
    with pytest.raises(InputError, match=r"row 3, column split: 'test', but row 2 puts the same patient in 'train'"):
        split([one, replace(other, patient="p0")])
    with pytest.raises(InputError, match=r"0\.dcm and 1\.dcm have identical pixels"):
        split([one, replace(other, fingerprint="f")])


@pytest.mark.parametrize("stated", ["", "train"])
def test_a_saved_split_stays_and_keeps_its_shares_as_patients_come_one_by_one(stated):
    tested = images(3, first=500, split="test") if stated else []
    saved = split(images(20, split=stated) + tested)
    for count in range(21, 101):
        grown = deal(cohort(images(count, split=stated) + tested), SplitSettings(), 0, saved)
        assert saved.items() <= grown.items()
        saved = grown
    assert Counter(saved.values()) == (
        {"train": 85, "val": 15, "test": 3} if stated else {"train": 70, "val": 15, "test": 15}
    )


def test_a_stated_split_overrides_a_saved_one():
    people = cohort(images(1, split="test") + images(9, first=1))
    assert deal(people, SplitSettings(), 0, {"p0": "train"})["p0"] == "test"
